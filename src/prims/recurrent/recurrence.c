// The serial part of an LSTM, GRU or RNN; see kernels/recurrent/args.h.
#include "kernels/recurrent/args.h"
#include "src/base/checked.h"
#include "src/prims/core/selector.h"
#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/recurrent/gemm_turns.h"

#define MAX_STEPS_OR_BATCH (1 << 29)
#define QUAD BROLLY_RECURRENT_QUAD
// A tile waits for its states, two barriers and its cells' activations.
#define TILE_CYCLES 1200.0
#define ROW_CYCLES 300.0
#define CLUSTER_BARRIER_CYCLES 800.0
// Threads of the CPU meet after each turn only if each has so many weights to multiply.
#define CPU_TURN_PRODUCTS (1 << 17)

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_cell_t* cell = &call->node->params.cell;
  const brolly_tensor_t* const* inputs = call->inputs;
  const brolly_shape_t* x = &inputs[BROLLY_RECURRENCE_INPUTS]->shape;
  int64_t rows = (int64_t)cell->gates * cell->units;
  if (x->rank != 3 || x->dims[2] != cell->directions * rows) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "X times W has shape %s, but must be [steps, batch, %d]",
                        BROLLY_SHAPE_TEXT(x), (int)(cell->directions * rows));
  }
  if (brolly_max(x->dims[0], x->dims[1]) > MAX_STEPS_OR_BATCH) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "more than %d steps or sequences are not supported",
                        MAX_STEPS_OR_BATCH);
  }
  brolly_shape_t state = {3, {cell->directions, x->dims[1], cell->units}};
  BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_RECURRENCE_WEIGHTS], "R",
                                 (brolly_shape_t){3, {cell->directions, rows, cell->units}}));
  BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_RECURRENCE_EXTRAS], "P",
                                 (brolly_shape_t){2, {cell->directions, 3L * cell->units}}));
  BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_RECURRENCE_LENGTHS], "sequence_lens",
                                 (brolly_shape_t){1, {x->dims[1]}}));
  BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_RECURRENCE_H], "initial_h", state));
  BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_RECURRENCE_C], "initial_c", state));
  call->outputs[0]->shape =
      (brolly_shape_t){4, {x->dims[0], cell->directions, x->dims[1], cell->units}};
  call->outputs[1]->shape = state;
  if (call->outputs[2]) call->outputs[2]->shape = state;
  return NULL;
}

// The data of `x`, which may be NULL, or of a copy whose rows are whole, aligned quads.
static brolly_status_t make_quads(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                  int64_t depth, const void** out_data) {
  *out_data = x ? x->data : NULL;
  if (!x) return NULL;
  size_t size = (size_t)brolly_type_size(x->type);
  if (x->shape.dims[2] == depth && !((uintptr_t)x->data & (QUAD * size - 1))) return NULL;
  brolly_tensor_t copy = *x;
  copy.shape.dims[2] = depth;
  copy.count = brolly_shape_count(&copy.shape);
  BROLLY_TRY(brolly_emitter_scratch(emitter, copy.count, size, &copy.data));
  *out_data = copy.data;
  const void* zero = brolly_emitter_counters(emitter);
  const int64_t before[3] = {0};
  const int64_t after[3] = {0, 0, depth - x->shape.dims[2]};
  return brolly_emit_padding(emitter, x, before, after, BROLLY_PAD_CONSTANT, zero, &copy);
}

// One way of dividing the work.
typedef struct schedule_t {
  brolly_kernel_id_t kernel;
  int64_t unit_blocks;
  int64_t block_rows;
  bool is_persistent;  // one launch takes all turns
} schedule_t;

static int64_t count_tiles(const brolly_recurrence_t* a) {
  return brolly_ceil_div(a->cell.units, a->tile_units);
}

// Spreads the sequences over the processors that the units leave.
static int64_t share_rows(const brolly_recurrence_t* a, int64_t processors, int64_t unit_blocks) {
  return brolly_ceil_div(a->batch, brolly_max(processors / (unit_blocks * a->cell.directions), 1));
}

static schedule_t schedule_for_cpu(const brolly_target_t* target, brolly_recurrence_t* a) {
  a->tile_units = BROLLY_RECURRENT_CPU_UNITS;
  int64_t rows = share_rows(a, target->processors, 1);
  int64_t spare = target->processors / (brolly_ceil_div(a->batch, rows) * a->cell.directions);
  int64_t products = (int64_t)a->cell.gates * a->cell.units * a->cell.units;
  int64_t blocks = brolly_min(brolly_min(spare, count_tiles(a)), products / CPU_TURN_PRODUCTS);
  return (schedule_t){brolly_simd_kernel(target, BROLLY_KERNEL_cpu_recurrence_portable),
                      brolly_max(blocks, 1), rows, blocks <= 1};
}

// The cost of one turn.
static brolly_cost_t price(const brolly_recurrence_t* a, schedule_t schedule) {
  int64_t span = (int64_t)a->slices * BROLLY_RECURRENT_SLICE;
  int64_t chunks = brolly_ceil_div(a->depth, span);
  int64_t pieces = brolly_ceil_div(count_tiles(a), schedule.unit_blocks) * chunks;
  double passes = (double)brolly_ceil_div(schedule.block_rows, a->tile_rows);
  double loads = chunks > 1 ? passes : 1;
  // All turns but the first find one tile's weights in the registers.
  if (schedule.is_persistent && chunks == 1) loads -= (1 - 1.0 / a->end_turn) / (double)pieces;
  double bytes = (double)(span * a->tile_units * a->cell.gates * brolly_type_size(a->type));
  brolly_cost_t cost = {
      .blocks = schedule.unit_blocks * a->cell.directions *
                brolly_ceil_div(a->batch, schedule.block_rows),
      .busy = (double)pieces * (passes * TILE_CYCLES + (double)schedule.block_rows * ROW_CYCLES +
                                loads * bytes / BROLLY_CACHE_RATE)};
  if (!schedule.is_persistent) {
    cost.extra = BROLLY_TURN_LAUNCH_CYCLES * (a->end_turn - 1) / a->end_turn;
  } else if (schedule.unit_blocks > 1) {
    cost.latency = CLUSTER_BARRIER_CYCLES;
  }
  return cost;
}

static brolly_status_t schedule_for_gpu(const brolly_target_t* target, brolly_recurrence_t* a,
                                        schedule_t* out_schedule) {
  a->slices = (int32_t)brolly_min(brolly_ceil_div(a->depth, BROLLY_RECURRENT_SLICE),
                                  BROLLY_RECURRENT_MAX_SLICES);
  a->tile_units = (int32_t)brolly_min(BROLLY_RECURRENT_THREADS / a->slices & -QUAD, a->depth);
  a->tile_rows =
      (int32_t)brolly_min(BROLLY_RECURRENT_THREADS / a->tile_units, BROLLY_RECURRENT_ROWS);
  const schedule_t candidates[] = {
#define ROW(name, chips, blocks) {BROLLY_KERNEL_##name, blocks, .is_persistent = true},
#include "kernels/recurrent/cluster_hopper.inc"
#include "kernels/recurrent/recurrence.inc"
#undef ROW
      {BROLLY_KERNEL_recurrence, count_tiles(a)},
  };
  brolly_selector_t selector = {target};
  for (size_t index = 0; index < BROLLY_COUNT_OF(candidates); ++index) {
    schedule_t schedule = candidates[index];
    // A cluster lies within one group of processors, and the groups' sizes vary.
    bool strands_some = schedule.is_persistent && schedule.unit_blocks > 2;
    int64_t processors = strands_some ? target->processors * 3 / 4 : target->processors;
    schedule.block_rows = share_rows(a, processors, schedule.unit_blocks);
    if (brolly_offer(&selector, schedule.kernel, price(a, schedule))) *out_schedule = schedule;
  }
  if (brolly_offer(&selector, BROLLY_KERNEL_gemm_cells, brolly_price_gemm_turn(target, a))) {
    out_schedule->kernel = BROLLY_KERNEL_gemm_cells;
  }
  return brolly_check_choice(&selector, "a recurrence");
}

static brolly_status_t bind(brolly_emitter_t* emitter, const brolly_call_t* call,
                            brolly_recurrence_t* a) {
  const brolly_tensor_t* const* inputs = call->inputs;
  const brolly_tensor_t* x = inputs[BROLLY_RECURRENCE_INPUTS];
  const brolly_cell_t* cell = &call->node->params.cell;
  *a = (brolly_recurrence_t){.inputs = x->data,
                             .extras = brolly_input_data(call, BROLLY_RECURRENCE_EXTRAS),
                             .lengths = brolly_input_data(call, BROLLY_RECURRENCE_LENGTHS),
                             .y = call->outputs[0]->data,
                             .last_h = call->outputs[1]->data,
                             .last_c = call->outputs[2] ? call->outputs[2]->data : NULL,
                             .fault = call->fault,
                             .cell = *cell,
                             .type = call->outputs[0]->type,
                             .steps = (int32_t)x->shape.dims[0],
                             .batch = (int32_t)x->shape.dims[1],
                             .depth = (int32_t)brolly_ceil_div(cell->units, QUAD) * QUAD,
                             // Without steps there is still the last state to write.
                             .end_turn = (int32_t)brolly_max(x->shape.dims[0], 1)
                                         << (cell->kind == BROLLY_CELL_GRU)};
  const brolly_tensor_t* weights = inputs[BROLLY_RECURRENCE_WEIGHTS];
  BROLLY_TRY(make_quads(emitter, weights, a->depth, &a->weights));
  BROLLY_TRY(make_quads(emitter, inputs[BROLLY_RECURRENCE_H], a->depth, (const void**)&a->first_h));
  BROLLY_TRY(make_quads(emitter, inputs[BROLLY_RECURRENCE_C], a->depth, (const void**)&a->first_c));
  const brolly_value_t* value = call->node->inputs[BROLLY_RECURRENCE_WEIGHTS];
  a->weights_are_constant = value && value->is_constant && a->weights == weights->data;
  float** states[] = {&a->h[0], &a->h[1], &a->c};
  for (size_t index = 0; index < BROLLY_COUNT_OF(states); ++index) {
    BROLLY_TRY(brolly_emitter_scratch(emitter, (int64_t)cell->directions * a->batch * a->depth,
                                      sizeof(float), (void**)states[index]));
  }
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_recurrence_t a;
  BROLLY_TRY(bind(emitter, call, &a));
  schedule_t schedule = {0};
  if (brolly_emits_for_cpu(emitter)) {
    schedule = schedule_for_cpu(emitter->target, &a);
  } else {
    BROLLY_TRY(schedule_for_gpu(emitter->target, &a, &schedule));
  }
  if (schedule.kernel == BROLLY_KERNEL_gemm_cells) return brolly_emit_gemm_turns(emitter, &a);
  a.block_rows = (int32_t)schedule.block_rows;
  a.block_units = (int32_t)brolly_ceil_div(count_tiles(&a), schedule.unit_blocks) * a.tile_units;
  a.tile_rows = (int32_t)brolly_min(a.tile_rows, a.block_rows);
  int32_t row_floats =
      BROLLY_RECURRENT_THREADS * BROLLY_MAX_GATES + a.slices * BROLLY_RECURRENT_SLICE;
  brolly_grid_t grid = {schedule.unit_blocks, a.cell.directions,
                        brolly_ceil_div(a.batch, a.block_rows), BROLLY_RECURRENT_THREADS,
                        a.tile_rows * row_floats * (int32_t)sizeof(float)};
  for (int32_t turns = a.end_turn; a.first_turn < turns; a.first_turn = a.end_turn) {
    a.end_turn = schedule.is_persistent ? turns : a.first_turn + 1;
    BROLLY_TRY(brolly_emit(emitter, schedule.kernel, grid, &a, sizeof(a)));
  }
  return NULL;
}

const brolly_primitive_t brolly_primitive_recurrence = {.infer = infer, .emit = emit};
