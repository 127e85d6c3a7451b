// Scatters with an index for each element, or a tuple of indices for each slice.
#include "kernels/reduce/scatter_args.h"
#include "src/prims/core/simple.h"
#include "src/prims/reduce/lines.h"
#include "src/prims/reduce/sort.h"

// A thread joins its own updates that meet, so it takes several once the device is full.
#define THREADS_A_PROCESSOR 768
#define MAX_ITEMS_A_THREAD 8
// Of a processor, for an element that is in a run of its neighbours, and for one that is alone.
#define CYCLES_IN_A_RUN 1.5
#define CYCLES_ALONE 3.0

enum { TABLE, INDICES, UPDATES };

static brolly_status_t misfit(const brolly_call_t* call) {
  return brolly_error(BROLLY_INVALID_ARGUMENT, "indices of shape %s do not fit data of shape %s",
                      BROLLY_SHAPE_TEXT(&call->inputs[INDICES]->shape),
                      BROLLY_SHAPE_TEXT(&call->inputs[TABLE]->shape));
}

// Checks the indices, and gives the shape that the updates must have.
static brolly_status_t shape_updates(const brolly_call_t* call, brolly_shape_t* out_shape) {
  const brolly_shape_t* table = &call->inputs[TABLE]->shape;
  *out_shape = call->inputs[INDICES]->shape;
  if (!call->node->params.indexed.by_tuples) {
    int indexed_axis;
    BROLLY_TRY(brolly_resolve_axis(call->node->params.indexed.axis, table->rank, &indexed_axis));
    if (out_shape->rank != table->rank) return misfit(call);
    for (int axis = 0; axis < table->rank; ++axis) {
      if (axis != indexed_axis && out_shape->dims[axis] > table->dims[axis]) return misfit(call);
    }
    return NULL;
  }
  int64_t depth = brolly_shape_last(out_shape);
  if (out_shape->rank == 0 || depth > table->rank) return misfit(call);
  int64_t rank = --out_shape->rank + table->rank - depth;
  if (rank > BROLLY_MAX_RANK) return brolly_rank_error(rank);
  while (depth < table->rank) out_shape->dims[out_shape->rank++] = table->dims[depth++];
  return NULL;
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_shape_t updates;
  BROLLY_TRY(shape_updates(call, &updates));
  if (call->inputs[TABLE]->count == 0 && brolly_shape_count(&updates) != 0) return misfit(call);
  const brolly_tensor_t* indices = call->inputs[INDICES];
  int tuple_axes = call->node->params.indexed.by_tuples;
  if (brolly_shape_span(&indices->shape, 0, indices->shape.rank - tuple_axes) > INT32_MAX) {
    return brolly_error(
        BROLLY_OUT_OF_RANGE,
        "indices of shape %s are above brolly's limit of %d places; scatter in parts",
        BROLLY_SHAPE_TEXT(&indices->shape), INT32_MAX);
  }
  call->outputs[0]->shape = call->inputs[TABLE]->shape;
  return brolly_expect_shape(call->inputs[UPDATES], "updates", updates);
}

typedef struct problem_t {
  brolly_scatter_t scatter;
  brolly_targets_t targets;
  const brolly_tensor_t* table;
  const brolly_tensor_t* y;
  int64_t slices;  // of the table
  // The updates are [outer, meeting, inner], and only those along the middle axis can meet.
  int64_t outer;
  int64_t meeting;
  int64_t inner;
} problem_t;

static int64_t count_updates(const problem_t* problem) {
  return problem->outer * problem->meeting * problem->inner;
}

static void describe_elements(const brolly_call_t* call, problem_t* problem) {
  const brolly_shape_t* table = &problem->table->shape;
  const brolly_shape_t* updates = &call->inputs[UPDATES]->shape;
  brolly_targets_t* targets = &problem->targets;
  int indexed_axis = brolly_wrap_axis(call->node->params.indexed.axis, table->rank);
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(table, strides);
  targets->depth = 1;
  targets->axis_lengths[0] = table->dims[indexed_axis];
  targets->axis_strides[0] = strides[indexed_axis];
  strides[indexed_axis] = 0;
  int64_t* merged = targets->strides;
  for (int axis = table->rank - 1; axis >= 0; --axis) {
    brolly_extend(&targets->extent, updates->dims[axis], 1, &merged, &strides[axis]);
  }
  problem->slices = problem->table->count;
  problem->outer = brolly_shape_span(updates, 0, indexed_axis);
  problem->meeting = updates->dims[indexed_axis];
  problem->inner = brolly_shape_span(updates, indexed_axis + 1, updates->rank);
}

static void describe_tuples(const brolly_call_t* call, problem_t* problem) {
  const brolly_shape_t* table = &problem->table->shape;
  const brolly_shape_t* indices = &call->inputs[INDICES]->shape;
  brolly_targets_t* targets = &problem->targets;
  targets->depth = (int32_t)brolly_shape_last(indices);
  for (int axis = 0; axis < targets->depth; ++axis) {
    targets->axis_lengths[axis] = table->dims[axis];
    targets->axis_strides[axis] = brolly_shape_span(table, axis + 1, targets->depth);
  }
  problem->slices = brolly_shape_span(table, 0, targets->depth);
  problem->outer = problem->inner = 1;
  problem->meeting = brolly_shape_span(indices, 0, indices->rank - 1);
}

static problem_t describe(const brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_indexed_params_t* params = &call->node->params.indexed;
  const brolly_tensor_t* updates = call->inputs[UPDATES];
  problem_t problem = {.scatter = {.updates = brolly_operand(updates),
                                   .y = call->outputs[0]->data,
                                   .order = brolly_key_order(
                                       updates->type, params->reduction == BROLLY_REDUCTION_MIN),
                                   .reduction = params->reduction,
                                   .reduces = params->combines},
                       .targets = {.indices = call->inputs[INDICES]->data,
                                   .fault = call->fault,
                                   .index_type = call->inputs[INDICES]->type},
                       .table = call->inputs[TABLE],
                       .y = call->outputs[0]};
  (params->by_tuples ? describe_tuples : describe_elements)(call, &problem);
  int64_t slice_bytes = brolly_tensor_bytes(problem.y) / problem.slices;
  if (!params->combines) {
    uintptr_t addresses =
        (uintptr_t)problem.table->data | (uintptr_t)updates->data | (uintptr_t)problem.y->data;
    problem.scatter.updates.bytes = (int32_t)brolly_unit_bytes(emitter, addresses, slice_bytes);
  }
  problem.scatter.run = brolly_reciprocal(slice_bytes / problem.scatter.updates.bytes);
  return problem;
}

static bool rounds(const brolly_scatter_t* scatter) {
  return scatter->reduces && scatter->order.infinity &&
         (scatter->reduction == BROLLY_REDUCTION_SUM ||
          scatter->reduction == BROLLY_REDUCTION_PRODUCT);
}

static bool adds_floats(const brolly_scatter_t* scatter) {
  return rounds(scatter) && scatter->reduction == BROLLY_REDUCTION_SUM;
}

static brolly_status_t emit_for_cpu(brolly_emitter_t* emitter, const problem_t* problem) {
  int64_t stride = problem->inner * problem->scatter.run.value;
  void* totals = NULL;
  if (rounds(&problem->scatter)) {
    BROLLY_TRY(brolly_emitter_scratch(emitter, problem->y->count, sizeof(double), &totals));
  }
  brolly_cpu_scatter_t scatter = {.scatter = problem->scatter,
                                  .targets = problem->targets,
                                  .totals = totals,
                                  .count = problem->meeting,
                                  .stride = stride,
                                  .lanes = brolly_min(stride, BROLLY_CPU_LANES)};
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_scatter,
                                 .items = problem->outer * brolly_ceil_div(stride, scatter.lanes),
                                 .elements = scatter.count * scatter.lanes};
  BROLLY_TRY(brolly_emit_copy(emitter, problem->table->data, problem->y));
  return brolly_emit_items(emitter, kernel, &scatter, sizeof(scatter));
}

static brolly_work_t share_items(const brolly_target_t* target, int64_t items) {
  int64_t share = brolly_ceil_div(items, (int64_t)target->processors * THREADS_A_PROCESSOR);
  return (brolly_work_t){items, brolly_min(share, MAX_ITEMS_A_THREAD) * BROLLY_SIMPLE_THREADS};
}

static brolly_status_t emit_atomic_step(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                                        int64_t items, brolly_scatter_atomic_t a) {
  a.work = share_items(brolly_emitter_target(emitter), items);
  brolly_grid_t grid = {.x = brolly_ceil_div(items, a.work.per_block),
                        .threads = BROLLY_SIMPLE_THREADS};
  return brolly_emit(emitter, kernel, grid, &a, sizeof(a));
}

// Of the arrays of brolly_scatter_cells_t, which lie in that order.
typedef struct cell_counts_t {
  int64_t totals;
  int64_t rests;
  int64_t peaks;
  int64_t bytes;
} cell_counts_t;

static cell_counts_t count_cells(const problem_t* problem) {
  cell_counts_t counts = {0};
  if (problem->scatter.reduces) counts.totals = problem->y->count;
  if (rounds(&problem->scatter)) counts.peaks = counts.totals;
  if (adds_floats(&problem->scatter)) counts.rests = counts.totals;
  if (!problem->scatter.reduces) counts.peaks = problem->slices;
  counts.bytes = (counts.totals + counts.rests) * 8 + counts.peaks * 4;
  return counts;
}

static brolly_short_targets_t shorten_targets(const problem_t* problem) {
  const brolly_targets_t* targets = &problem->targets;
  brolly_short_targets_t shortened = {.exist = true};
  if (problem->scatter.run.value != 1 || targets->depth != 1 || targets->extent.rank > 3 ||
      brolly_max(count_updates(problem), problem->slices) > INT32_MAX / 2) {
    return (brolly_short_targets_t){0};
  }
  for (int axis = 0; axis < 3; ++axis) {
    bool exists = axis < targets->extent.rank;
    shortened.strides[axis] = exists ? (int32_t)targets->strides[axis] : 0;
    if (axis < 2)
      shortened.dims[axis] = brolly_divisor(exists ? (int32_t)targets->extent.dims[axis] : 1);
  }
  return shortened;
}

static brolly_status_t emit_atomic(brolly_emitter_t* emitter, const problem_t* problem) {
  enum { CLEARED_BYTES = 16 };
  int64_t run = problem->scatter.run.value;
  int64_t updates = count_updates(problem);
  brolly_scatter_atomic_t a = {.scatter = problem->scatter,
                               .targets = problem->targets,
                               .short_targets = shorten_targets(problem),
                               .table = problem->table->data,
                               .update_elements = updates * run};
  cell_counts_t counts = count_cells(problem);
  int64_t per_block = share_items(brolly_emitter_target(emitter), a.update_elements).per_block;
  int64_t flag_bytes = brolly_ceil_div(a.update_elements, per_block) * 4;
  int64_t pieces = brolly_ceil_div(counts.bytes + flag_bytes, CLEARED_BYTES);
  void* top_exponent;
  BROLLY_TRY(brolly_emitter_scratch(emitter, pieces, CLEARED_BYTES, &a.memory));
  BROLLY_TRY(brolly_emitter_scratch(emitter, 1, sizeof(int32_t), &top_exponent));
  a.cells = (brolly_scatter_cells_t){
      .totals = a.memory,
      .rests = brolly_offset(a.memory, counts.totals * 8),
      .peaks = brolly_offset(a.memory, (counts.totals + counts.rests) * 8),
      .blocks_with_rests = brolly_offset(a.memory, counts.bytes),
      .top_exponent = top_exponent,
      // The bits above hold the sign, and the carries of all the updates that could meet.
      .fraction_bits = __builtin_clzll((uint64_t)problem->meeting) - 1};
  BROLLY_TRY(emit_atomic_step(emitter, BROLLY_KERNEL_scatter_clear, pieces, a));
  for (; a.cells.is_second_pass <= adds_floats(&a.scatter); ++a.cells.is_second_pass) {
    BROLLY_TRY(emit_atomic_step(emitter, BROLLY_KERNEL_scatter_gather,
                                a.scatter.reduces ? a.update_elements : updates, a));
  }
  return emit_atomic_step(emitter, BROLLY_KERNEL_scatter_merge, problem->slices * run, a);
}

static brolly_status_t emit_sorted_step(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                                        int64_t items, brolly_scatter_sorted_t a) {
  return brolly_emit_items(emitter, (brolly_item_kernel_t){.gpu = kernel, .items = items}, &a,
                           sizeof(a));
}

static int count_levels(const problem_t* problem) {
  int bits = 63 - __builtin_clzll((uint64_t)problem->meeting);
  return problem->scatter.reduces ? bits / BROLLY_SCATTER_LEVEL_BITS : 0;
}

static brolly_status_t emit_sorted(brolly_emitter_t* emitter, const problem_t* problem) {
  int64_t run = problem->scatter.run.value;
  int64_t updates = count_updates(problem);
  brolly_sort_t sort = {problem->outer, sizeof(uint64_t), updates / problem->outer};
  brolly_scatter_sorted_t a = {
      .scatter = problem->scatter, .targets = problem->targets, .meeting = problem->meeting};
  BROLLY_TRY(brolly_emit_copy(emitter, problem->table->data, problem->y));
  BROLLY_TRY(brolly_take_lists(emitter, &sort, sort.k, &a.sorted));
  BROLLY_TRY(emit_sorted_step(emitter, BROLLY_KERNEL_scatter_list, updates, a));
  if (problem->meeting > 1) BROLLY_TRY(brolly_emit_sort(emitter, &sort, &a.sorted));
  a.sorted.length = updates;
  for (int64_t entries = updates; a.filled_levels < count_levels(problem); ++a.filled_levels) {
    entries = brolly_ceil_div(entries, 1 << BROLLY_SCATTER_LEVEL_BITS);
    void* level;
    BROLLY_TRY(brolly_emitter_scratch(emitter, entries * run, sizeof(uint64_t), &level));
    a.levels[a.filled_levels] = level;
    BROLLY_TRY(emit_sorted_step(emitter, BROLLY_KERNEL_scatter_combine, entries * run, a));
  }
  a.is_last = true;
  return emit_sorted_step(emitter, BROLLY_KERNEL_scatter_combine, updates * run, a);
}

// Both ways copy the table and read the updates, which is left out.
static brolly_selector_t choose_way(const brolly_target_t* target, const problem_t* problem) {
  const brolly_scatter_t* scatter = &problem->scatter;
  int64_t run = scatter->run.value;
  double updates = (double)count_updates(problem);
  double touching = updates * (double)run * (run > 1 ? CYCLES_IN_A_RUN : CYCLES_ALONE);
  brolly_selector_t selector = {target};
  brolly_cost_t sorted = {
      .extra = brolly_sort_cycles(target, problem->outer, problem->meeting * problem->inner) +
               (3 + count_levels(problem)) * BROLLY_LAUNCH_CYCLES + touching / target->processors};
  brolly_offer(&selector, BROLLY_KERNEL_scatter_combine, sorted);
  if (!scatter->reduces || scatter->reduction != BROLLY_REDUCTION_PRODUCT || rounds(scatter)) {
    brolly_cost_t atomic = {
        .bytes = 2 * (double)count_cells(problem).bytes,
        .extra = (3 + adds_floats(scatter)) * BROLLY_LAUNCH_CYCLES + touching / target->processors};
    brolly_offer(&selector, BROLLY_KERNEL_scatter_gather, atomic);
  }
  return selector;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  if (call->inputs[UPDATES]->count == 0) {
    return brolly_emit_copy(emitter, call->inputs[TABLE]->data, call->outputs[0]);
  }
  const brolly_target_t* target = brolly_emitter_target(emitter);
  problem_t problem = describe(emitter, call);
  if (target->kind == BROLLY_TARGET_CPU) return emit_for_cpu(emitter, &problem);
  brolly_selector_t way = choose_way(target, &problem);
  BROLLY_TRY(brolly_check_choice(&way, "a scatter"));
  return way.kernel == BROLLY_KERNEL_scatter_gather ? emit_atomic(emitter, &problem)
                                                    : emit_sorted(emitter, &problem);
}

const brolly_primitive_t brolly_primitive_scatter = {.infer = infer, .emit = emit};
