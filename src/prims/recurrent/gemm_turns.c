#include "src/prims/recurrent/gemm_turns.h"

#include "src/base/checked.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

// Multiply-adds a cycle of a processor in so short a GEMM, whose tiles have so many rows.
#define HALF_RATE 1500.0
#define SINGLE_RATE 300.0
#define TILE_ROWS 32

brolly_cost_t brolly_price_gemm_turn(const brolly_target_t* target, const brolly_recurrence_t* a) {
  double columns = (double)a->cell.directions * a->cell.gates * a->cell.units;
  double weights = columns * a->depth;
  double products = weights * (double)(brolly_ceil_div(a->batch, TILE_ROWS) * TILE_ROWS);
  double size = brolly_type_size(a->type);
  double bytes = weights * size + columns * a->batch * (2 * size + sizeof(float));
  double cycles =
      products / (a->type == BROLLY_TYPE_F32 ? SINGLE_RATE : HALF_RATE) + bytes / BROLLY_CACHE_RATE;
  return (brolly_cost_t){.blocks = target->processors,
                         .busy = cycles / target->processors,
                         .extra = 2 * BROLLY_TURN_LAUNCH_CYCLES};
}

static brolly_tensor_t matrices(const brolly_recurrence_t* a, int64_t rows, int64_t columns) {
  return (brolly_tensor_t){.count = a->cell.directions * rows * columns,
                           .type = a->type,
                           .shape = {3, {a->cell.directions, rows, columns}}};
}

brolly_status_t brolly_emit_gemm_turns(brolly_emitter_t* emitter, const brolly_recurrence_t* a) {
  int64_t columns = (int64_t)a->cell.gates * a->cell.units;
  brolly_tensor_t states = matrices(a, a->batch, a->depth);
  brolly_tensor_t sums = matrices(a, a->batch, columns);
  brolly_tensor_t weights = matrices(a, a->depth, columns);
  weights.data = (void*)a->weights;
  weights.layout =
      brolly_layout_from_strides(&weights.shape, (int64_t[]){columns * a->depth, 1, a->depth});
  size_t size = (size_t)brolly_type_size(a->type);
  BROLLY_TRY(brolly_emitter_scratch(emitter, states.count, size, &states.data));
  BROLLY_TRY(brolly_emitter_scratch(emitter, sums.count, size, &sums.data));
  static const brolly_node_t matmul = {.op = BROLLY_OP_MATMUL};
  brolly_call_t product = {&matmul, {&sums}, {&states, &weights}};
  size_t scratch_before = emitter->scratch_bytes;

  int32_t first = a->first_h ? -1 : 0;
  for (int32_t turn = first; turn < a->end_turn; ++turn) {
    brolly_gemm_cells_t cells = {.recurrence = *a, .operand = states.data};
    cells.recurrence.first_turn = turn;
    if (turn > first) {
      // Every turn's GEMM takes the same scratch memory.
      emitter->scratch_bytes = scratch_before;
      BROLLY_TRY(brolly_primitive(matmul.op)->emit(emitter, &product));
      cells.sums = sums.data;
    }
    brolly_item_kernel_t kernel = {.gpu = BROLLY_KERNEL_gemm_cells, .items = states.count};
    BROLLY_TRY(brolly_emit_items(emitter, kernel, &cells, sizeof(cells)));
  }
  return NULL;
}
