// The last step of a product, the same in every family.
#ifndef BROLLY_KERNELS_GPU_EPILOGUE_H_
#define BROLLY_KERNELS_GPU_EPILOGUE_H_

#include "kernels/args/product.h"
#include "kernels/gpu/arch.h"

DEVICE float activate(brolly_activation_t activation, float x) {
  if (activation == BROLLY_ACTIVATION_NONE) return x;
  return activation == BROLLY_ACTIVATION_SILU ? silu(x) : gelu_tanh(x);
}

// The same for many values, with the choice made once.
template <int COUNT>
DEVICE void activate_all(brolly_activation_t activation, float (&values)[COUNT]) {
  if (activation == BROLLY_ACTIVATION_SILU) {
    UNROLL for (int i = 0; i < COUNT; i++) values[i] = silu(values[i]);
  } else if (activation == BROLLY_ACTIVATION_GELU_TANH) {
    UNROLL for (int i = 0; i < COUNT; i++) values[i] = gelu_tanh(values[i]);
  }
}

// An output before its residual. `up` counts only if the weight is gated.
template <typename T>
DEVICE float finish_sum(const brolly_product_t& p, int column, float sum, float up) {
  if (p.bias) sum += (float)((const T*)p.bias)[column];
  sum = activate(p.activation, sum);
  return p.format.gated ? sum * up : sum;
}

template <typename T>
DEVICE void store_output(const brolly_product_t& p, int64_t row, int column, float sum, float up) {
  int64_t at = row * p.format.n + column;
  float value = finish_sum<T>(p, column, sum, up);
  if (p.residual) value += (float)((const T*)p.residual)[at];
  ((T*)p.y)[at] = (T)value;
}

#endif  // BROLLY_KERNELS_GPU_EPILOGUE_H_
