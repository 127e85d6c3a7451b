// The last steps of reductions and norms, which the CPU and the GPU share. Include a dialect first.
#ifndef BROLLY_KERNELS_REDUCE_RESULTS_H_
#define BROLLY_KERNELS_REDUCE_RESULTS_H_

#include "kernels/arch/element.h"
#include "kernels/elementwise/functions.h"
#include "kernels/reduce/args.h"

DEVICE void store_float_result(const brolly_reduce_t* a, int64_t line, float total) {
  if (a->result == BROLLY_REDUCE_MEAN) total /= (float)a->terms;
  if (a->result == BROLLY_REDUCE_ROOT) total = __builtin_sqrtf(total);
  if (a->result == BROLLY_REDUCE_LOGARITHM) total = logarithm(total);
  store_float(a->y.data, a->y.type, line, total);
}

// The total of a minimum is that of the negatives.
DEVICE void store_double_result(const brolly_reduce_t* a, int64_t line, double total) {
  if (a->result == BROLLY_REDUCE_MEAN) total /= (double)a->terms;
  ((double*)a->y.data)[line] = a->reduction == BROLLY_REDUCTION_MIN ? -total : total;
}

// The total of a maximum or minimum is its key.
DEVICE void store_integer_result(const brolly_reduce_t* a, int64_t line, uint64_t total) {
  int64_t value = (int64_t)total;
  if (a->reduction == BROLLY_REDUCTION_MAX || a->reduction == BROLLY_REDUCTION_MIN) {
    value = wrap_integer(a->x.type, (int64_t)brolly_integer_key(a->order, total));
  }
  if (a->result == BROLLY_REDUCE_MEAN) value /= a->terms;
  value = wrap_integer(a->wrap_type, wrapping_add(value, a->addend));
  store_integer(a->y.data, a->y.type, line, value);
}

// `sum` is of the squares, or for L1 of the magnitudes, of a line's elements.
DEVICE float norm_factor(brolly_norm_kind_t kind, float sum, float inverse_length, float epsilon) {
  bool is_lp = kind == BROLLY_NORM_KIND_L1 || kind == BROLLY_NORM_KIND_L2;
  if (!is_lp) sum = sum * inverse_length + epsilon;
  if (kind != BROLLY_NORM_KIND_L1) sum = __builtin_sqrtf(sum);
  return is_lp && sum == 0 ? 0.0f : 1.0f / sum;
}

// Of a line whose mean is centre + rest.
DEVICE void store_moments(const brolly_moments_t* a, int64_t line, float centre, float rest,
                          float sum) {
  float inverse = 1.0f / (float)a->division.length;
  float factor = a->is_raw ? sum * inverse : norm_factor(a->kind, sum, inverse, a->epsilon);
  a->maps.centres[line] = centre;
  a->maps.factors[line] = factor;
  a->maps.addends[line] = a->is_raw ? rest : -rest * factor;
}

// The map of one channel of a group whose mean is centre + rest.
DEVICE void store_channel_map(const brolly_group_moments_t* a, int64_t line, int64_t position,
                              float centre, float rest, float factor) {
  int64_t group = line - brolly_quotient(line, a->groups) * a->groups.value;
  int64_t vector_at = a->scales_groups ? group : group * a->division.length + position;
  int64_t at = line * a->division.length + position;
  factor *= load_float(a->scale.data, a->scale.type, vector_at);
  a->maps.centres[at] = centre;
  a->maps.factors[at] = factor;
  a->maps.addends[at] = load_float(a->bias.data, a->bias.type, vector_at) - rest * factor;
}

#endif  // BROLLY_KERNELS_REDUCE_RESULTS_H_
