// Keeps the key and value cache: carries the past over, and appends new tokens.
#include "kernels/gpu/portable/heads.h"

// Counts in units of two bytes, so that one kernel serves every type. Block y is 0 for the keys and
// 1 for the values.
KERNEL(cache_carry, THREADS, 4, const brolly_cache_carry_t arguments) {
  begin_kernel();
  const brolly_attention_t& a = arguments.attention;
  const half* past_cache = (const half*)(block_y() ? a.past_value : a.past_key);
  half* present_cache = (half*)(block_y() ? a.present_value : a.present_key);
  if (past_cache == present_cache) return;

  int64_t slot = (int64_t)a.head_size * (a.type == BROLLY_TYPE_F32 ? 2 : 1);
  int64_t first = ((int64_t)(block_x() % arguments.parts) * THREADS + thread_index()) * PIECE;
  int64_t step = (int64_t)arguments.parts * THREADS * PIECE;
  int64_t heads = (int64_t)a.batch * a.kv_heads;
  for (int64_t head = block_x() / arguments.parts; head < heads;
       head += arguments.blocks / arguments.parts) {
    int past = brolly_attention_past(&a, (int)(head / a.kv_heads));
    const half* from = past_cache + head * a.past_capacity * slot;
    half* to = present_cache + head * a.capacity * slot;
    int64_t end = past * slot;
    for (int64_t at = first; at < end; at += step) {
      int count = (int)min<int64_t>(end - at, PIECE);
      store_piece(to + at, count, load_piece(from + at, count));
    }
    end = a.capacity * slot;
    for (int64_t at = (past + a.tokens) * slot + first; at < end; at += step) {
      store_piece(to + at, (int)min<int64_t>(end - at, PIECE), (half8)0);
    }
  }
}

template <typename T>
DEVICE void append_tokens(const brolly_cache_append_t& arguments) {
  begin_kernel();
  const brolly_attention_t& a = arguments.attention;
  for (int row = block_x(); row < a.batch * a.tokens; row += (int)arguments.blocks) {
    int sequence = row / a.tokens;
    NewToken token = {sequence, row % a.tokens, brolly_attention_past(&a, sequence)};
    T* queries = (T*)arguments.queries + (int64_t)row * a.heads * a.head_size;
    prepare_heads(a, token, {0, a.heads}, {0, a.kv_heads}, queries, a.head_size);
  }
}

KERNEL(cache_append_f16, THREADS, 4, const brolly_cache_append_t arguments) {
  append_tokens<half>(arguments);
}

KERNEL(cache_append_f32, THREADS, 3, const brolly_cache_append_t arguments) {
  append_tokens<float>(arguments);
}

KERNEL(cache_append_bf16, THREADS, 3, const brolly_cache_append_t arguments) {
  append_tokens<bfloat>(arguments);
}
