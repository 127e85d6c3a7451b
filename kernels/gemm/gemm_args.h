// The one problem that every GEMM kernel solves: for each batch, the epilogue of the sums
// c[i][j] = a[i] . b[j], where a has m lines and b has n, each of k elements. A kernel is made of
//   loaders     which bring tiles of a and b (loaders.h, operands_nvidia.h)
//   a main loop staged through registers, multistage with cp.async, or wgmma
//   an Mma      the instructions that multiply the tiles (mma.h)
//   a scheduler which finds a block's tile and joins the parts of a split (scheduler.h)
//   the epilogue (epilogue.h)
// The structs have no padding, since launches are compared bytewise.
#ifndef BROLLY_KERNELS_GEMM_GEMM_ARGS_H_
#define BROLLY_KERNELS_GEMM_GEMM_ARGS_H_

#include "kernels/divisor.h"
#include "kernels/gemm/fragment_args.h"
#include "kernels/gemm/row_major_args.h"
#include "kernels/image/im2col_args.h"

// Of m, n, k, a stride and the number of batches, so that kernels can count in 32 bits.
#define BROLLY_MAX_GEMM_EXTENT (1 << 30)
#define BROLLY_GEMM_BATCH_AXES 4
// The overlapped loop transposes only b, and has no registers for that in a wider tile.
#define BROLLY_MOST_TRANSPOSED_LINES 128

// What the operands are. Unless it says otherwise, each is a strided matrix.
typedef enum brolly_loader_t {
  BROLLY_LOADER_STRIDED,
  BROLLY_LOADER_IM2COL,     // a is an image, and a batch is a group of its channels
  BROLLY_LOADER_QUANTISED,  // b is a quantised weight, packed row by row
  BROLLY_LOADER_FP4,        // likewise, with codes that are E2M1 floats
  BROLLY_LOADER_PACKED,     // b is a weight packed as fragments, like the next three
  BROLLY_LOADER_PACKED_Q4,
  BROLLY_LOADER_PACKED_Q8,
  BROLLY_LOADER_PACKED_FP4,
} brolly_loader_t;

// Strides are in elements. A GEMM kernel moves whole pieces, so it needs each to be aligned to 16
// bytes, and the last of a line to be filled up with zeros. The GEMV takes any matrix.
typedef struct brolly_matrix_t {
  const void* data;
  int32_t stride;  // from a line to the next or, if transposed, from an element to the next
  int16_t is_transposed;
  int16_t is_weight;  // a constant whose lines are padded to whole pieces
} brolly_matrix_t;

// Axes, innermost first.
typedef struct brolly_batches_t {
  int32_t count;
  int32_t rank;
  brolly_divisor_t dims[BROLLY_GEMM_BATCH_AXES];
  int64_t strides[2][BROLLY_GEMM_BATCH_AXES];  // of a, then b
} brolly_batches_t;

BROLLY_INLINE int64_t brolly_batch_offset(const brolly_batches_t* batches, int operand,
                                          int32_t batch) {
  int64_t offset = 0;
  for (int axis = 0; axis < BROLLY_GEMM_BATCH_AXES && axis < batches->rank; ++axis) {
    offset += brolly_take_digit(&batch, batches->dims[axis]) * batches->strides[operand][axis];
  }
  return offset;
}

// A job is one tile of one batch, over one split of k. Jobs that run together form a band of rows
// of tiles, so that its part of a stays in the L2 cache while b passes.
typedef struct brolly_schedule_t {
  float* partials;     // NULL for one split
  uint32_t* counters;  // one a tile; NULL if another kernel adds up the splits
  int32_t splits;
  int32_t split_depth;  // a multiple of the tile's
  int32_t jobs;
  int32_t blocks;  // of a persistent kernel, like the stages
  int32_t stages;
  int32_t last_band;
  brolly_divisor_t tiles;        // of all batches
  brolly_divisor_t batch_tiles;  // of one batch; for im2col, of one row of one group
  brolly_divisor_t band_tiles;
  brolly_divisor_t band_rows[2];  // of any other band, and of the last
  int32_t team;                   // see the GEMV and the reduction
} brolly_schedule_t;

typedef struct brolly_gemm_t {
  brolly_schedule_t schedule;
  brolly_matrix_t a;
  brolly_matrix_t b;
  int32_t m;
  int32_t n;
  int32_t k;
  brolly_loader_t loader;
  brolly_epilogue_t epilogue;  // its type is the operands' too
  brolly_batches_t batches;
  // What the loader needs. Zero the whole before setting a member.
  union {
    brolly_im2col_t image;
    brolly_row_layout_t rows;
    brolly_unit_layout_t units;
  };
} brolly_gemm_t;

// Sums that another kernel adds up lie as [splits, batches, m, this many floats].
BROLLY_INLINE int32_t brolly_partial_pitch(int32_t n) {
  return (n + BROLLY_PIECE - 1) & -BROLLY_PIECE;
}

// The GEMV of a strided matrix with a few vectors, which are the lines of the other operand. An
// item is some of the vectors and, of the matrix, a line or, if it is transposed, a piece of lines.
// A team of threads shares an item's split of k.
typedef struct brolly_strided_gemv_t {
  brolly_gemm_t gemm;
  brolly_divisor_t matrix_items;
  brolly_divisor_t vector_items;
  int32_t items;  // of all batches
  int32_t matrix_is_a;
} brolly_strided_gemv_t;

// Copies [batches, rows, columns] into dense rows of whole pieces.
typedef struct brolly_repack_t {
  const void* source;
  void* target;
  brolly_batches_t batches;  // with the strides of its first operand
  brolly_divisor_t rows;
  brolly_divisor_t row_pieces;
  int32_t columns;
  int32_t row_stride;
  int32_t column_stride;
  int32_t pieces;
} brolly_repack_t;

// Writes the RMS norm of a product's x, for kernels that have no such prologue.
typedef struct brolly_gemm_norm_t {
  brolly_product_t product;
  void* normalised;
} brolly_gemm_norm_t;

#endif  // BROLLY_KERNELS_GEMM_GEMM_ARGS_H_
