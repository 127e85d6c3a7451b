// Flash attention for many new tokens, with mma.sync.
//
// The rows of a key head are its query heads, token after token, so that even a short prompt shares
// each key among them. A block takes a run of rows; keys arrive while it works on values, and
// values while it works on keys.
#include "kernels/gpu/nvidia/scores.h"

enum { THREADS = BROLLY_PROMPT_WAVES * 32 };

struct rows_t {
  int sequence;
  int first_head;
  int group;
  int past;
  int first;  // the block's first row
  int count;  // of the whole key head

  DEVICE_METHOD int token(int row) const {
    return min(first + row, count - 1) / group;
  }
  DEVICE_METHOD int head(int row) const {
    return first_head + min(first + row, count - 1) % group;
  }
  // Of the row among the queries, and among the outputs.
  DEVICE_METHOD int64_t offset(const brolly_attention_t& a, int row) const {
    return (((int64_t)sequence * a.tokens + token(row)) * a.heads + head(row)) * a.head_size;
  }
};

// A wave has TILES tiles of 16 rows. Its part i is row 8i + g of them, whose total is spread over
// four lanes.
template <int D>
struct running_t {
  static constexpr int TILES = BROLLY_PROMPT_ROWS(D) / BROLLY_PROMPT_WAVES / 16;
  static constexpr int KEYS = BROLLY_PROMPT_KEYS(D);
  typedef float4 scores_t[TILES][KEYS / 8];
  float peaks[TILES * 2];
  float totals[TILES * 2];
  float4 sums[TILES][D / 8];

  static DEVICE_METHOD int row(int part) {
    return wave_index() * TILES * 16 + part * 8 + lane_index() / 4;
  }
};

template <int D>
DEVICE void score_keys(unsigned char* queries, unsigned char* keys,
                       typename running_t<D>::scores_t& scores) {
  constexpr int TILES = running_t<D>::TILES;
  int lane = lane_index();
  UNROLL for (int step = 0; step < D / 16; step++) {
    uint4 q[TILES];
    UNROLL for (int t = 0; t < TILES; t++) {
      q[t] = load_matrices(
          row_vector<D>(queries, lane % 16, lane / 16, (wave_index() * TILES + t) * 16, step * 2));
    }
    UNROLL for (int i = 0; i < running_t<D>::KEYS / 8; i += 2) {
      uint4 k = load_matrices(
          row_vector<D>(keys, lane / 16 * 8 + lane % 8, lane / 8 % 2, i * 8, step * 2));
      UNROLL for (int t = 0; t < TILES; t++) {
        scores[t][i] = multiply_tiles(q[t], k[0], k[1], scores[t][i]);
        scores[t][i + 1] = multiply_tiles(q[t], k[2], k[3], scores[t][i + 1]);
      }
    }
  }
}

template <int D, bool ADJUSTED>
DEVICE void mask_scores(const brolly_attention_t& a, const rows_t& rows, int first_key,
                        typename running_t<D>::scores_t& scores) {
  first_key += lane_index() % 4 * 2;
  UNROLL for (int part = 0; part < running_t<D>::TILES * 2; part++) {
    int row = running_t<D>::row(part);
    int token = rows.token(row);
    const half* bias =
        ADJUSTED && a.bias ? bias_row(a, rows.sequence, rows.head(row), token) : nullptr;
    uint32_t window = a.window ? (uint32_t)a.window : INT32_MAX;
    UNROLL for (int i = 0; i < running_t<D>::KEYS / 4; i++) {
      int key = first_key + i / 2 * 8 + i % 2;
      bool visible = (uint32_t)(rows.past + token - key) < window;
      float score = scores[part / 2][i / 2][part % 2 * 2 + i % 2];
      if (ADJUSTED) score = adjust_score(a, score, bias && visible ? bias + key : nullptr);
      scores[part / 2][i / 2][part % 2 * 2 + i % 2] = visible ? score : NEGATIVE_INFINITY;
    }
  }
}

template <int D>
DEVICE void weigh_scores(float factor, typename running_t<D>::scores_t& scores,
                         running_t<D>& running) {
  UNROLL for (int part = 0; part < running_t<D>::TILES * 2; part++) {
    int t = part / 2;
    int first = part % 2 * 2;
    float peak = NEGATIVE_INFINITY;
    UNROLL for (int i = 0; i < running_t<D>::KEYS / 4; i++) {
      peak = __builtin_fmaxf(peak, scores[t][i / 2][first + i % 2]);
    }
    peak = __builtin_fmaxf(running.peaks[part], wave_max<4>(peak) * factor);
    float decay = fast_exp2(running.peaks[part] - peak);
    running.peaks[part] = peak;
    running.totals[part] *= decay;
    UNROLL for (int i = 0; i < running_t<D>::KEYS / 4; i++) {
      float weight = fast_exp2(scores[t][i / 2][first + i % 2] * factor - peak);
      scores[t][i / 2][first + i % 2] = weight;
      running.totals[part] += weight;
    }
    UNROLL for (int i = 0; i < D / 4; i++) running.sums[t][i / 2][first + i % 2] *= decay;
  }
}

template <int D>
DEVICE void add_values(const typename running_t<D>::scores_t& weights, unsigned char* values,
                       running_t<D>& running) {
  constexpr int TILES = running_t<D>::TILES;
  UNROLL for (int step = 0; step < running_t<D>::KEYS / 16; step++) {
    uint4 w[TILES];
    UNROLL for (int i = 0; i < TILES * 4; i++) {
      const float4& four = weights[i / 4][step * 2 + i % 4 / 2];
      w[i / 4][i % 4] = pack_halves(four[i % 2 * 2], four[i % 2 * 2 + 1]);
    }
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

template <int D>
DEVICE void store_rows(const brolly_attention_t& a, const rows_t& rows,
                       const running_t<D>& running) {
  UNROLL for (int part = 0; part < running_t<D>::TILES * 2; part++) {
    int row = running_t<D>::row(part);
    float factor =
        output_factor(a, rows.head(row), running.peaks[part], wave_sum<4>(running.totals[part]));
    int columns = rows.first + row < rows.count ? a.head_size : 0;
    uint32_t* output = (uint32_t*)((half*)a.output + rows.offset(a, row)) + lane_index() % 4;
    UNROLL for (int i = 0; i < D / 8; i++) {
      float4 sums = running.sums[part / 2][i] * factor;
      if (i * 8 < columns) output[i * 4] = pack_halves(sums[part % 2 * 2], sums[part % 2 * 2 + 1]);
    }
  }
}

template <int D, bool ADJUSTED>
DEVICE void prompt_attention(const brolly_prompt_attention_t& p) {
  constexpr int ROWS = BROLLY_PROMPT_ROWS(D);
  constexpr int KEYS = BROLLY_PROMPT_KEYS(D);
  begin_kernel();
  const brolly_attention_t& a = p.attention;
  int cache = block_x() % (a.batch * a.kv_heads);
  rows_t rows;
  rows.sequence = cache / a.kv_heads;
  rows.group = a.heads / a.kv_heads;
  rows.first_head = cache % a.kv_heads * rows.group;
  rows.past = brolly_attention_past(&a, rows.sequence);
  // The last rows see the most keys, so they go first.
  rows.first = (p.row_runs - 1 - block_x() / (a.batch * a.kv_heads)) * ROWS;
  rows.count = a.tokens * rows.group;

  unsigned char* queries = dynamic_shared();
  unsigned char* keys = queries + ROWS * D * 2;
  unsigned char* values = keys + KEYS * D * 2;
  for (int i = thread_index(); i < ROWS * D / 8; i += THREADS) {
    int row = i / (D / 8);
    int vector = i % (D / 8);
    copy_async(row_vector<D>(queries, row, vector),
               (const half*)p.queries + rows.offset(a, row) + vector * 8, vector * 8 < a.head_size);
  }
  int64_t cache_offset = (int64_t)cache * a.capacity * a.head_size;
  const half* key_cache = (const half*)a.present_key + cache_offset;
  const half* value_cache = (const half*)a.present_value + cache_offset;
  int first_position = rows.past + rows.token(0);
  int end = rows.past + rows.token(ROWS - 1) + 1;
  int first_key = a.window ? max(0, first_position + 1 - a.window) : 0;
  start_cache_rows<D, KEYS, THREADS>(keys, key_cache, a.head_size, first_key, end, thread_index());

  running_t<D> running = {};
  UNROLL for (int part = 0; part < running_t<D>::TILES * 2; part++) running.peaks[part] =
      LOWEST_SCORE;
  for (; first_key < end; first_key += KEYS) {
    wait_for_copies<0>();
    block_barrier();
    start_cache_rows<D, KEYS, THREADS>(values, value_cache, a.head_size, first_key, end,
                                       thread_index());
    typename running_t<D>::scores_t scores = {};
    score_keys<D>(queries, keys, scores);
    wait_for_copies<0>();
    block_barrier();
    if (first_key + KEYS < end) {
      start_cache_rows<D, KEYS, THREADS>(keys, key_cache, a.head_size, first_key + KEYS, end,
                                         thread_index());
    }
    bool all_visible =
        first_key + KEYS - 1 <= first_position && (!a.window || end - first_key <= a.window);
    if (ADJUSTED || !all_visible) mask_scores<D, ADJUSTED>(a, rows, first_key, scores);
    weigh_scores<D>(score_factor(a), scores, running);
    add_values<D>(scores, values, running);
  }
  store_rows<D>(a, rows, running);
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
