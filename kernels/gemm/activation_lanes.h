// An activation of the lanes of a dialect, which the includer includes first.
#ifndef BROLLY_KERNELS_GEMM_ACTIVATION_LANES_H_
#define BROLLY_KERNELS_GEMM_ACTIVATION_LANES_H_

#include "kernels/gemm/activation.h"

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void activate_lanes(brolly_activation_t activation, float* lanes, int count) {
  ACTIVATE_EACH(activation, FOR_LANES(i, count), lanes[i])
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_GEMM_ACTIVATION_LANES_H_
