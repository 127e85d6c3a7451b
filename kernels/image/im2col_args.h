// A channels-last image seen as a matrix, without a copy: a row is what a stencil of two axes
// covers at one output pixel, tap by tap.
#ifndef BROLLY_KERNELS_IMAGE_IM2COL_ARGS_H_
#define BROLLY_KERNELS_IMAGE_IM2COL_ARGS_H_

#include "kernels/common.h"
#include "kernels/divisor.h"

// Of any length, stride, padding or reach along an axis, so that a few add up within 32 bits.
#define BROLLY_MAX_STENCIL_EXTENT (1 << 28)

// Tap t of output i reads input i * stride - before + t * dilation.
typedef struct brolly_stencil_axis_t {
  int32_t input;
  int32_t output;
  int32_t size;
  int32_t stride;
  int32_t dilation;
  int32_t before;
  int32_t after;
} brolly_stencil_axis_t;

typedef struct brolly_im2col_t {
  brolly_stencil_axis_t rows;
  brolly_stencil_axis_t columns;
  brolly_divisor_t output_rows;
  brolly_divisor_t output_columns;
  brolly_divisor_t input_pieces;  // of a group
  brolly_divisor_t row_taps;      // columns.size
  int32_t pixel_stride;
  int32_t pixels;  // of the output
} brolly_im2col_t;

// Where the stencil's first tap lies for an output pixel. The index wraps if that is outside.
typedef struct brolly_corner_t {
  uint32_t index;
  int32_t row;
  int32_t column;
} brolly_corner_t;

// Past the last pixel, every tap is outside.
BROLLY_INLINE brolly_corner_t brolly_find_corner(const brolly_im2col_t* a, int32_t pixel) {
  brolly_corner_t corner;
  int32_t image = pixel;
  corner.column =
      brolly_take_digit(&image, a->output_columns) * a->columns.stride - a->columns.before;
  corner.row = brolly_take_digit(&image, a->output_rows) * a->rows.stride - a->rows.before;
  corner.index = ((uint32_t)image * (uint32_t)a->rows.input + (uint32_t)corner.row) *
                     (uint32_t)a->columns.input +
                 (uint32_t)corner.column;
  if (pixel >= a->pixels) corner.row = a->rows.input;
  return corner;
}

// How far a piece of channels lies from the corner.
typedef struct brolly_tap_t {
  brolly_corner_t offset;
  int32_t channel;
} brolly_tap_t;

// Past the stencil's last row, the tap is outside for every corner.
BROLLY_INLINE brolly_tap_t brolly_place_tap(const brolly_im2col_t* a, int32_t row, int32_t column,
                                            int32_t channel) {
  brolly_tap_t tap;
  tap.channel = channel;
  tap.offset.column = column * a->columns.dilation;
  tap.offset.row = row < a->rows.size ? row * a->rows.dilation : 4 * BROLLY_MAX_STENCIL_EXTENT;
  tap.offset.index =
      (uint32_t)tap.offset.row * (uint32_t)a->columns.input + (uint32_t)tap.offset.column;
  return tap;
}

// That of a piece of the depth.
BROLLY_INLINE brolly_tap_t brolly_find_tap(const brolly_im2col_t* a, int32_t piece) {
  int32_t row = piece;
  int32_t channel = brolly_take_digit(&row, a->input_pieces) * BROLLY_PIECE;
  int32_t column = brolly_take_digit(&row, a->row_taps);
  return brolly_place_tap(a, row, column, channel);
}

BROLLY_INLINE bool brolly_tap_is_inside(const brolly_im2col_t* a, brolly_corner_t corner,
                                        brolly_tap_t tap) {
  return (uint32_t)(corner.row + tap.offset.row) < (uint32_t)a->rows.input &&
         (uint32_t)(corner.column + tap.offset.column) < (uint32_t)a->columns.input;
}

// In elements from the group's first channel.
BROLLY_INLINE int64_t brolly_tap_offset(const brolly_im2col_t* a, brolly_corner_t corner,
                                        brolly_tap_t tap) {
  return (int64_t)((uint64_t)(corner.index + tap.offset.index) * (uint32_t)a->pixel_stride) +
         tap.channel;
}

#endif  // BROLLY_KERNELS_IMAGE_IM2COL_ARGS_H_
