#include "src/prims/image/depthwise.h"

#include "kernels/divisor.h"
#include "src/base/checked.h"
#include "src/prims/gemm/steps.h"

bool brolly_suits_depthwise_2d(const brolly_emitter_t* emitter, const brolly_stencil_t* stencil,
                               const brolly_tensor_t* x, int64_t pixel_stride,
                               const brolly_shape_t* result) {
  const int64_t most = BROLLY_MAX_CONV_PIXELS;
  return !brolly_emits_for_cpu(emitter) && result->rank < BROLLY_STENCIL_AXES + 2 &&
         stencil->channels % BROLLY_PIECE == 0 && brolly_pieces_are_aligned(x, pixel_stride) &&
         pixel_stride <= INT32_MAX && x->count / BROLLY_PIECE <= most &&
         brolly_shape_count(result) / BROLLY_PIECE <= most;
}

brolly_status_t brolly_emit_depthwise_2d(brolly_emitter_t* emitter,
                                         const brolly_depthwise_2d_t* depthwise) {
  brolly_type_t type = depthwise->epilogue.type;
  brolly_kernel_id_t kernel = depthwise->filter ? BROLLY_TYPED_KERNEL(type, depthwise_2d)
                                                : BROLLY_TYPED_KERNEL(type, max_pool_2d);
  int64_t pieces = (int64_t)depthwise->image.pixels * depthwise->image.input_pieces.value;
  brolly_grid_t grid = {.x = brolly_ceil_div(pieces, BROLLY_PORTABLE_THREADS),
                        .threads = BROLLY_PORTABLE_THREADS};
  return brolly_emit(emitter, kernel, grid, depthwise, sizeof(*depthwise));
}
