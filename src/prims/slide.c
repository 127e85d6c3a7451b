#include "src/prims/slide.h"

#include "kernels/args/portable.h"
#include "src/base/checked.h"

#define PIECE_ALIGNMENT 16

bool brolly_pieces_are_aligned(const brolly_tensor_t* x, int64_t pixel_stride) {
  uintptr_t places = (uintptr_t)x->data | (uintptr_t)(pixel_stride * brolly_type_size(x->type));
  return places % PIECE_ALIGNMENT == 0;
}

brolly_conv_t brolly_describe_slide(const brolly_stencil_t* stencil, const brolly_shape_t* result,
                                    const void* x, brolly_conv_end_t end) {
  return (brolly_conv_t){.end = end,
                         .x = x,
                         .rows = stencil->axes[1],
                         .columns = stencil->axes[2],
                         .output_rows = brolly_divisor(stencil->axes[1].output),
                         .output_columns = brolly_divisor(stencil->axes[2].output),
                         .row_taps = brolly_divisor(stencil->axes[2].size),
                         .pixels = (int32_t)brolly_shape_span(result, 0, result->rank - 1)};
}

bool brolly_can_slide(const brolly_emitter_t* emitter, const brolly_stencil_t* stencil,
                      const brolly_tensor_t* x, int64_t pixel_stride,
                      const brolly_shape_t* result) {
  const int64_t most = BROLLY_MAX_CONV_PIXELS;
  return !brolly_emits_for_cpu(emitter) && result->rank < BROLLY_STENCIL_AXES + 2 &&
         x->type != BROLLY_TYPE_BF16 && stencil->channels % BROLLY_CONV_PIECE == 0 &&
         brolly_pieces_are_aligned(x, pixel_stride) && pixel_stride <= INT32_MAX &&
         x->count / BROLLY_CONV_PIECE <= most &&
         brolly_shape_count(result) / BROLLY_CONV_PIECE <= most;
}

brolly_status_t brolly_emit_slide(brolly_emitter_t* emitter, brolly_conv_t slide,
                                  int64_t pixel_stride) {
  static const brolly_kernel_id_t kernels[2][2] = {
      {BROLLY_KERNEL_slide_max_f32, BROLLY_KERNEL_slide_max_f16},
      {BROLLY_KERNEL_slide_filter_f32, BROLLY_KERNEL_slide_filter_f16}};
  slide.outputs = slide.end.channels;
  slide.input_pieces = brolly_divisor(slide.outputs / BROLLY_CONV_PIECE);
  slide.pixel_stride = (int32_t)pixel_stride;
  brolly_grid_t grid = {.x = brolly_ceil_div((int64_t)slide.pixels * slide.input_pieces.value,
                                             BROLLY_PORTABLE_THREADS),
                        .threads = BROLLY_PORTABLE_THREADS};
  return brolly_emit(emitter, kernels[slide.filter != NULL][slide.end.type == BROLLY_TYPE_F16],
                     grid, &slide, sizeof(slide));
}
