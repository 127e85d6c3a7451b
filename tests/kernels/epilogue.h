// The reference of an epilogue's activation, in double precision.
#ifndef BROLLY_TESTS_KERNELS_EPILOGUE_H_
#define BROLLY_TESTS_KERNELS_EPILOGUE_H_

#include <math.h>

#include "kernels/gemm/epilogue_args.h"

static inline brolly_activation_t test_activation(brolly_activation_kind_t kind) {
  return (brolly_activation_t){kind, kind == BROLLY_ACTIVATION_LEAKY ? 0.25F : -0.5F, 0.75F};
}

static inline double activate(brolly_activation_t activation, double v) {
  switch (activation.kind) {
    case BROLLY_ACTIVATION_CLAMP:
      return isnan(v) ? v : fmin(fmax(v, activation.low), activation.high);
    case BROLLY_ACTIVATION_LEAKY:
      return v < 0 ? v * activation.low : v;
    case BROLLY_ACTIVATION_SILU:
      return v / (1 + exp(-v));
    case BROLLY_ACTIVATION_GELU_TANH:
      return v / 2 * (1 + tanh(sqrt(2 / acos(-1)) * (v + 0.044715 * v * v * v)));
    case BROLLY_ACTIVATION_GELU:
      return v / 2 * (1 + erf(v / sqrt(2)));
    default:
      return v;
  }
}

#endif  // BROLLY_TESTS_KERNELS_EPILOGUE_H_
