// Arithmetic on counts, for the CPU's kernels and for all host code.
#ifndef BROLLY_KERNELS_EXTENT_H_
#define BROLLY_KERNELS_EXTENT_H_

#include <stdint.h>

#define BROLLY_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// For a >= 0 and b > 0.
static inline int64_t brolly_ceil_div(int64_t a, int64_t b) {
  return a / b + (a % b != 0);
}

static inline int64_t brolly_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t brolly_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

#endif  // BROLLY_KERNELS_EXTENT_H_
