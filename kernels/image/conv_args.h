// Convolution of images whose channels are their last axis. The structs have no padding.
#ifndef BROLLY_KERNELS_IMAGE_CONV_ARGS_H_
#define BROLLY_KERNELS_IMAGE_CONV_ARGS_H_

#include "kernels/gemm/epilogue_args.h"
#include "kernels/image/im2col_args.h"

#define BROLLY_STENCIL_AXES 3
// Of a convolution's input and output, over the whole batch.
#define BROLLY_MAX_CONV_PIXELS (1 << 30)
// A packed filter's depth is a multiple of this on a GPU.
#define BROLLY_FILTER_DEPTH_ALIGNMENT 64

// The rows of a panel of a packed filter on the CPU.
#define BROLLY_CPU_FILTER_ROWS 32

// An image with fewer axes has leading ones of length one.
typedef struct brolly_stencil_t {
  brolly_stencil_axis_t axes[BROLLY_STENCIL_AXES];
  int32_t channels;
} brolly_stencil_t;

typedef struct brolly_filter_t {
  int32_t groups;
  int32_t outputs;  // of each group, like the inputs
  int32_t inputs;
  int32_t size[BROLLY_STENCIL_AXES];
  // If not zero, this is a transposed convolution's filter, seen as a plain one whose outputs are
  // [so many taps, channels]. Along each axis the original has size * phases taps, and its tap
  // (size - 1 - i) * phases + p is this one's tap i for the outputs of phase p.
  int32_t transposed_taps;
  int32_t phases[BROLLY_STENCIL_AXES];  // whose product that is
  brolly_type_t type;
} brolly_filter_t;

BROLLY_INLINE bool brolly_filter_is_depthwise(const brolly_filter_t* filter) {
  return filter->inputs == 1 && filter->outputs == 1;
}

// The inputs for one tap of the middle axis, [size 0, size 2, inputs], in whole pieces.
BROLLY_INLINE int32_t brolly_filter_run(const brolly_filter_t* filter) {
  int32_t used = filter->size[0] * filter->size[2] * filter->inputs;
  return (used + BROLLY_PIECE - 1) / BROLLY_PIECE * BROLLY_PIECE;
}

// Otherwise part of the im2col matrix is first written out; see brolly_im2col_copy_t.
BROLLY_INLINE bool brolly_filter_reads_in_place(const brolly_filter_t* filter) {
  return brolly_filter_is_depthwise(filter) || filter->inputs % BROLLY_PIECE == 0;
}

// Depthwise convolution in two dimensions, where every piece of channels is whole and aligned.
// Without a filter, the result is the maximum under the stencil.
typedef struct brolly_depthwise_2d_t {
  brolly_epilogue_t epilogue;
  const void* x;
  const void* filter;  // [taps, channels]
  brolly_im2col_t image;
} brolly_depthwise_2d_t;

// On the CPU a block takes so many pixels and channels, and so much of the depth at a time.
enum { BROLLY_CPU_CONV_PIXELS = 96, BROLLY_CPU_CONV_CHANNELS = 128, BROLLY_CPU_CONV_DEPTH = 192 };

typedef struct brolly_cpu_conv_scratch_t {
  float inputs[BROLLY_CPU_CONV_PIXELS * BROLLY_CPU_CONV_DEPTH];
  float sums[BROLLY_CPU_CONV_PIXELS * BROLLY_CPU_CONV_CHANNELS];
} brolly_cpu_conv_scratch_t;

#endif  // BROLLY_KERNELS_IMAGE_CONV_ARGS_H_
