// Flash attention for many new tokens, with mma.sync. A block takes one run of rows; keys arrive
// while it works on values, and values while it works on keys.
#include "kernels/gpu/nvidia/prompt.h"

enum { THREADS = BROLLY_PROMPT_WAVES * 32 };

template <int D, bool ADJUSTED>
DEVICE void prompt_attention(const brolly_prompt_attention_t& p) {
  constexpr int ROWS = BROLLY_PROMPT_ROWS(D);
  constexpr int KEYS = BROLLY_PROMPT_KEYS(D);
  constexpr int TILES = ROWS / BROLLY_PROMPT_WAVES / 16;
  begin_kernel();
  const brolly_attention_t& a = p.attention;
  rows_t rows = find_rows<ROWS>(p, block_x());

  unsigned char* queries = dynamic_shared();
  unsigned char* keys = queries + ROWS * D * 2;
  unsigned char* values = keys + KEYS * D * 2;
  for (int i = thread_index(); i < ROWS * D / 8; i += THREADS) {
    int row = i / (D / 8);
    int vector = i % (D / 8);
    copy_async(row_vector<D>(queries, row, vector),
               (const half*)p.queries + rows.offset(a, row) + vector * 8, vector * 8 < a.head_size);
  }
  start_cache_rows<D, KEYS, THREADS>(keys, rows.keys, a.head_size, rows.first_key, rows.end_key,
                                     thread_index());

  running_t<D, TILES> running = start_running<D, TILES>();
  for (int first = rows.first_key; first < rows.end_key; first += KEYS) {
    wait_for_copies<0>();
    block_barrier();
    start_cache_rows<D, KEYS, THREADS>(values, rows.values, a.head_size, first, rows.end_key,
                                       thread_index());
    float4 scores[TILES][KEYS / 8] = {};
    score_keys<D>(queries, keys, scores);
    wait_for_copies<0>();
    block_barrier();
    if (first + KEYS < rows.end_key) {
      start_cache_rows<D, KEYS, THREADS>(keys, rows.keys, a.head_size, first + KEYS, rows.end_key,
                                         thread_index());
    }
    weigh_scores<ADJUSTED>(a, rows, first, scores, running);
    add_values(scores, values, running);
  }
  store_rows(a, rows, running);
}

// The adjusted kernels take a softcap or a bias.
#define PROMPT_ATTENTION(name, head_size, adjusted)             \
  KERNEL(name, THREADS, 2, const brolly_prompt_attention_t p) { \
    prompt_attention<head_size, adjusted>(p);                   \
  }

PROMPT_ATTENTION(prompt_attention_64, 64, false)
PROMPT_ATTENTION(prompt_attention_128, 128, false)
PROMPT_ATTENTION(prompt_attention_256, 256, false)
PROMPT_ATTENTION(prompt_attention_adjusted_128, 128, true)
PROMPT_ATTENTION(prompt_attention_adjusted_256, 256, true)
