// Products and convolutions of 8-bit codes, with exact sums in int32. The structs have no padding.
//
// The instructions take codes of one sign each, so kernels move an operand of the other sign by
// 128, together with its zero point. With za and zb the moved zero points,
//   sum of (a - za) (b - zb)  =  sum of a b  -  za * sum of b  -  zb * sum of (a - za)
// The sums of b are packed with it. Those of a are needed only where zb is not zero. All this is
// modulo 2^32, so the result is exact whenever int32 holds it.
#ifndef BROLLY_KERNELS_INTEGER_ARGS_H_
#define BROLLY_KERNELS_INTEGER_ARGS_H_

#include "kernels/gemm/gemm_args.h"
#include "kernels/image/args.h"

enum {
  // Kernels move codes in pieces of 16 bytes. The loaders that they share with the float GEMM see
  // those as pieces of fp16, so a brolly_gemm_t counts its k and its strides in pairs of codes.
  BROLLY_CODE_PIECE = 16,
  // Of a line, in one step of the GEMM on a GPU.
  BROLLY_CODE_DEPTH = 128,
  // The staged GEMM's sums pass through shared memory so many rows at a time, and the multistage
  // one's all at once. Each row has this padding.
  BROLLY_STAGED_SUM_ROWS = 32,
  BROLLY_STAGED_SUM_PADDING = 4,
  // Of a line, that one item adds up.
  BROLLY_SUMMED_CODES = 256,
};

// A value for all lines of an operand, for each line of a matrix, or for each of every matrix.
typedef struct brolly_line_values_t {
  const void* data;  // NULL if there is none
  int32_t line_step;
  int32_t matrix_step;
} brolly_line_values_t;

typedef struct brolly_code_operand_t {
  brolly_line_values_t zeros;   // of the codes' type
  brolly_line_values_t scales;  // fp32
  brolly_type_t type;
  int32_t shift;  // what the instructions' operand has more than the code: 0, 128 or -128
} brolly_code_operand_t;

// A tensor that holds floats or int32, or else codes with one scale and one zero point.
typedef struct brolly_coding_t {
  const void* scale;  // NULL for one
  const void* zero;   // NULL for zero
  brolly_type_t scale_type;
  brolly_type_t type;
} brolly_coding_t;

// What joins brolly_epilogue_t, whose steps become:
//   1. an int32 bias is added to the sums, which are y if that is int32
//   2. they are scaled by a's scale times b's and the epilogue's, and a float bias is added
//   3. they are rounded to the codes of `inner`, unless that has no type
//   4. the residual and the activation follow as usual, and y is rounded to its coding
typedef struct brolly_integer_epilogue_t {
  brolly_code_operand_t a;
  brolly_code_operand_t b;
  const uint32_t* b_sums;  // for each line of every matrix
  brolly_coding_t inner;
  brolly_coding_t residual;
  brolly_coding_t y;
  brolly_type_t bias_type;
  int32_t needs_a_sums;
} brolly_integer_epilogue_t;

// a is dense, and b is packed. The batches' strides are in lines.
typedef struct brolly_integer_gemm_t {
  brolly_gemm_t gemm;
  brolly_integer_epilogue_t codes;
  int32_t terms;  // of a strided a; a line's codes past these are zero bytes, if it has any
  // The GEMV has so many items in a row of y, and a block of the CPU's so many columns.
  brolly_divisor_t across;
} brolly_integer_gemm_t;

BROLLY_INLINE bool brolly_type_is_byte(brolly_type_t type) {
  return type == BROLLY_TYPE_U8 || type == BROLLY_TYPE_I8;
}

BROLLY_INLINE int32_t brolly_lowest_code(brolly_type_t type) {
  return type == BROLLY_TYPE_I8 ? -128 : 0;
}

BROLLY_INLINE int32_t brolly_code_of(uint32_t byte, brolly_type_t type) {
  int32_t lowest = brolly_lowest_code(type);
  return (int32_t)(byte ^ (uint32_t)-lowest) + lowest;
}

// `first` counts the lines of the matrices before this one.
BROLLY_INLINE int64_t brolly_line_index(const brolly_line_values_t* values, int64_t first,
                                        int32_t line) {
  return first * values->matrix_step + (int64_t)line * values->line_step;
}

// As the instructions see it.
BROLLY_INLINE int32_t brolly_line_zero(const brolly_code_operand_t* x, int64_t first,
                                       int32_t line) {
  const uint8_t* zeros = (const uint8_t*)x->zeros.data;
  uint32_t byte = zeros ? zeros[brolly_line_index(&x->zeros, first, line)] : 0;
  return brolly_code_of(byte, x->type) + x->shift;
}

BROLLY_INLINE float brolly_line_scale(const brolly_code_operand_t* x, int64_t first, int32_t line) {
  const float* scales = (const float*)x->scales.data;
  return scales ? scales[brolly_line_index(&x->scales, first, line)] : 1.0f;
}

// A coding's numbers. A code is its zero point plus a whole number in [lowest, highest].
typedef struct brolly_coder_t {
  float scale;
  float inverse;
  float lowest;
  float highest;
  int32_t zero;
} brolly_coder_t;

BROLLY_INLINE brolly_coder_t brolly_make_coder(const brolly_coding_t* coding, float scale) {
  int32_t zero = coding->zero ? brolly_code_of(*(const uint8_t*)coding->zero, coding->type) : 0;
  float lowest = (float)(brolly_lowest_code(coding->type) - zero);
  brolly_coder_t coder = {scale, 1.0f / scale, lowest, lowest + 255.0f, zero};
  return coder;
}

// Lays b out as signed codes, [matrices, panels, depth / 4, panel_lines, 4], with zeros past its
// ends. A convolution's depth is in the order of brolly_pack_filter_t. The sums of the lines
// follow, by a second kernel. An item of the first is a piece of a line, and of the second
// BROLLY_SUMMED_CODES of one.
typedef struct brolly_pack_codes_t {
  brolly_work_t work;
  const uint8_t* x;
  uint32_t* y;
  uint32_t* sums;
  brolly_filter_t filter;  // a group is a matrix; with `transposed_taps` it lies as [k, lines]
  int32_t panels;
  int32_t panel_lines;
  int32_t depth;
  int32_t run;
  int32_t reserved;
} brolly_pack_codes_t;

// brolly_im2col_copy_t in pieces of codes, with the zero point wherever the image is not.
// The image is dense.
typedef struct brolly_unfold_codes_t {
  brolly_work_t work;
  const uint8_t* x;
  const uint8_t* zero;  // NULL for zero
  uint32_t* y;
  int64_t image_stride;
  brolly_stencil_t stencil;
  brolly_divisor_t pieces;
  brolly_divisor_t groups;
  brolly_divisor_t dims[BROLLY_STENCIL_AXES];
  brolly_divisor_t channels;  // of a group
  brolly_divisor_t last_size;
  int32_t reserved;
} brolly_unfold_codes_t;

// An item is one set of lanes of one pixel.
typedef struct brolly_integer_depthwise_t {
  brolly_work_t work;
  brolly_epilogue_t epilogue;
  brolly_integer_epilogue_t codes;
  const uint8_t* x;
  const uint8_t* filter;  // [taps, filter_stride], signed
  int64_t filter_stride;
  brolly_stencil_t stencil;
} brolly_integer_depthwise_t;

// The epilogue's last step, for values in fp32. An item is one set of lanes.
typedef struct brolly_integer_finish_t {
  brolly_work_t work;
  brolly_epilogue_t epilogue;
  brolly_integer_epilogue_t codes;
  const void* values;
  int64_t count;
} brolly_integer_finish_t;

// On the CPU a block takes up to so many rows and columns, and so much of the depth at a time.
enum { BROLLY_CPU_CODE_ROWS = 96, BROLLY_CPU_CODE_COLUMNS = 256, BROLLY_CPU_CODE_DEPTH = 512 };

typedef struct brolly_cpu_code_scratch_t {
  uint8_t slab[BROLLY_CPU_CODE_ROWS * BROLLY_CPU_CODE_DEPTH];
  uint32_t sums[BROLLY_CPU_CODE_ROWS * BROLLY_CPU_CODE_COLUMNS];
} brolly_cpu_code_scratch_t;

// The scale and the zero point with which uint8 codes span the values of x, and zero.
typedef struct brolly_code_range_t {
  const float* x;
  int64_t count;
  // If set, each block only leaves here the least and the greatest value of its share. They are the
  // x of a second launch, in which every block reads all of x.
  float* extremes;
  float* scale;
  uint8_t* zero;
  // On a GPU, the blocks of that launch go on to quantise so many reals.
  const float* reals;
  uint8_t* codes;
  int64_t code_count;
  int64_t blocks;
} brolly_code_range_t;

// All zeros get a scale of 1, as they do from ONNX Runtime.
BROLLY_INLINE float brolly_range_scale(float low, float high) {
  return high == low ? 1.0f : (high - low) / 255.0f;
}

BROLLY_INLINE uint8_t brolly_range_zero(float low, float scale) {
  float zero = -low / scale;
  return (uint8_t)__builtin_rintf(zero < 255.0f ? zero : 255.0f);
}

// Between fp32 and bytes with one scale, on the CPU.
typedef struct brolly_recode_t {
  float* reals;
  uint8_t* codes;
  brolly_coding_t coding;
  int64_t count;
  int64_t writes_codes;
} brolly_recode_t;

#endif  // BROLLY_KERNELS_INTEGER_ARGS_H_
