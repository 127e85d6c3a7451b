// The update of a KV cache as a step of its own, which also writes the problem's queries.
#include "kernels/attention/kv_append.h"

#include "kernels/attention/gpu_args.h"

// Attention writes no output for padding, which later layers must not find undefined.
template <typename T>
DEVICE void clear_output(const brolly_sdpa_t& a, int row) {
  T* output = (T*)a.output.data + row * a.output.row_stride;
  NO_UNROLL for (int i = thread_index(); i < a.heads * a.value_size; i += THREADS) output[i] = 0;
}

template <typename T, bool IS_GENERAL>
DEVICE void append_tokens(const brolly_kv_append_t& arguments) {
  allow_next_kernel();
  const brolly_attention_t& attention = arguments.attention;
  const brolly_sdpa_t& a = attention.sdpa;
  int first_row = block_after_arguments(arguments, a);
  bool takes_queries = block_y() == 0;
  bool takes_keys = block_y() == arguments.parts - 1;
  wait_for_previous_kernel();
  int rows = IS_GENERAL ? brolly_token_rows(&a) : a.batch * a.queries;
  for (int row = first_row; row < rows; row += arguments.blocks) {
    brolly_new_token_t at = {row, row / a.queries, row % a.queries};
    if (IS_GENERAL) {
      at = brolly_new_token(&a, row);
    } else {
      at.past = brolly_cached_tokens(&a, at.sequence);
    }
    if (IS_GENERAL && at.token < 0) {
      if (takes_queries) clear_output<T>(a, row);
      continue;
    }
    int slot = IS_GENERAL ? brolly_new_slot(&attention, at) : at.past + at.token;
    int kv_heads = !takes_keys || (IS_GENERAL && slot < 0) ? 0 : attention.update.kv_heads;
    prepare_heads<IS_GENERAL>(attention, at, slot, {0, takes_queries ? a.heads : 0}, {0, kv_heads},
                              (T*)a.query.data + row * a.query.row_stride, a.head_size);
  }
}

#define INSTANCE(name, type, is_general, blocks)              \
  KERNEL(name, THREADS, blocks, const brolly_kv_append_t a) { \
    append_tokens<ELEMENT_##type, is_general>(a);             \
  }
#include "kernels/attention/kv_append.inc"
