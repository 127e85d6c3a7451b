// Scores and their running softmax, the same in every attention kernel here.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_SOFTMAX_H_
#define BROLLY_KERNELS_GPU_PORTABLE_SOFTMAX_H_

#include "kernels/gpu/portable/pieces.h"

// Where a running maximum starts. It is finite, so that a masked score less the maximum is never
// infinity less infinity.
constexpr float LOWEST_SCORE = -__FLT_MAX__;

// The first key that the token at `position` sees.
DEVICE int first_visible(const brolly_attention_t& a, int position) {
  return a.window ? max(0, position - (a.window - 1)) : 0;
}

DEVICE float cap_score(float softcap, float score) {
  return softcap * hyperbolic_tangent(score * fast_reciprocal(softcap));
}

// A softcap of 0 is none.
DEVICE float8 cap_scores(float softcap, float8 scores) {
  if (softcap == 0) return scores;
  NO_UNROLL for (int i = 0; i < PIECE; ++i) {
    scores[0] = cap_score(softcap, scores[0]);
    scores = scores.s12345670;
  }
  return scores;
}

// Masks all but those from `first` to `last`.
DEVICE float8 keep_scores(float8 scores, int first, int last) {
  if (first > 0 || last < PIECE - 1) {
    UNROLL for (int i = 0; i < PIECE; ++i) {
      if (i < first || i > last) scores[i] = NEGATIVE_INFINITY;
    }
  }
  return scores;
}

template <typename T>
DEVICE const T* bias_row(const brolly_attention_t& a, int sequence, int head, int token) {
  return (const T*)a.bias + sequence * a.bias_batch_stride + head * a.bias_head_stride +
         (int64_t)token * a.bias_columns;
}

// Turns values weighted by exp(score - maximum), whose weights add up to `total`, into the output.
template <typename T>
DEVICE float output_factor(const brolly_attention_t& a, int head, float maximum, float total) {
  if (a.head_sink || a.smooth_softmax > 0) {
    total += fast_exp((a.head_sink ? (float)((const T*)a.head_sink)[head] : 0) - maximum);
  }
  return total == 0 ? 0 : fast_reciprocal(total);
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_SOFTMAX_H_
