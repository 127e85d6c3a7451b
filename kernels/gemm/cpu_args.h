// What the CPU's products and attention share with the code that launches them: the packed layout
// of a weight, tile sizes, and the kernels' arguments.
#ifndef BROLLY_KERNELS_GEMM_CPU_ARGS_H_
#define BROLLY_KERNELS_GEMM_CPU_ARGS_H_

#include "kernels/arch/cpu.h"
#include "kernels/extent.h"
#include "kernels/gemm/args.h"

// A packed weight is a run of panels, the same for every instruction set. A panel has one lane for
// each of 32 rows, or for 16 rows of the gate and then the same 16 of `up`, so that a vector holds
// different outputs and no sum is ever taken across one.
//
// An unquantised panel is [k][lanes] values. A quantised one is a run of blocks, each with [lanes]
// scales, [lanes] bytes of zero points if there are any, and then units of eight columns. A unit
// is [bits / 4][lanes] words of 32 bits: the low nibbles of 8-bit values come first, the high ones
// second. Byte j of a word holds column j in its low half and column 4 + j in its high half.
enum {
  BROLLY_PANEL_LANES = 32,
  BROLLY_CPU_UNIT_COLUMNS = 8,
  BROLLY_NIBBLE_PLANE_BYTES = BROLLY_PANEL_LANES * 4,
};

typedef struct brolly_panels_t {
  int64_t count;
  int64_t rows;   // of the weight, in each
  int64_t bytes;  // of each
  int64_t blocks;
  int64_t block_bytes;
  int64_t zeros_offset;  // in a block
  int64_t units_offset;
  int64_t unit_bytes;
} brolly_panels_t;

static inline brolly_panels_t brolly_panels_of(const brolly_weight_format_t* format) {
  int64_t line_bytes = (int64_t)BROLLY_PANEL_LANES * brolly_type_size(format->type);
  brolly_panels_t panels = {.rows = BROLLY_PANEL_LANES / (format->gated ? 2 : 1)};
  panels.count = brolly_ceil_div(format->n, panels.rows);
  panels.bytes = format->k * line_bytes;
  if (!format->bits) return panels;
  panels.blocks = brolly_ceil_div(format->k, format->block);
  panels.zeros_offset = line_bytes;
  panels.units_offset = line_bytes + (format->has_zero_points ? BROLLY_PANEL_LANES : 0);
  panels.unit_bytes = (int64_t)BROLLY_NIBBLE_PLANE_BYTES * (format->bits / 4);
  panels.block_bytes =
      panels.units_offset + format->block / BROLLY_CPU_UNIT_COLUMNS * panels.unit_bytes;
  panels.bytes = panels.blocks * panels.block_bytes;
  return panels;
}

static inline int brolly_nibble_shift(int column_in_unit) {
  return column_in_unit % 4 * 8 + column_in_unit / 4 * 4;
}

// A product of few rows streams the weight once. Each block first brings the rows into its scratch
// memory: the values of a row, padded to whole groups, and then two floats for each group.
enum { BROLLY_GROUP_COLUMNS = 32, BROLLY_SMALL_GROUP_COLUMNS = 16 };

static inline int64_t brolly_streamed_columns(int64_t k) {
  return brolly_ceil_div(k, BROLLY_GROUP_COLUMNS) * BROLLY_GROUP_COLUMNS;
}

// Keeps every row aligned to 64 bytes.
static inline int64_t brolly_streamed_row_floats(int64_t k) {
  int64_t columns = brolly_streamed_columns(k);
  return columns + brolly_streamed_columns(columns / BROLLY_SMALL_GROUP_COLUMNS * 2);
}

// A product of many rows first stages them as floats, [slabs][m][BROLLY_SLAB_COLUMNS]. A block
// then sums up to BROLLY_TILE_ROWS rows by BROLLY_TILE_PANELS panels, a slab at a time.
enum { BROLLY_SLAB_COLUMNS = 128, BROLLY_TILE_ROWS = 384, BROLLY_TILE_PANELS = 4 };

typedef struct brolly_staged_product_t {
  brolly_product_t product;
  float* staged;
} brolly_staged_product_t;

typedef struct brolly_tile_scratch_t {
  float weights[BROLLY_SLAB_COLUMNS][BROLLY_PANEL_LANES];
  float sums[BROLLY_TILE_PANELS][BROLLY_TILE_ROWS][BROLLY_PANEL_LANES];
} brolly_tile_scratch_t;

#endif  // BROLLY_KERNELS_GEMM_CPU_ARGS_H_
