// Rotary embedding as PyTorch models spell it out.
#ifndef BROLLY_KERNELS_ELEMENTWISE_HALF_ROTATION_ARGS_H_
#define BROLLY_KERNELS_ELEMENTWISE_HALF_ROTATION_ARGS_H_

#include "kernels/iterator.h"

typedef struct brolly_strided_floats_t {
  const void* data;
  int64_t strides[BROLLY_MAX_RANK];  // in elements, for each of the iterator's axes
  int64_t type;                      // a brolly_type_t
} brolly_strided_floats_t;

// y = x * cos + concat(-x[cut:], x[:cut]) * sin, along the iterator's first axis. An item's lanes
// are neighbours on that axis, all in one of the two parts.
typedef struct brolly_half_rotation_t {
  brolly_work_t work;
  brolly_strided_floats_t x;
  brolly_strided_floats_t cos;
  brolly_strided_floats_t sin;
  void* y;
  int64_t type;
  int64_t cut;
  int64_t negated;  // the length of the first part
  brolly_iterator_t iterator;
} brolly_half_rotation_t;

#endif  // BROLLY_KERNELS_ELEMENTWISE_HALF_ROTATION_ARGS_H_
