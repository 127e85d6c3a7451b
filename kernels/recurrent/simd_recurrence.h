// A recurrence on the CPU. Four rows of weights stay in the first-level cache while several
// sequences pass through them.
#ifndef BROLLY_KERNELS_RECURRENT_SIMD_RECURRENCE_H_
#define BROLLY_KERNELS_RECURRENT_SIMD_RECURRENCE_H_

#include "kernels/arch/cpu.h"
#include "kernels/arch/simd.h"
#include "kernels/recurrent/args.h"

typedef float gate_sums_t[BROLLY_MAX_GATES][BROLLY_RECURRENT_CPU_UNITS];

// `rows` holds the index of each row's first weight.
INLINE void multiply_four_units(const brolly_recurrence_t* a, const int64_t* rows, const float* h,
                                brolly_type_t type, float* out_sums) {
  floats_t sums[4] = {{0}};
  int64_t units = a->cell.units;
  int64_t k = 0;
  for (; k + LANES <= units; k += LANES) {
    floats_t state = load_floats(h + k);
    UNROLL for (int i = 0; i < 4; ++i) {
      sums[i] = multiply_add(load(a->weights, rows[i] + k, type), state, sums[i]);
    }
  }
  sum_lanes_of_four(sums, out_sums);
  for (; k < units; ++k) {
    UNROLL for (int i = 0; i < 4; ++i) {
      out_sums[i] += brolly_load_float(a->weights, rows[i] + k, type) * h[k];
    }
  }
}

INLINE void multiply_states(const brolly_recurrence_t* a, brolly_cell_place_t place, int rows,
                            int units, brolly_type_t type, gate_sums_t* out_sums) {
  const float* h = brolly_hidden_state(a, place.turn);
  if (!h) {
    memset(out_sums, 0, (size_t)rows * sizeof(*out_sums));
    return;
  }
  h += brolly_state_row(a, place.direction, place.row) * a->depth;
  for (int gate = 0; gate < a->cell.gates; ++gate) {
    // Of a GRU's two turns, only the second needs the last gate, and it needs no other.
    if (a->cell.kind == BROLLY_CELL_GRU && (gate == 2) != place.turn % 2) continue;
    int64_t first = brolly_weight_row(a, place.direction, gate, place.unit);
    for (int unit = 0; unit < units; unit += 4) {
      int64_t starts[4];
      for (int i = 0; i < 4; ++i) starts[i] = (first + brolly_min(unit + i, units - 1)) * a->depth;
      for (int64_t row = 0; row < rows; ++row) {
        multiply_four_units(a, starts, h + row * a->depth, type, &out_sums[row][gate][unit]);
      }
    }
  }
}

static void advance_tile(const brolly_recurrence_t* a, brolly_cell_place_t place, int rows) {
  gate_sums_t sums[BROLLY_RECURRENT_ROWS];
  int units = (int)brolly_min(a->tile_units, a->cell.units - place.unit);
  if (a->type == BROLLY_TYPE_F32) multiply_states(a, place, rows, units, BROLLY_TYPE_F32, sums);
  if (a->type == BROLLY_TYPE_F16) multiply_states(a, place, rows, units, BROLLY_TYPE_F16, sums);
  if (a->type == BROLLY_TYPE_BF16) multiply_states(a, place, rows, units, BROLLY_TYPE_BF16, sums);
  for (int row = 0; row < rows; ++row, ++place.row) {
    brolly_update_cpu_cells(a, place, units, sums[row]);
  }
}

VECTOR_KERNEL(recurrence) {
  const brolly_recurrence_t* a = arguments;
  int32_t first_unit = (int32_t)block->index[0] * a->block_units;
  int32_t first_row = (int32_t)block->index[2] * a->block_rows;
  int64_t end_unit = brolly_min(first_unit + a->block_units, a->cell.units);
  int64_t end_row = brolly_min(first_row + a->block_rows, a->batch);
  brolly_cell_place_t place = {.direction = (int32_t)block->index[1]};
  for (place.turn = a->first_turn; place.turn < a->end_turn; ++place.turn) {
    for (place.unit = first_unit; place.unit < end_unit; place.unit += a->tile_units) {
      for (place.row = first_row; place.row < end_row; place.row += BROLLY_RECURRENT_ROWS) {
        advance_tile(a, place, (int)brolly_min(BROLLY_RECURRENT_ROWS, end_row - place.row));
      }
    }
  }
}

#endif  // BROLLY_KERNELS_RECURRENT_SIMD_RECURRENCE_H_
