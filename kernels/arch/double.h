// float64 values, which kernels hold and move as 64-bit integers.
#ifndef BROLLY_KERNELS_ARCH_DOUBLE_H_
#define BROLLY_KERNELS_ARCH_DOUBLE_H_

#include "kernels/common.h"

BROLLY_INLINE double double_from_bits(int64_t bits) {
  double value;
  __builtin_memcpy(&value, &bits, sizeof(value));
  return value;
}

BROLLY_INLINE int64_t bits_from_double(double value) {
  int64_t bits;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  return bits;
}

#endif  // BROLLY_KERNELS_ARCH_DOUBLE_H_
