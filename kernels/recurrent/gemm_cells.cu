// The cells of one turn of a recurrence whose products a GEMM has taken.
#include "kernels/arch/dialect_gpu.h"
#include "kernels/arch/lanes.h"

#define CELLS 1
#include "kernels/recurrent/cell.h"

DEVICE float next_state(const brolly_gemm_cells_t* a, int64_t row, int unit) {
  const brolly_recurrence_t* r = &a->recurrence;
  if (r->first_turn < 0) return r->first_h[row * r->depth + unit];
  int direction = row >= r->batch;
  brolly_cell_place_t place = {r->first_turn, direction, (int)row - direction * r->batch, unit};
  int length = checked_length(r, stated_length(r, place.row));
  cells_t cells;
  fetch_cells(r, place, length, 1, &cells);
  float lanes[LANES] = {};
  if (a->sums) {
    load_float_lanes(lanes, r->cell.gates, a->sums, r->type,
                     row * r->cell.gates * r->cell.units + unit, r->cell.units);
  }
  float sums[BROLLY_MAX_GATES][CELLS] = {{lanes[0]}, {lanes[1]}, {lanes[2]}, {lanes[3]}};
  update_cells(r, place, length, sums, 1, &cells);
  return cells.h[0];
}

DEVICE void gemm_cell_item(const brolly_gemm_cells_t* a, int64_t item) {
  int64_t row = quotient(item, a->recurrence.depth);
  int unit = (int)(item - row * a->recurrence.depth);
  float h = unit < a->recurrence.cell.units ? next_state(a, row, unit) : 0.0f;
  store_float(a->operand, a->recurrence.type, item, h);
}

#define INSTANCE ITEM_KERNEL
#include "kernels/recurrent/gemm_cells.inc"
