// FP4 codes in the E2M1 format: a sign bit over 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
#ifndef BROLLY_KERNELS_GEMM_FP4_H_
#define BROLLY_KERNELS_GEMM_FP4_H_

#include "kernels/arch/gpu.h"

constexpr float FP4_DIVISOR = 16384;

// The codes at bits 4 * index and 16 above that, as a pair of fp16 over FP4_DIVISOR. A code's
// exponent becomes the lowest bits of the wider one, so that 0.5 is subnormal in both formats.
DEVICE uint32_t widen_fp4(uint32_t word, int index) {
  uint32_t high = word << (12 - 4 * index);
  return (high & 0x80008000u) | (high >> 3 & 0x0e000e00u);
}

#endif  // BROLLY_KERNELS_GEMM_FP4_H_
