// A channels-last image seen as a matrix, without a copy: a row is what a stencil covers at one
// output pixel, tap by tap, in the order [rows, planes, columns].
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

// A line is a row of a plane, numbered plane * plane_step + row, so that a volume costs a kernel no
// more registers than a flat image. A row or a plane that is negative sets one of the `signs`.
typedef struct brolly_im2col_t {
  brolly_stencil_axis_t planes;
  brolly_stencil_axis_t rows;
  brolly_stencil_axis_t columns;
  brolly_divisor_t output_planes;
  brolly_divisor_t output_rows;
  brolly_divisor_t output_columns;
  brolly_divisor_t input_pieces;  // of a group
  brolly_divisor_t plane_taps;    // planes.size
  brolly_divisor_t column_taps;   // columns.size
  int32_t plane_step;
  int32_t last_line;
  uint32_t signs;
  int32_t pixel_stride;  // for a GEMM, below 2^32 bytes
  int32_t pixels;        // of the output
} brolly_im2col_t;

// Where the stencil's first tap lies for an output pixel. The index wraps if that is outside.
typedef struct brolly_corner_t {
  uint32_t index;
  int32_t line;
  int32_t column;
} brolly_corner_t;

// `planes` counts those of earlier images too.
BROLLY_INLINE brolly_corner_t brolly_place_corner(const brolly_im2col_t* a, uint32_t planes,
                                                  int32_t plane, int32_t row, int32_t column) {
  uint32_t rows = planes * (uint32_t)a->rows.input + (uint32_t)row;
  brolly_corner_t corner = {rows * (uint32_t)a->columns.input + (uint32_t)column,
                            plane * a->plane_step + row, column};
  return corner;
}

// Takes an output's place along the axis off `number`, and gives that of its first tap.
BROLLY_INLINE int32_t brolly_take_first_tap(int32_t* number, brolly_divisor_t outputs,
                                            const brolly_stencil_axis_t* axis) {
  return brolly_take_digit(number, outputs) * axis->stride - axis->before;
}

// Past the last pixel, every tap is outside.
BROLLY_INLINE brolly_corner_t brolly_find_corner(const brolly_im2col_t* a, int32_t pixel) {
  int32_t image = pixel;
  int32_t column = brolly_take_first_tap(&image, a->output_columns, &a->columns);
  int32_t row = brolly_take_first_tap(&image, a->output_rows, &a->rows);
  int32_t plane = brolly_take_first_tap(&image, a->output_planes, &a->planes);
  brolly_corner_t corner = brolly_place_corner(
      a, (uint32_t)image * (uint32_t)a->planes.input + (uint32_t)plane, plane, row, column);
  if (pixel >= a->pixels) corner.line = a->last_line + 1;
  return corner;
}

// How far a piece of channels lies from the corner.
typedef struct brolly_tap_t {
  brolly_corner_t offset;
  int32_t channel;
} brolly_tap_t;

// Past the stencil's last row, the tap is outside for every corner.
BROLLY_INLINE brolly_tap_t brolly_place_tap(const brolly_im2col_t* a, int32_t plane, int32_t row,
                                            int32_t column, int32_t channel) {
  plane *= a->planes.dilation;
  row = row < a->rows.size ? row * a->rows.dilation : 4 * BROLLY_MAX_STENCIL_EXTENT;
  brolly_tap_t tap = {
      brolly_place_corner(a, (uint32_t)plane, plane, row, column * a->columns.dilation), channel};
  return tap;
}

// That of a piece of the depth.
BROLLY_INLINE brolly_tap_t brolly_find_tap(const brolly_im2col_t* a, int32_t piece) {
  int32_t row = piece;
  int32_t channel = brolly_take_digit(&row, a->input_pieces) * BROLLY_PIECE;
  int32_t column = brolly_take_digit(&row, a->column_taps);
  int32_t plane = brolly_take_digit(&row, a->plane_taps);
  return brolly_place_tap(a, plane, row, column, channel);
}

// A line is inside if its row and its plane are not negative, counted from either end. Each of the
// signs is above every column, so one comparison decides.
BROLLY_INLINE bool brolly_tap_is_inside(const brolly_im2col_t* a, brolly_corner_t corner,
                                        brolly_tap_t tap) {
  uint32_t line = (uint32_t)corner.line + (uint32_t)tap.offset.line;
  uint32_t signs = (line | ((uint32_t)a->last_line - line)) & a->signs;
  return ((uint32_t)(corner.column + tap.offset.column) | signs) < (uint32_t)a->columns.input;
}

// In elements from the group's first channel.
BROLLY_INLINE int64_t brolly_tap_offset(const brolly_im2col_t* a, brolly_corner_t corner,
                                        brolly_tap_t tap) {
  return (int64_t)((uint64_t)(corner.index + tap.offset.index) * (uint32_t)a->pixel_stride) +
         tap.channel;
}

#endif  // BROLLY_KERNELS_IMAGE_IM2COL_ARGS_H_
