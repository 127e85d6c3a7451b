// The last step of a product, the same in every family.
#ifndef BROLLY_KERNELS_GPU_EPILOGUE_H_
#define BROLLY_KERNELS_GPU_EPILOGUE_H_

#include "kernels/args/product.h"
#include "kernels/gpu/arch.h"

// By Abramowitz and Stegun's formula 7.1.26 for erfc, which is within 1.5e-7. The constants take in
// the factors of 1/2 and 1/sqrt(2).
DEVICE float gelu_erf(float x) {
  float size = __builtin_fabsf(x);
  float t = fast_reciprocal(1.0f + 0.231641888f * size);
  float series = 0.127414796f +
                 t * (-0.142248368f + t * (0.710706871f + t * (-0.726576014f + t * 0.530702715f)));
  float tail = t * series * fast_exp2(x * x * (-0.5f * LOG2_E));
  return x * (x < 0 ? tail : 1.0f - tail);
}

DEVICE float activate(brolly_activation_t activation, float x) {
  if (activation == BROLLY_ACTIVATION_NONE) return x;
  if (activation == BROLLY_ACTIVATION_GELU) return gelu_erf(x);
  return activation == BROLLY_ACTIVATION_SILU ? silu(x) : gelu_tanh(x);
}

// The same for many values, with the choice made once.
template <int COUNT>
DEVICE void activate_all(brolly_activation_t activation, float (&values)[COUNT]) {
  if (activation == BROLLY_ACTIVATION_SILU) {
    UNROLL for (int i = 0; i < COUNT; i++) values[i] = silu(values[i]);
  } else if (activation == BROLLY_ACTIVATION_GELU_TANH) {
    UNROLL for (int i = 0; i < COUNT; i++) values[i] = gelu_tanh(values[i]);
  } else if (activation == BROLLY_ACTIVATION_GELU) {
    UNROLL for (int i = 0; i < COUNT; i++) values[i] = gelu_erf(values[i]);
  }
}

DEVICE float8 activate_piece(brolly_activation_t activation, float8 piece) {
  float values[8];
  UNROLL for (int i = 0; i < 8; i++) values[i] = piece[i];
  activate_all(activation, values);
  UNROLL for (int i = 0; i < 8; i++) piece[i] = values[i];
  return piece;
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
