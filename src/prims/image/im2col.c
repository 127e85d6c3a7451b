#include "src/prims/image/im2col.h"

#include "src/base/checked.h"

#define PIECE_ALIGNMENT 16

bool brolly_pieces_are_aligned(const brolly_tensor_t* x, int64_t pixel_stride) {
  uintptr_t places = (uintptr_t)x->data | (uintptr_t)(pixel_stride * brolly_type_size(x->type));
  return places % PIECE_ALIGNMENT == 0;
}

static int64_t padded_length(const brolly_stencil_axis_t* axis) {
  return (int64_t)axis->before + axis->input + axis->after;
}

// Leaves a bit to spare above every row that a tap can reach, and every column. Zero if there is
// only one plane.
static int64_t find_plane_step(const brolly_stencil_t* stencil) {
  if (stencil->axes[0].input == 1 && padded_length(&stencil->axes[0]) == 1) return 0;
  int64_t step = 2;
  while (step < 2 * brolly_max(padded_length(&stencil->axes[1]), stencil->axes[2].input)) step *= 2;
  return step;
}

bool brolly_im2col_spans(const brolly_stencil_t* stencil) {
  return find_plane_step(stencil) * padded_length(&stencil->axes[0]) <= BROLLY_MAX_STENCIL_EXTENT;
}

brolly_im2col_t brolly_describe_im2col(const brolly_stencil_t* stencil,
                                       const brolly_shape_t* result, int32_t inputs,
                                       int64_t pixel_stride) {
  const brolly_stencil_axis_t* axes = stencil->axes;
  int32_t step = (int32_t)find_plane_step(stencil);
  return (brolly_im2col_t){.planes = axes[0],
                           .rows = axes[1],
                           .columns = axes[2],
                           .output_planes = brolly_divisor(axes[0].output),
                           .output_rows = brolly_divisor(axes[1].output),
                           .output_columns = brolly_divisor(axes[2].output),
                           .input_pieces = brolly_divisor(inputs / BROLLY_PIECE),
                           .plane_taps = brolly_divisor(axes[0].size),
                           .column_taps = brolly_divisor(axes[2].size),
                           .plane_step = step,
                           .last_line = (axes[0].input - 1) * step + axes[1].input - 1,
                           .signs = 1U << 31 | (uint32_t)step / 2,
                           .pixel_stride = (int32_t)pixel_stride,
                           .pixels = (int32_t)brolly_shape_span(result, 0, result->rank - 1)};
}

brolly_im2col_t brolly_describe_unfolded(const brolly_stencil_t* stencil,
                                         const brolly_shape_t* result, int32_t groups,
                                         int32_t pieces) {
  // Each plane of the copy passes for an image of its own.
  int32_t width = stencil->axes[2].output;
  brolly_stencil_t left = {{{1, 1, 1, 1, 1}, stencil->axes[1], {width, width, 1, 1, 1}}};
  int32_t inputs = pieces * BROLLY_PIECE;
  return brolly_describe_im2col(&left, result, inputs, (int64_t)groups * inputs);
}
