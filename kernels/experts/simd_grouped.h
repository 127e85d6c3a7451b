// The experts' products on the CPU, made of the loops of its other products. Blocks share out the
// panels in x and the groups in y. Each group takes the loop that suits its number of rows.
#ifndef BROLLY_KERNELS_EXPERTS_SIMD_GROUPED_H_
#define BROLLY_KERNELS_EXPERTS_SIMD_GROUPED_H_

#include "kernels/experts/cpu_args.h"
#include "kernels/gemm/simd_gemm.h"
#include "kernels/gemm/simd_gemv.h"

// NaN stays NaN.
INLINE floats_t at_most(floats_t v, float limit) {
  return choose(v > limit, splat(limit), v);
}

INLINE floats_t activate_expert(const brolly_expert_activation_t* a, floats_t v, floats_t up) {
  v = at_most(v, a->gate_limit);
  v = a->function.kind == BROLLY_ACTIVATION_SILU ? v / (1 + exponential(-a->alpha * v))
                                                 : activate(a->function, v);
  v = at_most(v, a->result_limit);
  if (a->squares) v *= v;
  return a->gated ? v * (a->beta - at_most(-at_most(up, a->up_limit), a->up_limit)) : v;
}

// Writes one panel's outputs of some rows, from BROLLY_PANEL_LANES sums for each.
static void finish_group_panel(const brolly_expert_product_t* p, brolly_group_t rows, int64_t panel,
                               const float* sums) {
  int gated = p->activation.gated;
  int64_t outputs = BROLLY_PANEL_LANES >> gated;
  float scale = p->scales ? p->scale * p->scales[rows.expert] : p->scale;
  float biases[2][BROLLY_PANEL_LANES] = {{0}};
  for (int64_t i = 0; i < brolly_min(outputs, (p->rows >> gated) - panel * outputs); ++i) {
    int64_t at = (int64_t)rows.expert * p->bias_pitch + (panel * outputs + i) * p->bias_step;
    if (p->bias) biases[0][i] = brolly_load_float(p->bias, at, p->format.type);
    if (p->up_bias) biases[1][i] = brolly_load_float(p->up_bias, at, p->format.type);
  }
  for (int64_t row = rows.first_row; row < rows.end_row; ++row, sums += BROLLY_PANEL_LANES) {
    float sides[2][BROLLY_PANEL_LANES / 2];
    for (int64_t i = 0; gated && i < BROLLY_PANEL_LANES / 2; ++i) {
      sides[0][i] = sums[2 * i];
      sides[1][i] = sums[2 * i + 1];
    }
    for (int64_t i = 0; i < outputs; i += LANES) {
      floats_t v = load_floats((gated ? sides[0] : sums) + i) * scale + load_floats(biases[0] + i);
      floats_t up = gated ? load_floats(sides[1] + i) * scale + load_floats(biases[1] + i) : v;
      store_up_to(p->y, row * p->y_pitch + panel * outputs + i, LANES, p->format.type,
                  activate_expert(&p->activation, v, up));
    }
  }
}

// `weights` is the expert's first panel.
static void stream_group(const brolly_expert_product_t* p, brolly_group_t group,
                         const uint8_t* weights, brolly_range_t range, float* inputs) {
  brolly_panels_t panels = brolly_panels_of(&p->format);
  int64_t row_floats = brolly_streamed_row_floats(p->format.k);
  int64_t rows = group.end_row - group.first_row;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t start = (group.first_row + row) * p->x_pitch * brolly_type_size(p->format.type);
    brolly_product_t one_row = {.format = p->format, .x = (const char*)p->x + start};
    prepare_input(&one_row, 0, inputs + row * row_floats);
  }
  float* sums = inputs + rows * row_floats;
  for (int64_t panel = range.start; panel < range.end; ++panel) {
    for (int64_t row = 0; row < rows; ++row) {
      stream_panel(&p->format, &panels, weights + panel * panels.bytes, inputs + row * row_floats,
                   sums + row * BROLLY_PANEL_LANES);
    }
    finish_group_panel(p, group, panel, sums);
  }
}

// `range` has up to BROLLY_TILE_PANELS panels.
static void multiply_group_tile(const brolly_expert_product_t* p, brolly_group_t group,
                                const uint8_t* weights, brolly_range_t range,
                                brolly_group_scratch_t* scratch) {
  brolly_panels_t panels = brolly_panels_of(&p->format);
  int64_t rows = group.end_row - group.first_row;
  for (int64_t start = 0; start < p->format.k; start += BROLLY_SLAB_COLUMNS) {
    tile_product_t tile = {.scalars = (const float*)scratch->inputs,
                           .row_stride = BROLLY_SLAB_COLUMNS,
                           .depth_stride = 1,
                           .panel = (const float*)scratch->weights,
                           .depth = brolly_min(BROLLY_SLAB_COLUMNS, p->format.k - start),
                           .accumulates = start > 0};
    for (int64_t row = 0; row < rows; ++row) {
      int64_t at = (group.first_row + row) * p->x_pitch + start;
      for (int64_t i = 0; i < tile.depth; i += LANES) {
        store_floats(scratch->inputs[row] + i,
                     load_up_to(p->x, at + i, tile.depth - i, p->format.type));
      }
    }
    for (int64_t panel = range.start; panel < range.end; ++panel) {
      tile.sums = (float*)scratch->sums[panel - range.start];
      expand_slab(&p->format, &panels, weights + panel * panels.bytes, start, tile.depth,
                  (float*)scratch->weights);
      multiply_tile(tile, rows);
    }
  }
  for (int64_t panel = range.start; panel < range.end; ++panel) {
    finish_group_panel(p, group, panel, (const float*)scratch->sums[panel - range.start]);
  }
}

VECTOR_KERNEL(grouped_gemm) {
  const brolly_grouped_gemm_t* a = arguments;
  const brolly_expert_product_t* p = &a->product;
  if (block->index[1] >= (uint32_t)*a->group_count) return;
  brolly_group_t group = a->groups[block->index[1]];
  int64_t first_panel = (int64_t)group.expert * p->packed_rows / BROLLY_PANEL_LANES;
  const uint8_t* weights =
      (const uint8_t*)p->packed + first_panel * brolly_panels_of(&p->format).bytes;
  brolly_range_t range = brolly_block_range(brolly_ceil_div(p->rows, BROLLY_PANEL_LANES), block, 0);
  if (group.end_row - group.first_row <= a->streamed_rows) {
    stream_group(p, group, weights, range, block->scratch);
    return;
  }
  for (int64_t first = range.start; first < range.end; first += BROLLY_TILE_PANELS) {
    brolly_range_t tile = {first, brolly_min(first + BROLLY_TILE_PANELS, range.end)};
    multiply_group_tile(p, group, weights, tile, block->scratch);
  }
}

#endif  // BROLLY_KERNELS_EXPERTS_SIMD_GROUPED_H_
