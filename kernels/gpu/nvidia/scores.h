// What the attention kernels share: rows of the cache in shared memory, and the running softmax.
#ifndef BROLLY_KERNELS_GPU_NVIDIA_SCORES_H_
#define BROLLY_KERNELS_GPU_NVIDIA_SCORES_H_

#include "kernels/args/nvidia.h"
#include "kernels/gpu/nvidia/instructions.h"

// Rows of D values, whose vectors are swizzled so that any eight rows reach all banks.
template <int D>
DEVICE unsigned char* row_vector(unsigned char* rows, int row, int vector) {
  return rows + row * D * 2 + (vector ^ (row & 7)) * 16;
}

// The same, `row` and `vector` past a lane's own place; `row` is a multiple of 8, and `vector` has
// no bit in common with the lane's. For constants this costs four registers, not one for each
// address.
template <int D>
DEVICE unsigned char* row_vector(unsigned char* rows, int lane_row, int lane_vector, int row,
                                 int vector) {
  return row_vector<D>(rows, lane_row, lane_vector | (vector & 7)) + row * D * 2 + vector / 8 * 128;
}

// Starts to copy ROWS rows, `pitch` apart, from `first` on. Rows from `end` on, which may hold NaN,
// and values past `columns` become zero.
template <int D, int ROWS, int THREADS>
DEVICE void copy_cache_rows(unsigned char* rows, const half* cache, int pitch, int columns,
                            int first, int end, int thread) {
  constexpr int PASS = THREADS / (D / 8);
  int row = thread / (D / 8);
  int vector = thread % (D / 8);
  int valid_rows = vector * 8 < columns ? end - first - row : 0;
  const half* source = cache + (int64_t)(first + row) * pitch + vector * 8;
  UNROLL for (int i = 0; i < ROWS; i += PASS) {
    copy_async(row_vector<D>(rows, row + i % 8, vector, i / 8 * 8, 0), source, i < valid_rows);
    source += PASS * pitch;
  }
}

// The same for whole heads, as one group of copies.
template <int D, int ROWS, int THREADS>
DEVICE void start_cache_rows(unsigned char* rows, const half* cache, int head_size, int first,
                             int end, int thread) {
  copy_cache_rows<D, ROWS, THREADS>(rows, cache, head_size, head_size, first, end, thread);
  commit_copies();
}

// Scores are kept as powers of two: adjust_score's result times this.
DEVICE float score_factor(const brolly_attention_t& a) {
  return a.softcap != 0 || a.bias ? LOG2_E : a.scale * LOG2_E;
}

// Needed only with a softcap or a bias. `bias` is NULL where the key is masked anyway.
DEVICE float adjust_score(const brolly_attention_t& a, float score, const half* bias) {
  score *= a.scale;
  if (a.softcap != 0) score = a.softcap * hyperbolic_tangent(score * fast_reciprocal(a.softcap));
  return bias ? score + (float)*bias : score;
}

DEVICE const half* bias_row(const brolly_attention_t& a, int sequence, int head, int token) {
  return (const half*)a.bias + sequence * a.bias_batch_stride + head * a.bias_head_stride +
         (int64_t)token * a.bias_columns;
}

// What a running softmax starts from. Being finite, it needs no care when every key is masked.
#define LOWEST_SCORE (-1e30f)

// What turns values weighted relative to `peak`, with weights that add up to `total`, into outputs.
DEVICE float output_factor(const brolly_attention_t& a, int head, float peak, float total) {
  if (a.head_sink || a.smooth_softmax) {
    float sink = a.head_sink ? (float)((const half*)a.head_sink)[head] * LOG2_E : 0;
    total += fast_exp2(sink - peak);
  }
  return total > 0 ? fast_reciprocal(total) : 0;
}

DEVICE uint32_t pack_halves(float first, float second) {
  return BIT_CAST(uint32_t, CONVERT(half2, ((float2){first, second})));
}

#endif  // BROLLY_KERNELS_GPU_NVIDIA_SCORES_H_
