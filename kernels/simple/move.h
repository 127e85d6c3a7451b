// One item of each kernel that moves elements about.
#ifndef BROLLY_KERNELS_SIMPLE_MOVE_H_
#define BROLLY_KERNELS_SIMPLE_MOVE_H_

#include "kernels/simple/element.h"

DEVICE void copy_item(const brolly_copy_t* a, int64_t item) {
  move_unit(a->y, item, a->x, strided_offset(&a->extent, a->strides, item), a->unit_bytes);
}

DEVICE void concat_item(const brolly_concat_t* a, int64_t item) {
  int64_t row = quotient(item, a->row_units);
  int64_t column = item - row * a->row_units;
  const void* x = a->parts[0].x;
  int64_t from = row * a->parts[0].stride + column;
  for (int part = 1; column >= a->parts[part - 1].end; ++part) {
    x = a->parts[part].x;
    from = row * a->parts[part].stride + column - a->parts[part - 1].end;
  }
  move_unit(a->y, item, x, from, a->unit_bytes);
}

DEVICE void store_item(const brolly_store_t* a, int64_t item) {
  ((uint8_t*)a->y)[item] = a->bytes[item];
}

DEVICE void gather_item(const brolly_gather_t* a, int64_t item) {
  int64_t slice = quotient(item, a->slice_units);
  int64_t outer = quotient(slice, a->index_count);
  int64_t index = load_integer(a->indices, a->index_type, slice - outer * a->index_count);
  int64_t source = outer * a->axis_length + brolly_checked_index(a->fault, index, a->axis_length);
  move_unit(a->y, item, a->x, item + (source - slice) * a->slice_units, a->unit_bytes);
}

DEVICE int read_code(const brolly_quantised_gather_t* a, const uint8_t* codes, int64_t at) {
  int64_t bit = at * a->bits;
  int code = codes[bit / 8] >> (bit % 8) & ((1 << a->bits) - 1);
  return a->is_signed && code >> (a->bits - 1) ? code - (1 << a->bits) : code;
}

DEVICE void quantised_gather_item(const brolly_quantised_gather_t* a, int64_t item) {
  int64_t position = quotient(item, a->width);
  int64_t column = item - position * a->width;
  int64_t block = quotient(column, a->block);
  int64_t index = a->indices ? load_integer(a->indices, a->index_type, position) : position;
  int64_t row = brolly_checked_index(a->fault, index, a->rows);
  float zero = (float)a->default_zero;
  if (a->zero_points) zero = (float)read_code(a, a->zero_points, row * a->zero_stride + block);
  if (a->float_zero_points)
    zero = load_float(a->float_zero_points, a->type, row * a->blocks + block);
  int code = read_code(a, a->values, row * a->width + column);
  float scale = load_float(a->scales, a->type, row * a->blocks + block);
  store_float(a->y, a->type, item, ((float)code - zero) * scale);
}

#endif  // BROLLY_KERNELS_SIMPLE_MOVE_H_
