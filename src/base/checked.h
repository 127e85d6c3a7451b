// Size arithmetic. The brolly_checked_* functions return false on overflow.
#ifndef BROLLY_BASE_CHECKED_H_
#define BROLLY_BASE_CHECKED_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/extent.h"

static inline bool brolly_checked_add(size_t a, size_t b, size_t* out_sum) {
  return !__builtin_add_overflow(a, b, out_sum);
}

static inline bool brolly_checked_mul(size_t a, size_t b, size_t* out_product) {
  return !__builtin_mul_overflow(a, b, out_product);
}

// `alignment` is a power of two.
static inline bool brolly_checked_align(size_t size, size_t alignment, size_t* out_size) {
  if (!brolly_checked_add(size, alignment - 1, out_size)) return false;
  *out_size &= ~(alignment - 1);
  return true;
}

#endif  // BROLLY_BASE_CHECKED_H_
