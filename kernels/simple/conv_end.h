// What follows a convolution's sum and bias.
#ifndef BROLLY_KERNELS_SIMPLE_CONV_END_H_
#define BROLLY_KERNELS_SIMPLE_CONV_END_H_

#include "kernels/args/conv.h"

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
// NaN stays NaN.
DEVICE void activate_lanes(brolly_conv_activation_t activation, float* lanes, int count) {
  if (activation.function == BROLLY_CONV_CLAMP) {
    FOR_LANES(i, count) lanes[i] = lanes[i] < activation.low ? activation.low : lanes[i];
    FOR_LANES(i, count) lanes[i] = lanes[i] > activation.high ? activation.high : lanes[i];
  } else if (activation.function == BROLLY_CONV_LEAKY) {
    FOR_LANES(i, count) lanes[i] = lanes[i] < 0 ? lanes[i] * activation.low : lanes[i];
  } else if (activation.function == BROLLY_CONV_SILU) {
    FOR_LANES(i, count) lanes[i] = silu(lanes[i]);
  }
}

// `addends` is read only if the convolution has a residual.
DEVICE void finish_conv_lanes(const brolly_conv_end_t* end, float* sums, const float* addends,
                              int count) {
  if (end->residual && !end->residual_is_last) FOR_LANES(i, count) sums[i] += addends[i];
  activate_lanes(end->activation, sums, count);
  if (end->residual && end->residual_is_last) FOR_LANES(i, count) sums[i] += addends[i];
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_SIMPLE_CONV_END_H_
