// Division by a number that the host knows, which a GPU has no instruction for.
#ifndef BROLLY_KERNELS_DIVISOR_H_
#define BROLLY_KERNELS_DIVISOR_H_

#include "kernels/common.h"

// Division of a number below 2^31 by a multiplication.
typedef struct brolly_divisor_t {
  int32_t value;
  uint32_t multiplier;
  uint32_t shift;
} brolly_divisor_t;

// Zero stands for the length of an axis that nothing is looked up in, and divides as one does.
BROLLY_INLINE brolly_divisor_t brolly_divisor(int32_t value) {
  if (value < 1) value = 1;
  brolly_divisor_t divisor = {value, 0, 0};
  while ((int64_t)1 << divisor.shift < value) ++divisor.shift;
  uint64_t excess = ((uint64_t)1 << divisor.shift) - (uint64_t)value;
  divisor.multiplier = (uint32_t)((excess << 32) / (uint64_t)value + 1);
  return divisor;
}

// Returns the remainder, and leaves the quotient in `number`.
BROLLY_INLINE int32_t brolly_take_digit(int32_t* number, brolly_divisor_t divisor) {
  uint32_t whole = (uint32_t)*number;
  uint32_t high = (uint32_t)((uint64_t)whole * divisor.multiplier >> 32);
  *number = (int32_t)((high + whole) >> divisor.shift);
  return (int32_t)whole - *number * divisor.value;
}

#endif  // BROLLY_KERNELS_DIVISOR_H_
