// One item of each of the kernels in kernels/args/general.h that need no other thread.
#ifndef BROLLY_KERNELS_SIMPLE_GENERAL_H_
#define BROLLY_KERNELS_SIMPLE_GENERAL_H_

#include "kernels/args/general.h"
#include "kernels/simple/element.h"

DEVICE void matmul_item(const brolly_matmul_t* p, int64_t item) {
  enum { ROWS = BROLLY_MATMUL_ROWS };
  int64_t items_in_row = (p->n + LANES - 1) / LANES;
  int64_t bands = (p->m + ROWS - 1) / ROWS;
  int64_t band = quotient(item, items_in_row);
  int64_t batch = quotient(band, bands);
  int64_t column = (item - band * items_in_row) * LANES;
  int64_t first_row = (band - batch * bands) * ROWS;
  int64_t a_start = (strided_offset(&p->batches, p->a_strides, batch) * p->m + first_row) * p->k;
  int64_t b_start = strided_offset(&p->batches, p->b_strides, batch) * p->k * p->n + column;
  int count = lanes_within(p->n - column);

  float sums[ROWS][LANES];
  UNROLL for (int row = 0; row < ROWS; ++row) FOR_LANES(i, count) sums[row][i] = 0.0f;
  for (int64_t depth = 0; depth < p->k; ++depth) {
    float b[LANES];
    load_floats(b, count, p->b, p->type, b_start + depth * p->n);
    UNROLL for (int row = 0; row < ROWS; ++row) {
      if (first_row + row >= p->m) continue;
      float a = load_float(p->a, p->type, a_start + row * p->k + depth);
      FOR_LANES(i, count) sums[row][i] += a * b[i];
    }
  }
  UNROLL for (int row = 0; row < ROWS; ++row) {
    if (first_row + row >= p->m) continue;
    store_floats(sums[row], count, p->y, p->type, (batch * p->m + first_row + row) * p->n + column);
  }
}

DEVICE int64_t indexed_place(const brolly_indexed_t* a, int64_t item) {
  int64_t place = strided_offset(&a->extent, a->strides, item);
  int64_t tuple = quotient(item, a->run) * a->depth;
  for (int axis = 0; axis < a->depth; ++axis) {
    int64_t index = load_integer(a->indices, a->index_type, tuple + axis);
    place += brolly_checked_index(a->fault, index, a->axis_lengths[axis]) * a->axis_strides[axis];
  }
  return place;
}

DEVICE void indexed_item(const brolly_indexed_t* a, int64_t item) {
  int64_t place = indexed_place(a, item);
  if (a->writes_table) {
    move_unit(a->table, place, a->dense, item, a->element_bytes);
  } else {
    move_unit(a->dense, item, a->table, place, a->element_bytes);
  }
}

DEVICE float combine_floats(brolly_reduction_t reduction, float a, float b) {
  if (reduction == BROLLY_REDUCTION_SUM) return a + b;
  if (reduction == BROLLY_REDUCTION_PRODUCT) return a * b;
  return __builtin_isnan(a) || (reduction == BROLLY_REDUCTION_MAX ? a > b : a < b) ? a : b;
}

DEVICE int64_t combine_integers(brolly_reduction_t reduction, int64_t a, int64_t b) {
  if (reduction == BROLLY_REDUCTION_SUM) return wrapping_add(a, b);
  if (reduction == BROLLY_REDUCTION_PRODUCT) return (int64_t)((uint64_t)a * (uint64_t)b);
  return (reduction == BROLLY_REDUCTION_MAX) == (a > b) ? a : b;
}

DEVICE void combine_item(const brolly_combine_t* a, int64_t item) {
  void* table = a->scatter.table;
  const void* updates = a->scatter.dense;
  int64_t at = item + quotient(item, a->stride) * (a->count - 1) * a->stride;
  for (int64_t done = 0; done < a->count; ++done, at += a->stride) {
    int64_t place = indexed_place(&a->scatter, at);
    if (brolly_type_is_float(a->type)) {
      store_float(table, a->type, place,
                  combine_floats(a->reduction, load_float(table, a->type, place),
                                 load_float(updates, a->type, at)));
    } else {
      store_integer(table, a->type, place,
                    combine_integers(a->reduction, load_integer(table, a->type, place),
                                     load_integer(updates, a->type, at)));
    }
  }
}

// Where a position outside [0, length) takes its element from.
DEVICE int64_t pad_source(brolly_pad_mode_t mode, int64_t position, int64_t length) {
  if (mode == BROLLY_PAD_EDGE || length == 1) return position < 0 ? 0 : length - 1;
  int64_t period = mode == BROLLY_PAD_WRAP ? length : 2 * length - 2;
  int64_t phase = position % period;
  if (phase < 0) phase += period;
  return phase < length ? phase : period - phase;
}

DEVICE void pad_item(const brolly_pad_t* a, int64_t item) {
  int64_t from = 0;
  int64_t rest = item;
  for (int axis = 0; axis < a->extent.rank; ++axis) {
    int64_t outer = quotient(rest, a->extent.dims[axis]);
    int64_t position = rest - outer * a->extent.dims[axis] - a->before[axis];
    if (position < 0 || position >= a->lengths[axis]) {
      if (a->mode == BROLLY_PAD_CONSTANT) {
        move_unit(a->y, item, a->fill, 0, a->element_bytes);
        return;
      }
      position = pad_source(a->mode, position, a->lengths[axis]);
    }
    from += position * a->strides[axis];
    rest = outer;
  }
  move_unit(a->y, item, a->x, from, a->element_bytes);
}

DEVICE void band_item(const brolly_band_t* a, int64_t item) {
  int64_t line = quotient(item, a->columns);
  int64_t diagonal = item - line * a->columns - (line - quotient(line, a->rows) * a->rows);
  bool is_kept = diagonal >= a->lowest && diagonal <= a->highest;
  move_unit(a->y, item, is_kept ? a->x : a->fill, is_kept ? item : 0, a->element_bytes);
}

DEVICE void range_item(const brolly_ramp_t* a, int64_t item) {
  if (brolly_type_is_float(a->type)) {
    store_float(a->y, a->type, item, a->start + (float)item * a->step);
  } else {
    int64_t distance = (int64_t)((uint64_t)item * (uint64_t)a->integer_step);
    store_integer(a->y, a->type, item, wrapping_add(a->integer_start, distance));
  }
}

DEVICE void scan_item(const brolly_scan_t* a, int64_t item) {
  int64_t start = item + quotient(item, a->stride) * (a->width - 1) * a->stride;
  float real = 0.0f;
  int64_t integer = 0;
  for (int64_t done = 0; done < a->width; ++done) {
    int64_t at = start + (a->is_reversed ? a->width - 1 - done : done) * a->stride;
    if (brolly_type_is_float(a->type)) {
      float sum = real + load_float(a->x, a->type, at);
      store_float(a->y, a->type, at, a->is_exclusive ? real : sum);
      real = sum;
    } else {
      int64_t sum = wrapping_add(integer, load_integer(a->x, a->type, at));
      store_integer(a->y, a->type, at, a->is_exclusive ? integer : sum);
      integer = sum;
    }
  }
}

#endif  // BROLLY_KERNELS_SIMPLE_GENERAL_H_
