// The order of the slices along an axis, and where that order passes to a different slice.
#include "kernels/compact/args.h"
#include "src/prims/core/teams.h"

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_shape_t* shape = &call->inputs[0]->shape;
  int axis;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.axis, shape->rank, &axis));
  call->outputs[0]->shape = (brolly_shape_t){1, {shape->dims[axis]}};
  return NULL;
}

static brolly_slices_t describe(const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[0];
  int axis = brolly_wrap_axis(call->node->params.axis, x->shape.rank);
  int64_t inner = brolly_shape_span(&x->shape, axis + 1, x->shape.rank);
  return (brolly_slices_t){.x = x->data,
                           .y = call->outputs[0]->data,
                           .width = x->count / x->shape.dims[axis],
                           .type = x->type,
                           .inner = brolly_long_divisor(inner ? inner : 1)};
}

static brolly_status_t emit_pass(brolly_emitter_t* emitter, brolly_team_kernel_t kernel,
                                 int64_t count, brolly_slices_t slices) {
  brolly_iterator_t iterator =
      brolly_iterate(emitter, &(brolly_extent_t){{count}, 1}, (brolly_lane_rule_t){.most = 1});
  kernel.steps = slices.width;
  return brolly_emit_team_iteration(emitter, &iterator, kernel, &slices, sizeof(slices));
}

static brolly_status_t emit_sort(brolly_emitter_t* emitter, const brolly_call_t* call) {
  static const brolly_team_kernel_t kernel = {
      BROLLY_KERNEL_cpu_merge_slices, BROLLY_KERNEL_merge_slices_by_thread,
      BROLLY_KERNEL_merge_slices_by_wave, BROLLY_KERNEL_merge_slices_by_block};
  int64_t count = call->outputs[0]->count;
  brolly_slices_t slices = describe(call);
  void* lists[] = {slices.y, NULL};
  BROLLY_TRY(brolly_emitter_scratch(emitter, count, sizeof(int64_t), &lists[1]));
  int passes = 1;
  while ((int64_t)1 << passes < count) ++passes;
  // The passes write the two lists by turns, and the last one writes the result.
  for (slices.run = 1; passes-- > 0; slices.run *= 2) {
    slices.y = lists[passes % 2];
    BROLLY_TRY(emit_pass(emitter, kernel, count, slices));
    slices.order = slices.y;
  }
  return NULL;
}

const brolly_primitive_t brolly_primitive_sort_slices = {.infer = infer, .emit = emit_sort};

static brolly_status_t emit_marks(brolly_emitter_t* emitter, const brolly_call_t* call) {
  static const brolly_team_kernel_t kernel = {
      BROLLY_KERNEL_cpu_mark_changes, BROLLY_KERNEL_mark_changes_by_thread,
      BROLLY_KERNEL_mark_changes_by_wave, BROLLY_KERNEL_mark_changes_by_block};
  brolly_slices_t slices = describe(call);
  slices.order = call->inputs[1]->data;
  return emit_pass(emitter, kernel, call->outputs[0]->count, slices);
}

const brolly_primitive_t brolly_primitive_mark_changes = {.infer = infer, .emit = emit_marks};
