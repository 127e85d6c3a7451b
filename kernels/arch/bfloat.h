// Conversions of bf16, which is the upper half of an fp32, for kernels of every kind.
#ifndef BROLLY_KERNELS_ARCH_BFLOAT_H_
#define BROLLY_KERNELS_ARCH_BFLOAT_H_

#include "kernels/common.h"

BROLLY_INLINE float float_from_bf16(uint16_t bits) {
  uint32_t wide = (uint32_t)bits << 16;
  float value;
  __builtin_memcpy(&value, &wide, sizeof(value));
  return value;
}

// Rounds to nearest, ties to even.
BROLLY_INLINE uint16_t bf16_from_float(float value) {
  uint32_t bits;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  if (__builtin_isnan(value)) return (uint16_t)(bits >> 16 | 0x40);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#endif  // BROLLY_KERNELS_ARCH_BFLOAT_H_
