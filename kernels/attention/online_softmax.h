// Scores and their running softmax, the same in every GPU kernel. A query's state is its peak, the
// largest score so far, and its total and sums, in which each key weighs e^(score - peak).
#ifndef BROLLY_KERNELS_ATTENTION_ONLINE_SOFTMAX_H_
#define BROLLY_KERNELS_ATTENTION_ONLINE_SOFTMAX_H_

#include "kernels/attention/operands.h"

// Where a peak starts. It is finite, so that a masked score less the peak is never infinity less
// infinity.
constexpr float LOWEST_SCORE = -__FLT_MAX__;

// A weight of NaN spoils the total, but must not reach the sums; see brolly_undefined_factor.
DEVICE float zero_if_nan(float weight) {
  return __builtin_fmaxf(weight, 0);
}

// What rescales a state as its peak rises.
DEVICE float decay_between(float from, float to) {
  return zero_if_nan(fast_exp(from - to));
}

DEVICE float cap_score(float softcap, float score) {
  return softcap * hyperbolic_tangent(score * fast_reciprocal(softcap));
}

DEVICE bool adjusts_scores(const brolly_sdpa_t& a) {
  return a.softcap != 0 || a.masks[0].rows.data;
}

// The softcap and the first MASKS masks, for one scaled score.
template <typename T, int MASKS = BROLLY_MAX_MASKS>
DEVICE float adjust_score(const brolly_sdpa_t& a, brolly_query_t query, int key, float score) {
  if (a.softcap != 0) score = cap_score(a.softcap, score);
  UNROLL for (int i = 0; i < MASKS; ++i) {
    const brolly_mask_t& mask = a.masks[i];
    if (!mask.rows.data) break;
    int64_t at = brolly_mask_offset(&mask, query) + key * mask.key_stride;
    score = mask.rule.kind == BROLLY_MASK_BIAS
                ? score + (float)((const T*)mask.rows.data)[at]
                : brolly_flag_score(mask.rule, ((const uint8_t*)mask.rows.data)[at], score);
  }
  return score;
}

// What turns a query's sums into its output.
template <typename T>
DEVICE float output_factor(const brolly_sdpa_t& a, int head, float peak, float total) {
  if (a.has_sink) total += fast_exp((a.sinks ? (float)((const T*)a.sinks)[head] : 0) - peak);
  return total > 0 ? fast_reciprocal(total) : brolly_undefined_factor(&a, total);
}

#endif  // BROLLY_KERNELS_ATTENTION_ONLINE_SOFTMAX_H_
