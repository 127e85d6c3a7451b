// Linear quantisation, in either direction. The rules of kernels/items.h hold.
#ifndef BROLLY_KERNELS_ELEMENTWISE_QUANTISE_ARGS_H_
#define BROLLY_KERNELS_ELEMENTWISE_QUANTISE_ARGS_H_

#include "kernels/iterator.h"

// real = (code - zero) * scale, of tensors [outer, length, inner]. Those are the iterator's
// axes, and with blocks its lanes do not run along the middle one.
typedef struct brolly_quantise_t {
  brolly_work_t work;
  void* reals;
  void* codes;
  // [length] or, with a block, [outer, ceil(length / block), inner]. NULL stands for ones, or
  // zeros.
  const void* scales;
  const void* zeros;
  int64_t scale_strides[3];
  brolly_long_divisor_t block;
  float lowest;  // of the codes
  float highest;
  brolly_type_t real_type;
  brolly_type_t scale_type;
  brolly_type_t code_type;
  int16_t in_nibbles;  // two codes a byte, the first in the low bits; only when reading them
  int16_t writes_codes;
  brolly_iterator_t iterator;
} brolly_quantise_t;

// Signed if `type` is I8.
BROLLY_INLINE int brolly_nibble(const void* codes, brolly_type_t type, int64_t at) {
  int code = ((const uint8_t*)codes)[at >> 1] >> (at & 1) * 4 & 15;
  return type == BROLLY_TYPE_I8 ? (code ^ 8) - 8 : code;
}

#endif  // BROLLY_KERNELS_ELEMENTWISE_QUANTISE_ARGS_H_
