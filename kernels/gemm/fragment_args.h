// Weights packed as fragments for NVIDIA's tensor cores, and the GEMV that reads them.
//
// A packed weight is a run of units for each tile. A tile is 16 rows of the weight, and a unit is
// 128 of their columns:
//   values   in the order of multiply_tiles' A operand; lanes alternate every 16 bytes
//   scales   [8][groups] pairs of fp16 or bf16, for the tile's rows g and g + 8
//   zeros    [8][groups] pairs of 4 or 8 bits, if the weight has zero points
// The same bytes serve mma.sync in decode and wgmma in prefill.
#ifndef BROLLY_KERNELS_GEMM_FRAGMENT_ARGS_H_
#define BROLLY_KERNELS_GEMM_FRAGMENT_ARGS_H_

#include "kernels/gemm/args.h"

enum {
  BROLLY_UNIT_COLUMNS = 128,
  BROLLY_UNIT_PACK_THREADS = 256,
  // The rows of a weight that a pair of tiles holds, which is what a wave of a GEMM takes.
  BROLLY_BAND_ROWS = 32,
  // Two blocks fill a multiprocessor for one token; for more, one block shares their activations.
  BROLLY_SINGLE_WAVES = 8,
  BROLLY_BATCH_WAVES = 16,
  BROLLY_GEMV_MAX_TOKENS = 8,
  // Of shared memory, for its three arrays of floats.
  BROLLY_SANDWICH_ROWS = 6,
};

// The weight's row that a tile holds as its row g + 8 * lower. With this order a lane of a GEMM
// ends up with the sums of four adjacent rows, and each gate lies beside its up.
BROLLY_INLINE int32_t brolly_fragment_row(int32_t tile, int32_t g, int32_t lower) {
  return (tile >> 1) * BROLLY_BAND_ROWS + 4 * g + 2 * (tile & 1) + lower;
}

// The reverse.
typedef struct brolly_fragment_place_t {
  int32_t tile;
  int32_t g;
  int32_t lower;
} brolly_fragment_place_t;

BROLLY_INLINE brolly_fragment_place_t brolly_fragment_place(int32_t row) {
  brolly_fragment_place_t place = {(row >> 5 << 1) + (row >> 1 & 1), row >> 2 & 7, row & 1};
  return place;
}

typedef struct brolly_unit_layout_t {
  int32_t tiles;  // even
  int32_t units;  // of one tile
  int32_t unit_bytes;
  int16_t group_shift;  // a unit has 4 >> group_shift groups of columns that share a scale
  int16_t has_zero_points;
} brolly_unit_layout_t;

typedef struct brolly_unit_pack_t {
  brolly_pack_t pack;
  brolly_unit_layout_t layout;
} brolly_unit_pack_t;

typedef struct brolly_unit_lookup_t {
  brolly_lookup_t lookup;
  brolly_unit_layout_t layout;
} brolly_unit_lookup_t;

typedef enum brolly_gemv_kind_t {
  BROLLY_GEMV_SINGLE,    // one token, and no split
  BROLLY_GEMV_SANDWICH,  // likewise, after a brolly_sandwich_t
  BROLLY_GEMV_BATCH,
} brolly_gemv_kind_t;

// x is aligned to 16 bytes. If the columns are split among blocks, the product has no norm.
typedef struct brolly_fragment_gemv_t {
  brolly_product_t product;
  brolly_unit_layout_t layout;
  float* partials;  // NULL for one split; see brolly_partial_pitch
  int32_t tiles_per_block;
  int32_t longer_blocks;  // the first blocks, which take one tile more
  int32_t units_per_split;
  int16_t rows;                // of shared memory
  int16_t holds_back;          // half of each wave's first loads start only after those of x
  brolly_sandwich_t sandwich;  // zeros for none
} brolly_fragment_gemv_t;

// The bytes from one token's activations to the next in shared memory; the 16 spread the banks.
BROLLY_INLINE int32_t brolly_gemv_pitch(int32_t units) {
  return units * BROLLY_UNIT_COLUMNS * 2 + 16;
}

#endif  // BROLLY_KERNELS_GEMM_FRAGMENT_ARGS_H_
