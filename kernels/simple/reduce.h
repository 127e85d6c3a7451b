// A reduction in parts, so that one thread or many can share an output.
#ifndef BROLLY_KERNELS_SIMPLE_REDUCE_H_
#define BROLLY_KERNELS_SIMPLE_REDUCE_H_

#include "kernels/simple/element.h"

// The type of x says which of `integer` and `real` counts.
typedef struct partial_t {
  int64_t integer;
  int64_t index;  // of an extreme; negative for none yet
  float real;
} partial_t;

DEVICE partial_t reduce_identity(const brolly_reduce_t* a) {
  partial_t identity = {a->identity, -1, 0.0f};
  if (a->reduction == BROLLY_REDUCTION_PRODUCT) identity.real = 1.0f;
  if (a->reduction == BROLLY_REDUCTION_MAX) identity.real = -__builtin_inff();
  if (a->reduction == BROLLY_REDUCTION_MIN) identity.real = __builtin_inff();
  return identity;
}

// NaN is more extreme than any number.
DEVICE bool is_more_extreme(const brolly_reduce_t* a, partial_t x, partial_t y) {
  bool is_max = a->reduction == BROLLY_REDUCTION_MAX;
  if (!brolly_type_is_float(a->x_type))
    return is_max ? x.integer > y.integer : x.integer < y.integer;
  if (__builtin_isnan(x.real)) return !__builtin_isnan(y.real);
  return is_max ? x.real > y.real : x.real < y.real;
}

DEVICE partial_t reduce_combine(const brolly_reduce_t* a, partial_t left, partial_t right) {
  if (a->reduction == BROLLY_REDUCTION_PRODUCT) {
    left.integer = (int64_t)((uint64_t)left.integer * (uint64_t)right.integer);
    left.real *= right.real;
  } else if (a->reduction == BROLLY_REDUCTION_MAX || a->reduction == BROLLY_REDUCTION_MIN) {
    if (right.index < 0) return left;
    if (left.index < 0 || is_more_extreme(a, right, left)) return right;
    bool wins_tie = (right.index > left.index) == (a->result == BROLLY_REDUCE_LAST_INDEX);
    if (wins_tie && !is_more_extreme(a, left, right)) return right;
  } else {
    left.integer = wrapping_add(left.integer, right.integer);
    left.real += right.real;
  }
  return left;
}

// A decoder sums its mask for every token, often straight from the host's memory, so many loads are
// in flight at a time.
DEVICE int64_t sum_int64(const int64_t* x, int64_t length, int first, int step) {
  enum { AT_ONCE = 16 };
  int64_t sum = 0;
  for (int64_t start = first; start < length; start += AT_ONCE * step) {
    int64_t elements[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      elements[i] = start + i * step < length ? x[start + i * step] : 0;
    }
    UNROLL for (int i = 0; i < AT_ONCE; ++i) sum = wrapping_add(sum, elements[i]);
  }
  return sum;
}

// Over the elements first, first + step, ... of an output. Runs are combined in two levels, since
// one long fp32 sum would stop growing.
DEVICE partial_t reduce_part(const brolly_reduce_t* a, int64_t item, int first, int step) {
  enum { RUN_LENGTH = 4096 };
  int64_t base = strided_offset(&a->kept, a->kept_strides, item);
  bool is_float = brolly_type_is_float(a->x_type);
  partial_t total = reduce_identity(a);
  if (a->x_type == BROLLY_TYPE_I64 && a->reduction == BROLLY_REDUCTION_SUM &&
      a->reduced.rank == 1 && a->reduced_strides[0] == 1) {
    if (a->length) total.integer = sum_int64((const int64_t*)a->x + base, a->length, first, step);
    return total;
  }
  for (int64_t index = first; index < a->length;) {
    partial_t run = reduce_identity(a);
    for (int taken = 0; taken < RUN_LENGTH && index < a->length; ++taken, index += step) {
      int64_t at = base + strided_offset(&a->reduced, a->reduced_strides, index);
      partial_t element = {is_float ? 0 : load_integer(a->x, a->x_type, at), index,
                           is_float ? load_float(a->x, a->x_type, at) : 0.0f};
      run = reduce_combine(a, run, element);
    }
    total = reduce_combine(a, total, run);
  }
  return total;
}

DEVICE void reduce_store(const brolly_reduce_t* a, int64_t item, partial_t total) {
  bool is_mean = a->result == BROLLY_REDUCE_MEAN && a->length > 0;
  if (a->result >= BROLLY_REDUCE_FIRST_INDEX) {
    store_integer(a->y, a->y_type, item, total.index);
  } else if (brolly_type_is_float(a->x_type)) {
    store_float(a->y, a->y_type, item, is_mean ? total.real / (float)a->length : total.real);
  } else {
    int64_t value = is_mean ? total.integer / a->length : total.integer;
    store_integer(a->y, a->y_type, item, wrap_integer(a->x_type, wrapping_add(value, a->addend)));
  }
}

DEVICE void reduce_item(const brolly_reduce_t* a, int64_t item) {
  reduce_store(a, item, reduce_part(a, item, 0, 1));
}

#endif  // BROLLY_KERNELS_SIMPLE_REDUCE_H_
