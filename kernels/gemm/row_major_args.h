// Weights packed row by row, which serves every GPU, and the GEMV that reads them. The structs have
// no padding, since launches are compared bytewise.
#ifndef BROLLY_KERNELS_GEMM_ROW_MAJOR_ARGS_H_
#define BROLLY_KERNELS_GEMM_ROW_MAJOR_ARGS_H_

#include "kernels/gemm/args.h"

enum {
  // The runs of each packed row, 16 bytes each, that a lane of a GEMV loads at a time.
  BROLLY_GEMV_RUNS = 2,
  // A GEMV addresses the 64 rows of a block in 32 bits.
  BROLLY_GEMV_MAX_ROW_BYTES = 1 << 26,
  // A packed row's length is a multiple of this.
  BROLLY_ROW_ALIGNMENT = 64,
};

// The shared memory in which a GEMV keeps the elements of x that meet one run of a weight. If that
// is quantised, 16 bytes follow them, which also put the lanes' slots on different banks.
#define BROLLY_GEMV_RUN_PIECES(bits) ((bits) == 4 ? 4 : (bits) == 8 ? 2 : 1)
#define BROLLY_GEMV_SLOT_BYTES(bits, element_bytes) \
  (BROLLY_GEMV_RUN_PIECES(bits) * BROLLY_PIECE * (element_bytes) + ((bits) ? 16 : 0))

// Three row-major planes: values, scales, then zero points, the last bit-packed as in ONNX. Rows
// are padded with zeros. Within each 32-bit word of quantised values, column 2j starts at bit j *
// bits and column 2j + 1 at 16 bits above it, so one mask yields an fp16 pair.
typedef struct brolly_row_layout_t {
  int64_t scales_offset;
  int64_t zero_points_offset;
  int32_t rows;
  int32_t columns;
  int32_t row_bytes;
  int32_t row_blocks;            // even, since kernels load two scales at a time
  int32_t row_zero_point_bytes;  // 0 without zero points
  int16_t block_shift;
  int16_t bits;  // as in brolly_weight_format_t
} brolly_row_layout_t;

// In the structs below, `blocks` is the size of a grid whose blocks loop over their work.

typedef struct brolly_row_pack_t {
  brolly_pack_t pack;
  brolly_row_layout_t layout;
  int64_t blocks;
} brolly_row_pack_t;

typedef struct brolly_row_lookup_t {
  brolly_lookup_t lookup;
  brolly_row_layout_t layout;
  int64_t blocks;
} brolly_row_lookup_t;

// Block y covers split_columns columns.
typedef struct brolly_row_gemv_t {
  brolly_product_t product;
  brolly_row_layout_t layout;
  float* partials;        // NULL for one split; see brolly_partial_pitch
  int32_t split_columns;  // a multiple of BROLLY_ROW_ALIGNMENT
  int32_t x_tiles;        // groups of x's rows; the fastest part of block x
  int32_t blocks;         // that share the weight's rows
  int32_t team;           // the lanes that share a pair of packed rows
} brolly_row_gemv_t;

#endif  // BROLLY_KERNELS_GEMM_ROW_MAJOR_ARGS_H_
