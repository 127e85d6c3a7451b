// Convolution of images whose channels are their last axis. The structs have no padding.
#ifndef BROLLY_KERNELS_ARGS_CONV_H_
#define BROLLY_KERNELS_ARGS_CONV_H_

#include "kernels/args/common.h"

#define BROLLY_STENCIL_AXES 3
// Of any length, stride, padding or reach along an axis, so that a few add up within 32 bits.
#define BROLLY_MAX_STENCIL_EXTENT (1 << 28)
// Of a convolution's input and output, over the whole batch.
#define BROLLY_MAX_CONV_PIXELS (1 << 30)
// Channels move in pieces of this many.
#define BROLLY_CONV_PIECE 8
// A packed filter's depth is a multiple of this on a GPU.
#define BROLLY_FILTER_DEPTH_ALIGNMENT 64

// The rows of a panel of a packed filter on the CPU.
#define BROLLY_CPU_FILTER_ROWS 32

// Division of a number below 2^31 by a multiplication.
typedef struct brolly_divisor_t {
  int32_t value;
  uint32_t multiplier;
  uint32_t shift;
} brolly_divisor_t;

// Zero stands for the length of an axis that nothing is looked up in, and divides as one does.
BROLLY_INLINE brolly_divisor_t brolly_divisor(int32_t value) {
  if (value < 1) value = 1;
  brolly_divisor_t divisor = {value, 0, 0};
  while ((int64_t)1 << divisor.shift < value) ++divisor.shift;
  uint64_t excess = ((uint64_t)1 << divisor.shift) - (uint64_t)value;
  divisor.multiplier = (uint32_t)((excess << 32) / (uint64_t)value + 1);
  return divisor;
}

// Returns the remainder, and leaves the quotient in `number`.
BROLLY_INLINE int32_t brolly_take_digit(int32_t* number, brolly_divisor_t divisor) {
  uint32_t whole = (uint32_t)*number;
  uint32_t high = (uint32_t)((uint64_t)whole * divisor.multiplier >> 32);
  *number = (int32_t)((high + whole) >> divisor.shift);
  return (int32_t)whole - *number * divisor.value;
}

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
  // If not zero, this is a transposed convolution's filter of so many taps, seen as one of size 1
  // whose outputs are [taps, channels].
  int32_t transposed_taps;
  brolly_type_t type;
  int32_t reserved;
} brolly_filter_t;

BROLLY_INLINE bool brolly_filter_is_depthwise(const brolly_filter_t* filter) {
  return filter->inputs == 1 && filter->outputs == 1;
}

// The inputs for one tap of the middle axis, [size 0, size 2, inputs], in whole pieces.
BROLLY_INLINE int32_t brolly_filter_run(const brolly_filter_t* filter) {
  int32_t used = filter->size[0] * filter->size[2] * filter->inputs;
  return (used + BROLLY_CONV_PIECE - 1) / BROLLY_CONV_PIECE * BROLLY_CONV_PIECE;
}

// Otherwise the input is first unfolded; see brolly_unfold_t.
BROLLY_INLINE bool brolly_filter_reads_in_place(const brolly_filter_t* filter, int rank) {
  return brolly_filter_is_depthwise(filter) ||
         (filter->inputs % BROLLY_CONV_PIECE == 0 && rank < BROLLY_STENCIL_AXES);
}

typedef enum brolly_conv_function_t {
  BROLLY_CONV_IDENTITY,
  BROLLY_CONV_CLAMP,  // to [low, high]
  BROLLY_CONV_LEAKY,  // a negative value is multiplied by `low`
  BROLLY_CONV_SILU,
} brolly_conv_function_t;

typedef struct brolly_conv_activation_t {
  brolly_conv_function_t function;
  float low;
  float high;
} brolly_conv_activation_t;

// y = activation(sum + bias + residual), or activation(sum + bias) + residual. All are dense, and
// aligned to their element only.
typedef struct brolly_conv_end_t {
  const void* bias;      // or NULL
  const void* residual;  // or NULL
  void* y;
  brolly_conv_activation_t activation;
  int32_t residual_is_last;
  int32_t channels;  // of all groups
  brolly_type_t type;
} brolly_conv_end_t;

// A convolution in two dimensions as one product of matrices for each group, in which a row of the
// left side is what the stencil covers at one output pixel.
//
// A block takes one tile of pixels and channels; its x counts channel tiles first, then groups.
// With several splits, its y says which part of the depth, and the last to finish adds them up.
typedef struct brolly_conv_t {
  brolly_conv_end_t end;
  const void* x;       // on a GPU, each piece is aligned to 16 bytes
  const void* filter;  // see brolly_pack_filter_t
  float* partials;     // [tiles, splits, the elements of a tile]
  uint32_t* counters;  // [tiles]
  brolly_stencil_axis_t rows;
  brolly_stencil_axis_t columns;
  brolly_divisor_t output_rows;
  brolly_divisor_t output_columns;
  brolly_divisor_t input_pieces;  // of a group
  brolly_divisor_t row_taps;      // columns.size
  brolly_divisor_t channel_tiles;
  brolly_divisor_t groups;
  int32_t pixel_stride;
  int32_t pixels;   // of y
  int32_t outputs;  // of a group
  int32_t depth;
  int32_t splits;
  int32_t split_depth;
  int32_t filter_is_constant;
  int32_t reserved;
} brolly_conv_t;

// TILE(pixels, channels, depth, a wave's pixels, a wave's channels, stages, blocks on a processor)
// Each takes at most 64 KiB of shared memory, so that two share a processor.
#define BROLLY_NVIDIA_CONV_TILES(TILE) \
  TILE(128, 128, 64, 64, 32, 2, 2)     \
  TILE(128, 64, 32, 32, 32, 3, 3)      \
  TILE(128, 32, 32, 32, 32, 4, 3)      \
  TILE(64, 64, 64, 32, 32, 4, 2)       \
  TILE(32, 64, 64, 16, 32, 5, 2)

// On the CPU a block takes so many pixels and channels, and so much of the depth at a time.
enum { BROLLY_CPU_CONV_PIXELS = 96, BROLLY_CPU_CONV_CHANNELS = 128, BROLLY_CPU_CONV_DEPTH = 192 };

typedef struct brolly_cpu_conv_scratch_t {
  float inputs[BROLLY_CPU_CONV_PIXELS * BROLLY_CPU_CONV_DEPTH];
  float sums[BROLLY_CPU_CONV_PIXELS * BROLLY_CPU_CONV_CHANNELS];
} brolly_cpu_conv_scratch_t;

// Where the stencil's first tap lies for an output pixel. The index wraps if that is outside.
typedef struct brolly_corner_t {
  uint32_t index;
  int32_t row;
  int32_t column;
} brolly_corner_t;

// Past the last pixel, every tap is outside.
BROLLY_INLINE brolly_corner_t brolly_find_corner(const brolly_conv_t* a, int32_t pixel) {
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
BROLLY_INLINE brolly_tap_t brolly_place_tap(const brolly_conv_t* a, int32_t row, int32_t column,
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
BROLLY_INLINE brolly_tap_t brolly_find_tap(const brolly_conv_t* a, int32_t piece) {
  int32_t row = piece;
  int32_t channel = brolly_take_digit(&row, a->input_pieces) * BROLLY_CONV_PIECE;
  int32_t column = brolly_take_digit(&row, a->row_taps);
  return brolly_place_tap(a, row, column, channel);
}

BROLLY_INLINE bool brolly_tap_is_inside(const brolly_conv_t* a, brolly_corner_t corner,
                                        brolly_tap_t tap) {
  return (uint32_t)(corner.row + tap.offset.row) < (uint32_t)a->rows.input &&
         (uint32_t)(corner.column + tap.offset.column) < (uint32_t)a->columns.input;
}

// In elements from the group's first channel.
BROLLY_INLINE int64_t brolly_tap_offset(const brolly_conv_t* a, brolly_corner_t corner,
                                        brolly_tap_t tap) {
  return (int64_t)((uint64_t)(corner.index + tap.offset.index) * (uint32_t)a->pixel_stride) +
         tap.channel;
}

#endif  // BROLLY_KERNELS_ARGS_CONV_H_
