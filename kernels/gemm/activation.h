// The activations of an epilogue, in the common part of C and CUDA. The includer first includes
// kernels/arch/gpu.h or a dialect.
#ifndef BROLLY_KERNELS_GEMM_ACTIVATION_H_
#define BROLLY_KERNELS_GEMM_ACTIVATION_H_

#include "kernels/gemm/epilogue_args.h"

// The binary logarithm of the normal distribution's tail is a polynomial, fitted so that the result
// is within 2e-7. That takes one special function, of which a GPU has few units. At 16 the tail is
// zero in float32, and further out the polynomial would turn.
DEVICE float gelu_erf(float x) {
  float s = __builtin_fminf(__builtin_fabsf(x), 16.0f);
  float high = -0.0530276587f + s * (0.00782349996f + s * (-0.000689340198f + s * 2.38614945e-5f));
  float tail = fast_exp2(-1.0f + s * (-1.15112184f + s * (-0.459041521f + s * high)));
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
