// Products of many rows, in fp32. A slab of one panel is expanded to floats, and stays in the
// first-level cache while the rows pass by.
#ifndef BROLLY_KERNELS_GEMM_SIMD_GEMM_H_
#define BROLLY_KERNELS_GEMM_SIMD_GEMM_H_

#include "kernels/gemm/cpu_args.h"
#include "kernels/gemm/simd_epilogue.h"
#include "kernels/gemm/simd_tile.h"

// Blocks share out the rows.
VECTOR_KERNEL(gemm_stage) {
  const brolly_staged_product_t* staged = arguments;
  const brolly_product_t* p = &staged->product;
  brolly_range_t rows = brolly_block_range(p->m, block, 0);
  for (int64_t row = rows.start; row < rows.end; ++row) {
    float scale = input_scale(p, row);
    for (int64_t column = 0; column < p->format.k; column += LANES) {
      int64_t line = column / BROLLY_SLAB_COLUMNS * p->m + row;
      store_floats(staged->staged + line * BROLLY_SLAB_COLUMNS + column % BROLLY_SLAB_COLUMNS,
                   load_input(p, row, column, scale));
    }
  }
}

INLINE void expand_unit(const brolly_weight_format_t* format, const brolly_panels_t* panels,
                        const uint8_t* block, const uint8_t* unit, int bits, float* out_weights) {
  for (int64_t lane = 0; lane < BROLLY_PANEL_LANES; lane += LANES) {
    floats_t scales = load(block, lane, format->type);
    ints_t zeros = load_zero_points(format, panels, block, lane);
    const uint32_t* words = (const uint32_t*)unit + lane;
    words_t low = load_words(words);
    words_t high = bits == 8 ? load_words(words + BROLLY_PANEL_LANES) : (words_t){0};
    UNROLL for (int column = 0; column < BROLLY_CPU_UNIT_COLUMNS; ++column) {
      int shift = brolly_nibble_shift(column);
      ints_t values = (ints_t)((low >> shift & 15) | (high >> shift & 15) << 4);
      store_floats(out_weights + (int64_t)column * BROLLY_PANEL_LANES + lane,
                   to_floats(values - zeros) * scales);
    }
  }
}

static void expand_slab(const brolly_weight_format_t* format, const brolly_panels_t* panels,
                        const uint8_t* panel, int64_t start, int64_t columns, float* out_weights) {
  if (!format->bits) {
    for (int64_t i = 0; i < columns * BROLLY_PANEL_LANES; i += LANES) {
      store_floats(out_weights + i, load(panel, start * BROLLY_PANEL_LANES + i, format->type));
    }
    return;
  }
  int block_shift = __builtin_ctz((unsigned)format->block);
  for (int64_t column = start; column < start + columns; column += BROLLY_CPU_UNIT_COLUMNS) {
    const uint8_t* block = panel + (column >> block_shift) * panels->block_bytes;
    int64_t index = (column & (format->block - 1)) / BROLLY_CPU_UNIT_COLUMNS;
    const uint8_t* unit = block + panels->units_offset + index * panels->unit_bytes;
    float* weights = out_weights + (column - start) * BROLLY_PANEL_LANES;
    if (format->bits == 4) {
      expand_unit(format, panels, block, unit, 4, weights);
    } else {
      expand_unit(format, panels, block, unit, 8, weights);
    }
  }
}

// Blocks share out the panels in x and the rows in y.
VECTOR_KERNEL(gemm) {
  const brolly_staged_product_t* staged = arguments;
  const brolly_product_t* p = &staged->product;
  brolly_tile_scratch_t* scratch = block->scratch;
  brolly_panels_t panels = brolly_panels_of(&p->format);
  brolly_range_t range = brolly_block_range(panels.count, block, 0);
  brolly_range_t rows = brolly_block_range(p->m, block, 1);
  for (int64_t start = 0; start < p->format.k; start += BROLLY_SLAB_COLUMNS) {
    for (int64_t panel = range.start; panel < range.end; ++panel) {
      tile_product_t tile = {
          .scalars = staged->staged + start * p->m + rows.start * BROLLY_SLAB_COLUMNS,
          .row_stride = BROLLY_SLAB_COLUMNS,
          .depth_stride = 1,
          .panel = (const float*)scratch->weights,
          .sums = (float*)scratch->sums[panel - range.start],
          .depth = brolly_min(BROLLY_SLAB_COLUMNS, p->format.k - start),
          .accumulates = start > 0,
      };
      expand_slab(&p->format, &panels, (const uint8_t*)p->packed + panel * panels.bytes, start,
                  tile.depth, (float*)scratch->weights);
      multiply_tile(tile, rows.end - rows.start);
    }
  }
  for (int64_t row = rows.start; row < rows.end; ++row) {
    for (int64_t panel = range.start; panel < range.end; ++panel) {
      finish_panel(p, &panels, row, panel, scratch->sums[panel - range.start][row - rows.start]);
    }
  }
}

#endif  // BROLLY_KERNELS_GEMM_SIMD_GEMM_H_
