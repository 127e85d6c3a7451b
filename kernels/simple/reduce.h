// A reduction in parts, so that one thread or many can share an output.
#ifndef BROLLY_KERNELS_SIMPLE_REDUCE_H_
#define BROLLY_KERNELS_SIMPLE_REDUCE_H_

#include "kernels/simple/element.h"

// The type of x says which member counts.
typedef struct partial_t {
  int64_t integer;
  float real;
} partial_t;

DEVICE partial_t reduce_identity(const brolly_reduce_t* a) {
  partial_t identity = {0, 0.0f};
  if (a->reduction == BROLLY_REDUCTION_MAX) {
    identity.integer = a->x_type == BROLLY_TYPE_I32 ? INT32_MIN : INT64_MIN;
    identity.real = -__builtin_inff();
  }
  return identity;
}

DEVICE partial_t reduce_combine(const brolly_reduce_t* a, partial_t left, partial_t right) {
  if (a->reduction == BROLLY_REDUCTION_SUM) {
    left.integer = wrapping_add(left.integer, right.integer);
    left.real += right.real;
  } else {
    if (right.integer > left.integer) left.integer = right.integer;
    if (right.real > left.real || __builtin_isnan(right.real)) left.real = right.real;
  }
  return left;
}

// Over the elements first, first + step, ... of an output. Runs are combined in two levels, since
// one long fp32 sum would stop growing.
DEVICE partial_t reduce_part(const brolly_reduce_t* a, int64_t item, int first, int step) {
  enum { RUN_LENGTH = 4096 };
  int64_t base = strided_offset(&a->kept, a->kept_strides, item);
  bool is_float = brolly_type_is_float(a->x_type);
  partial_t total = reduce_identity(a);
  for (int64_t index = first; index < a->length;) {
    partial_t run = reduce_identity(a);
    for (int taken = 0; taken < RUN_LENGTH && index < a->length; ++taken, index += step) {
      int64_t at = base + strided_offset(&a->reduced, a->reduced_strides, index);
      partial_t element = {is_float ? 0 : load_integer(a->x, a->x_type, at),
                           is_float ? load_float(a->x, a->x_type, at) : 0.0f};
      run = reduce_combine(a, run, element);
    }
    total = reduce_combine(a, total, run);
  }
  return total;
}

DEVICE void reduce_store(const brolly_reduce_t* a, int64_t item, partial_t total) {
  if (brolly_type_is_float(a->x_type)) {
    store_float(a->y, a->y_type, item, total.real);
  } else {
    int64_t value = wrap_integer(a->x_type, wrapping_add(total.integer, a->addend));
    store_integer(a->y, a->y_type, item, value);
  }
}

DEVICE void reduce_item(const brolly_reduce_t* a, int64_t item) {
  reduce_store(a, item, reduce_part(a, item, 0, 1));
}

#endif  // BROLLY_KERNELS_SIMPLE_REDUCE_H_
