// What attention for many tokens needs, whether it uses mma.sync or wgmma: runs of rows, and their
// softmax.
//
// The rows of a key head are its query heads, token after token, so that even a short prompt shares
// each key among them.
#ifndef BROLLY_KERNELS_GPU_NVIDIA_PROMPT_H_
#define BROLLY_KERNELS_GPU_NVIDIA_PROMPT_H_

#include "kernels/gpu/nvidia/scores.h"

// A run of rows, and the keys that any of them sees.
struct rows_t {
  int sequence;
  int first_head;
  int group;
  int past;
  int first;
  int count;  // of the whole key head
  int first_position;
  int first_key;
  int end_key;
  const half* keys;
  const half* values;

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

// The last rows see the most keys, so their runs come first.
template <int ROWS>
DEVICE rows_t find_rows(const brolly_prompt_attention_t& p, int run) {
  const brolly_attention_t& a = p.attention;
  int caches = a.batch * a.kv_heads;
  int cache = run % caches;
  rows_t rows;
  rows.sequence = cache / a.kv_heads;
  rows.group = a.heads / a.kv_heads;
  rows.first_head = cache % a.kv_heads * rows.group;
  // Once shuffled, it and all that follows from it can live in the wave's uniform registers.
  rows.past = (int)shuffle_bits((uint32_t)brolly_attention_past(&a, rows.sequence), 0);
  rows.first = (p.runs - 1 - run) / caches * ROWS;
  rows.count = a.tokens * rows.group;
  rows.first_position = rows.past + rows.token(0);
  rows.first_key = a.window ? max(0, rows.first_position + 1 - a.window) : 0;
  rows.end_key = rows.past + rows.token(ROWS - 1) + 1;
  int64_t offset = (int64_t)cache * a.capacity * a.head_size;
  rows.keys = (const half*)a.present_key + offset;
  rows.values = (const half*)a.present_value + offset;
  return rows;
}

// A wave has TILES tiles of 16 rows. A lane's part i is row 8i + g of them.
template <int TILES>
DEVICE int wave_row(int part) {
  return wave_index() * TILES * 16 + part * 8 + lane_index() / 4;
}

// Each total is spread over four lanes.
template <int D, int TILES>
struct running_t {
  float peaks[TILES * 2];
  float totals[TILES * 2];
  float4 sums[TILES][D / 8];
};

template <int D, int TILES>
DEVICE running_t<D, TILES> start_running(void) {
  running_t<D, TILES> running = {};
  UNROLL for (int part = 0; part < TILES * 2; part++) running.peaks[part] = LOWEST_SCORE;
  return running;
}

template <bool ADJUSTED, int TILES, int KEY_TILES>
DEVICE void mask_scores(const brolly_attention_t& a, const rows_t& rows, int first_key,
                        float4 (&scores)[TILES][KEY_TILES]) {
  first_key += lane_index() % 4 * 2;
  uint32_t window = a.window ? (uint32_t)a.window : INT32_MAX;
  UNROLL for (int part = 0; part < TILES * 2; part++) {
    int row = wave_row<TILES>(part);
    int token = rows.token(row);
    const half* bias =
        ADJUSTED && a.bias ? bias_row(a, rows.sequence, rows.head(row), token) : nullptr;
    UNROLL for (int i = 0; i < KEY_TILES * 2; i++) {
      int key = first_key + i / 2 * 8 + i % 2;
      bool visible = (uint32_t)(rows.past + token - key) < window;
      float score = scores[part / 2][i / 2][part % 2 * 2 + i % 2];
      if (ADJUSTED) score = adjust_score(a, score, bias && visible ? bias + key : nullptr);
      scores[part / 2][i / 2][part % 2 * 2 + i % 2] = visible ? score : NEGATIVE_INFINITY;
    }
  }
}

// Turns products with the keys from `first_key` on into weights for their values. ADJUSTED allows
// for a softcap and a bias.
template <bool ADJUSTED, int D, int TILES, int KEY_TILES>
DEVICE void weigh_scores(const brolly_attention_t& a, const rows_t& rows, int first_key,
                         float4 (&scores)[TILES][KEY_TILES], running_t<D, TILES>& running) {
  bool all_visible = first_key + KEY_TILES * 8 - 1 <= rows.first_position &&
                     (!a.window || rows.end_key - first_key <= a.window);
  if (ADJUSTED || !all_visible) mask_scores<ADJUSTED>(a, rows, first_key, scores);
  float factor = score_factor(a);
  UNROLL for (int part = 0; part < TILES * 2; part++) {
    int t = part / 2;
    int first = part % 2 * 2;
    float peak = NEGATIVE_INFINITY;
    UNROLL for (int i = 0; i < KEY_TILES; i++) {
      peak = __builtin_fmaxf(peak, __builtin_fmaxf(scores[t][i][first], scores[t][i][first + 1]));
    }
    peak = __builtin_fmaxf(running.peaks[part], wave_max<4>(peak) * factor);
    float decay = fast_exp2(running.peaks[part] - peak);
    running.peaks[part] = peak;
    running.totals[part] *= decay;
    UNROLL for (int i = 0; i < KEY_TILES * 2; i++) {
      float weight = fast_exp2(scores[t][i / 2][first + i % 2] * factor - peak);
      scores[t][i / 2][first + i % 2] = weight;
      running.totals[part] += weight;
    }
    UNROLL for (int i = 0; i < D / 4; i++) running.sums[t][i / 2][first + i % 2] *= decay;
  }
}

// The weights of 16 keys, as an A operand.
DEVICE uint4 pack_weights(const float4* weights, int step) {
  uint4 operand;
  UNROLL for (int i = 0; i < 4; i++) {
    const float4& four = weights[step * 2 + i / 2];
    operand[i] = pack_halves(four[i % 2 * 2], four[i % 2 * 2 + 1]);
  }
  return operand;
}

// The two products with mma.sync, from rows in shared memory.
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

template <int D, int TILES>
DEVICE void store_rows(const brolly_attention_t& a, const rows_t& rows,
                       const running_t<D, TILES>& running) {
  UNROLL for (int part = 0; part < TILES * 2; part++) {
    int row = wave_row<TILES>(part);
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

#endif  // BROLLY_KERNELS_GPU_NVIDIA_PROMPT_H_
