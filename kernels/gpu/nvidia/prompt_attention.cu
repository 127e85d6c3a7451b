// Flash attention for many new tokens, with mma.sync. A block takes one run of rows; keys arrive
// while it works on values, and values while it works on keys.
#include "kernels/gpu/nvidia/prompt.h"

enum { THREADS = BROLLY_PROMPT_WAVES * 32 };

template <int D, int TILES, int KEY_TILES>
DEVICE void score_keys(unsigned char* queries, unsigned char* keys,
                       float4 (&scores)[TILES][KEY_TILES]) {
  int lane = lane_index();
  UNROLL for (int step = 0; step < D / 16; step++) {
    uint4 q[TILES];
    UNROLL for (int t = 0; t < TILES; t++) {
      q[t] = load_matrices(
          row_vector<D>(queries, lane % 16, lane / 16, (wave_index() * TILES + t) * 16, step * 2));
    }
    UNROLL for (int i = 0; i < KEY_TILES; i += 2) {
      uint4 k = load_matrices(
          row_vector<D>(keys, lane / 16 * 8 + lane % 8, lane / 8 % 2, i * 8, step * 2));
      UNROLL for (int t = 0; t < TILES; t++) {
        scores[t][i] = multiply_tiles(q[t], k[0], k[1], scores[t][i]);
        scores[t][i + 1] = multiply_tiles(q[t], k[2], k[3], scores[t][i + 1]);
      }
    }
  }
}

template <int D, int TILES, int KEY_TILES>
DEVICE void add_values(const float4 (&weights)[TILES][KEY_TILES], unsigned char* values,
                       running_t<D, TILES>& running) {
  UNROLL for (int step = 0; step < KEY_TILES / 2; step++) {
    uint4 w[TILES];
    UNROLL for (int t = 0; t < TILES; t++) w[t] = pack_weights(weights[t], step);
    UNROLL for (int i = 0; i < D / 8; i += 2) {
      uint4 v = load_matrices_transposed(
          row_vector<D>(values, lane_index() % 16, lane_index() / 16, step * 16, i));
      UNROLL for (int t = 0; t < TILES; t++) {
        running.sums[t][i] = multiply_tiles(w[t], v[0], v[1], running.sums[t][i]);
        running.sums[t][i + 1] = multiply_tiles(w[t], v[2], v[3], running.sums[t][i + 1]);
      }
    }
  }
}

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
