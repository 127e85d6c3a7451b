// One item of each kernel that moves elements about.
#ifndef BROLLY_KERNELS_MOVEMENT_MOVE_H_
#define BROLLY_KERNELS_MOVEMENT_MOVE_H_

#include "kernels/arch/lanes.h"
#include "kernels/movement/args.h"

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were set.
DEVICE void copy_item(const brolly_copy_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  const char* first = (const char*)a->x;
  KEEP_ROLLED for (int axis = 0; axis < a->iterator.rank; ++axis) {
    first += brolly_advance(&a->iterator, &cursor, axis) * a->strides[axis];
  }
  int64_t step = brolly_lane_stride(&a->iterator, a->strides);
  const char* from[LANES];
  FOR_LANES(i, cursor.count) from[i] = first + i * step;
  move_lanes(a->y, cursor.at, brolly_dense_lane_stride(&a->iterator), from, cursor.count,
             a->unit_bytes);
}

DEVICE void concat_item(const brolly_concat_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t column = brolly_advance(&a->iterator, &cursor, 0);
  int64_t row = brolly_advance(&a->iterator, &cursor, 1);
  int64_t column_step = a->iterator.lane_axis == 0 ? a->iterator.lane_step : 0;
  int64_t row_step = a->iterator.lane_step - column_step;
  // The lanes never go back to an earlier part.
  const char* from[LANES];
  const char* next = NULL;
  int64_t step = 0;
  int64_t end = 0;
  int part = 0;
  FOR_LANES(i, cursor.count) {
    while (i < cursor.count && column >= end) {
      next = (const char*)a->parts[part].x + row * a->parts[part].stride +
             (column - end) * a->unit_bytes;
      step = row_step * a->parts[part].stride + column_step * a->unit_bytes;
      end = a->parts[part++].end;
    }
    from[i] = next;
    next += step;
    column += column_step;
  }
  move_lanes(a->y, cursor.at, brolly_dense_lane_stride(&a->iterator), from, cursor.count,
             a->unit_bytes);
}

DEVICE void store_item(const brolly_store_t* a, int64_t item) {
  ((uint8_t*)a->y)[item] = a->bytes[item];
}

DEVICE void gather_item(const brolly_gather_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  const char* first = (const char*)a->x;
  int64_t tuple = 0;
  KEEP_ROLLED for (int axis = 0; axis < a->iterator.rank; ++axis) {
    int64_t coordinate = brolly_advance(&a->iterator, &cursor, axis);
    first += coordinate * a->strides[axis];
    tuple += coordinate * a->index_strides[axis];
  }
  int count = cursor.count;
  int64_t step = brolly_lane_stride(&a->iterator, a->strides);
  int64_t index_step = brolly_lane_stride(&a->iterator, a->index_strides);
  const char* from[LANES];
  FOR_LANES(i, count) from[i] = first + i * step;
  KEEP_ROLLED for (int axis = 0; axis < a->depth; ++axis) {
    int64_t indices[LANES];
    if (a->index_type == BROLLY_TYPE_I64) {
      load_integer_lanes(indices, count, a->indices, BROLLY_TYPE_I64, tuple + axis, index_step);
    } else {
      load_integer_lanes(indices, count, a->indices, BROLLY_TYPE_I32, tuple + axis, index_step);
    }
    FOR_LANES(i, count) {
      from[i] +=
          brolly_checked_index(a->fault, indices[i], a->axes[axis].length) * a->axes[axis].stride;
    }
  }
  move_lanes(a->y, cursor.at, brolly_dense_lane_stride(&a->iterator), from, count, a->unit_bytes);
}

DEVICE int read_code(const brolly_quantised_gather_t* a, const uint8_t* codes, int64_t at) {
  int64_t bit = at * a->bits;
  int code = codes[bit >> 3] >> (bit & 7) & ((1 << a->bits) - 1);
  return a->is_signed && code >> (a->bits - 1) ? code - (1 << a->bits) : code;
}

DEVICE void quantised_gather_item(const brolly_quantised_gather_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t column = brolly_advance(&a->iterator, &cursor, 0);
  int64_t position = brolly_advance(&a->iterator, &cursor, 1);
  int64_t block = quotient(column, a->block);
  int64_t index = load_integer(a->indices, a->index_type, position);
  int64_t row = brolly_checked_index(a->fault, index, a->rows);
  float zero = (float)a->default_zero;
  if (a->zero_points) zero = (float)read_code(a, a->zero_points, row * a->zero_stride + block);
  float scale = load_float(a->scales, a->type, row * a->blocks + block);
  float values[LANES];
  FOR_LANES(i, cursor.count) {
    int code = read_code(a, a->values, row * a->width + column + (i < cursor.count ? i : 0));
    values[i] = ((float)code - zero) * scale;
  }
  store_floats(values, cursor.count, a->y, a->type, cursor.at);
}

// The place in x that a coordinate of y takes its element from, or -1 for the constant.
DEVICE int64_t pad_source(brolly_pad_mode_t mode, const brolly_padded_axis_t* axis,
                          int64_t coordinate) {
  int64_t position = coordinate - axis->before;
  if (position >= 0 && position < axis->length) return position;
  if (mode == BROLLY_PAD_CONSTANT) return -1;
  if (mode == BROLLY_PAD_EDGE) return position < 0 ? 0 : axis->length - 1;
  int64_t distance = position < 0 ? -position : position;
  int64_t phase = brolly_take_long_digit(&distance, axis->period);
  bool turns = mode == BROLLY_PAD_WRAP ? position < 0 && phase : phase >= axis->length;
  return turns ? axis->period.value - phase : phase;
}

DEVICE void pad_item(const brolly_pad_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  // An offset, since x is NULL if it is empty.
  int64_t offset = 0;
  bool is_filled = false;
  int64_t along = 0;
  KEEP_ROLLED for (int axis = 0; axis < a->iterator.rank; ++axis) {
    int64_t coordinate = brolly_advance(&a->iterator, &cursor, axis);
    if (axis == a->iterator.lane_axis) {
      along = coordinate;
      continue;
    }
    int64_t source = pad_source(a->mode, &a->axes[axis], coordinate);
    is_filled |= source < 0;
    offset += source * a->axes[axis].stride;
  }
  const brolly_padded_axis_t axis = a->axes[a->iterator.lane_axis];
  int64_t step = a->iterator.lane_step;
  const char* from[LANES];
  if (along >= axis.before && along + (cursor.count - 1) * step < axis.before + axis.length) {
    offset += (along - axis.before) * axis.stride;
    const char* first = is_filled ? (const char*)a->fill : (const char*)a->x + offset;
    step = is_filled ? 0 : step * axis.stride;
    FOR_LANES(i, cursor.count) from[i] = first + i * step;
  } else {
    FOR_LANES(i, cursor.count) {
      int64_t source = pad_source(a->mode, &axis, along + i * step);
      from[i] = is_filled || source < 0 ? (const char*)a->fill
                                        : (const char*)a->x + offset + source * axis.stride;
    }
  }
  move_lanes(a->y, cursor.at, brolly_dense_lane_stride(&a->iterator), from, cursor.count,
             a->unit_bytes);
}

DEVICE void band_item(const brolly_band_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t diagonal = brolly_advance(&a->iterator, &cursor, 0);
  diagonal -= brolly_advance(&a->iterator, &cursor, 1);
  brolly_advance(&a->iterator, &cursor, 2);
  int lane_axis = a->iterator.lane_axis;
  int64_t diagonal_step = a->iterator.lane_step * ((lane_axis == 0) - (lane_axis == 1));
  int64_t step = brolly_dense_lane_stride(&a->iterator);
  const char* from[LANES];
  FOR_LANES(i, cursor.count) {
    int64_t own = diagonal + i * diagonal_step;
    from[i] = own >= a->lowest && own <= a->highest
                  ? (const char*)a->x + (cursor.at + i * step) * a->element_bytes
                  : (const char*)a->fill;
  }
  move_lanes(a->y, cursor.at, step, from, cursor.count, a->element_bytes);
}
// NOLINTEND(clang-analyzer-core.*)

DEVICE void range_item(const brolly_ramp_t* a, int64_t item) {
  if (a->type == BROLLY_TYPE_F64) {
    ((double*)a->y)[item] = a->start + (double)item * a->step;
  } else if (brolly_type_is_float(a->type)) {
    store_float(a->y, a->type, item, (float)a->start + (float)item * (float)a->step);
  } else {
    int64_t distance = (int64_t)((uint64_t)item * (uint64_t)a->integer_step);
    store_integer(a->y, a->type, item, wrapping_add(a->integer_start, distance));
  }
}

#endif  // BROLLY_KERNELS_MOVEMENT_MOVE_H_
