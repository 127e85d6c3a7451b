// The cells of a recurrence on the CPU. Its products are in simd_recurrence.h.
#include "kernels/arch/dialect_cpu.h"
#include "kernels/recurrent/args.h"

#define CELLS BROLLY_RECURRENT_CPU_UNITS
#include "kernels/recurrent/cell.h"

void brolly_update_cpu_cells(const brolly_recurrence_t* a, brolly_cell_place_t place, int count,
                             float sums[BROLLY_MAX_GATES][CELLS]) {
  int32_t length = checked_length(a, stated_length(a, place.row));
  cells_t cells;
  fetch_cells(a, place, length, count, &cells);
  update_cells(a, place, length, sums, count, &cells);
}
