// Linear quantisation, in either direction. The rules of simple.h hold.
#ifndef BROLLY_KERNELS_ARGS_QUANTISE_H_
#define BROLLY_KERNELS_ARGS_QUANTISE_H_

#include "kernels/args/simple.h"

// real = (code - zero) * scale, of tensors [outer, length, inner]. An item is one element.
typedef struct brolly_quantise_t {
  brolly_work_t work;
  void* reals;
  void* codes;
  // [length] or, with a block, [outer, ceil(length / block), inner]. NULL stands for ones, or
  // zeros.
  const void* scales;
  const void* zeros;
  int64_t length;
  int64_t inner;
  int64_t block;
  float lowest;  // of the codes
  float highest;
  brolly_type_t real_type;
  brolly_type_t scale_type;
  brolly_type_t code_type;
  int16_t in_nibbles;  // two codes a byte, the first in the low bits; only when reading them
  int16_t writes_codes;
} brolly_quantise_t;

// Signed if `type` is I8.
BROLLY_INLINE int brolly_nibble(const void* codes, brolly_type_t type, int64_t at) {
  int code = ((const uint8_t*)codes)[at >> 1] >> (at & 1) * 4 & 15;
  return type == BROLLY_TYPE_I8 ? (code ^ 8) - 8 : code;
}

#endif  // BROLLY_KERNELS_ARGS_QUANTISE_H_
