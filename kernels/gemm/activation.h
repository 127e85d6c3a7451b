// The activations of an epilogue, in the common part of C and CUDA. The includer first includes
// kernels/arch/gpu.h or a dialect.
#ifndef BROLLY_KERNELS_GEMM_ACTIVATION_H_
#define BROLLY_KERNELS_GEMM_ACTIVATION_H_

#include "kernels/gemm/epilogue_args.h"

// By Abramowitz and Stegun's formula 7.1.26 for erfc, which is within 1.5e-7. The constants take in
// the factors of 1/2, 1/sqrt(2) and log2(e).
DEVICE float gelu_erf(float x) {
  float size = __builtin_fabsf(x);
  float t = fast_reciprocal(1.0f + 0.231641888f * size);
  float series = 0.127414796f +
                 t * (-0.142248368f + t * (0.710706871f + t * (-0.726576014f + t * 0.530702715f)));
  float tail = t * series * fast_exp2(x * x * -0.72134752f);
  return x * (x < 0 ? tail : 1.0f - tail);
}

// NaN stays NaN.
DEVICE float clamp_between(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// Applies the activation to `value` in each turn of `loop`, with the choice made once. One flat
// chain of tests would become a table of jumps, which a GPU fetches from memory.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ACTIVATE_EACH(activation, loop, value)                              \
  if ((activation).kind >= BROLLY_ACTIVATION_SILU) {                        \
    if ((activation).kind == BROLLY_ACTIVATION_SILU) {                      \
      loop value = silu(value);                                             \
    } else if ((activation).kind == BROLLY_ACTIVATION_GELU) {               \
      loop value = gelu_erf(value);                                         \
    } else {                                                                \
      loop value = gelu_tanh(value);                                        \
    }                                                                       \
  } else if ((activation).kind == BROLLY_ACTIVATION_CLAMP) {                \
    loop value = clamp_between(value, (activation).low, (activation).high); \
  } else if ((activation).kind == BROLLY_ACTIVATION_LEAKY) {                \
    loop value = value < 0 ? value * (activation).low : value;              \
  }
// NOLINTEND(bugprone-macro-parentheses)

#endif  // BROLLY_KERNELS_GEMM_ACTIVATION_H_
