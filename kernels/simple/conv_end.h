// What follows a convolution's sum and bias.
#ifndef BROLLY_KERNELS_SIMPLE_CONV_END_H_
#define BROLLY_KERNELS_SIMPLE_CONV_END_H_

#include "kernels/args/conv.h"

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
// `addends` is read only if the convolution has a residual. NaN stays NaN.
DEVICE void finish_conv_lanes(const brolly_conv_end_t* end, float* sums, const float* addends,
                              int count) {
  float low = end->activation.low;
  float high = end->activation.high;
  if (end->residual && !end->residual_is_last) FOR_LANES(i, count) sums[i] += addends[i];
  if (end->activation.function == BROLLY_CONV_CLAMP) {
    FOR_LANES(i, count) sums[i] = sums[i] < low ? low : sums[i];
    FOR_LANES(i, count) sums[i] = sums[i] > high ? high : sums[i];
  } else if (end->activation.function == BROLLY_CONV_LEAKY) {
    FOR_LANES(i, count) sums[i] = sums[i] < 0 ? sums[i] * low : sums[i];
  } else if (end->activation.function == BROLLY_CONV_SILU) {
    FOR_LANES(i, count) sums[i] = silu(sums[i]);
  }
  if (end->residual && end->residual_is_last) FOR_LANES(i, count) sums[i] += addends[i];
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_SIMPLE_CONV_END_H_
