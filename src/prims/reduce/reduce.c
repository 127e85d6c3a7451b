// Reductions over any set of axes.
#include "src/prims/reduce/reduce.h"

#include "src/prims/core/simple.h"
#include "src/prims/reduce/units.h"

static brolly_status_t reduced_axes(const brolly_call_t* call, uint32_t* out_mask) {
  BROLLY_TRY(brolly_host_axes(call->inputs[1], call->inputs[0]->shape.rank, out_mask));
  if (!*out_mask && !call->node->params.reduce.no_axes_means_none) *out_mask = ~0u;
  return NULL;
}

static brolly_status_t infer(const brolly_call_t* call) {
  uint32_t mask;
  BROLLY_TRY(reduced_axes(call, &mask));
  const brolly_shape_t* from = &call->inputs[0]->shape;
  brolly_shape_t* shape = &call->outputs[0]->shape;
  shape->rank = 0;
  for (int axis = 0; axis < from->rank; ++axis) {
    if (mask >> axis & 1 && from->dims[axis] == 0 &&
        call->node->params.reduce.result >= BROLLY_REDUCE_FIRST_INDEX) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "axis %d is empty, so it has no index", axis);
    }
    if (!(mask >> axis & 1)) {
      shape->dims[shape->rank++] = from->dims[axis];
    } else if (call->node->params.reduce.keep_dims) {
      shape->dims[shape->rank++] = 1;
    }
  }
  return NULL;
}

// Neighbouring axes [first, end), all of which are reduced or have one element.
typedef struct group_t {
  int first;
  int end;
} group_t;

// The innermost group before `end` that has anything to reduce. It is empty if none has.
static group_t group_before(const brolly_shape_t* shape, uint32_t axes, int end) {
  if (end < 0 || end > BROLLY_MAX_RANK) __builtin_unreachable();
  while (end > 0 && (!(axes >> (end - 1) & 1) || shape->dims[end - 1] == 1)) --end;
  int first = end;
  while (first > 0 && (axes >> (first - 1) & 1 || shape->dims[first - 1] == 1)) --first;
  return (group_t){first, end};
}

static brolly_status_t emit_for_cpu(brolly_emitter_t* emitter, const brolly_shape_t* shape,
                                    uint32_t axes, brolly_reduce_t reduce) {
  group_t group = group_before(shape, axes, shape->rank);
  brolly_lines_t lines = brolly_lines_along(shape, group.first, group.end);
  brolly_cpu_reduce_t cpu = {reduce, .repeats = 1};
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(shape, strides);
  for (int axis = group.first - 1; axis >= 0; --axis) {
    bool is_reduced = axes >> axis & 1;
    int64_t* merged = is_reduced ? cpu.reduced_strides : cpu.kept_strides;
    brolly_extend(is_reduced ? &cpu.reduced : &cpu.kept, shape->dims[axis], 1, &merged,
                  &strides[axis]);
    if (is_reduced) cpu.repeats *= shape->dims[axis];
  }
  lines.count /= cpu.repeats;
  brolly_add_operand(&lines, reduce.x);
  brolly_line_plan_t plan =
      brolly_plan_lines(brolly_emitter_target(emitter), &brolly_unit_reduce, &lines);
  return brolly_emit_lines(emitter, &plan, &cpu, sizeof(cpu));
}

static brolly_status_t emit_pass(brolly_emitter_t* emitter, brolly_lines_t lines,
                                 brolly_reduce_t reduce) {
  bool is_exponential = reduce.reduction == BROLLY_REDUCTION_LOG_SUM_EXP;
  const brolly_line_unit_t* unit = is_exponential ? &brolly_unit_log_sum_exp : &brolly_unit_reduce;
  if (reduce.result >= BROLLY_REDUCE_FIRST_INDEX) unit = &brolly_unit_arg_reduce;
  brolly_add_operand(&lines, reduce.x);
  brolly_line_plan_t plan = brolly_plan_lines(brolly_emitter_target(emitter), unit, &lines);
  BROLLY_TRY(brolly_take_join(emitter, &plan, &reduce.join));
  if (!is_exponential) return brolly_emit_lines(emitter, &plan, &reduce, sizeof(reduce));
  brolly_log_sum_exp_t sum = {.join = reduce.join, .x = reduce.x, .y = reduce.y};
  return brolly_emit_lines(emitter, &plan, &sum, sizeof(sum));
}

// A pass takes one group, the longest first, and leaves its results in fp32, fp64 or int64.
static brolly_status_t emit_passes(brolly_emitter_t* emitter, brolly_shape_t shape, uint32_t axes,
                                   brolly_reduce_t reduce) {
  for (;;) {
    group_t longest = group_before(&shape, axes, shape.rank);
    int groups = 0;
    for (group_t group = longest; group.end; group = group_before(&shape, axes, group.first)) {
      ++groups;
      if (brolly_shape_span(&shape, group.first, group.end) >
          brolly_shape_span(&shape, longest.first, longest.end)) {
        longest = group;
      }
    }
    brolly_lines_t lines = brolly_lines_along(&shape, longest.first, longest.end);
    if (groups <= 1) return emit_pass(emitter, lines, reduce);

    brolly_type_t type = brolly_type_is_float(reduce.x.type) ? BROLLY_TYPE_F32 : BROLLY_TYPE_I64;
    if (reduce.x.type == BROLLY_TYPE_F64) type = BROLLY_TYPE_F64;
    brolly_reduce_t pass = {.x = reduce.x,
                            .y = {NULL, type, brolly_type_size(type)},
                            .order = reduce.order,
                            .reduction = reduce.reduction,
                            .wrap_type = type};
    BROLLY_TRY(brolly_emitter_scratch(emitter, lines.count, (size_t)pass.y.bytes, &pass.y.data));
    BROLLY_TRY(emit_pass(emitter, lines, pass));
    reduce.x = pass.y;
    reduce.order = brolly_key_order(type, reduce.reduction == BROLLY_REDUCTION_MIN);
    if (reduce.reduction == BROLLY_REDUCTION_SUM_OF_MAGNITUDES ||
        reduce.reduction == BROLLY_REDUCTION_SUM_OF_SQUARES) {
      reduce.reduction = BROLLY_REDUCTION_SUM;
    }
    for (int axis = longest.first; axis < longest.end; ++axis) shape.dims[axis] = 1;
  }
}

brolly_status_t brolly_emit_reduce(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                   uint32_t axes, const brolly_reduce_params_t* params,
                                   const brolly_tensor_t* y) {
  brolly_reduce_t reduce = {
      .x = brolly_operand(x),
      .y = brolly_operand(y),
      .order = brolly_key_order(x->type, params->reduction == BROLLY_REDUCTION_MIN),
      .terms = brolly_max(x->count / y->count, 1),
      .addend = params->addend,
      .reduction = params->reduction,
      .result = params->result,
      .wrap_type = x->type};
  brolly_shape_t shape = x->count ? x->shape : (brolly_shape_t){2, {y->count, 0}};
  if (!x->count) axes = 1u << 1;
  bool on_cpu = brolly_emitter_target(emitter)->kind == BROLLY_TARGET_CPU;
  return on_cpu ? emit_for_cpu(emitter, &shape, axes, reduce)
                : emit_passes(emitter, shape, axes, reduce);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  uint32_t mask;
  BROLLY_TRY(reduced_axes(call, &mask));
  return brolly_emit_reduce(emitter, call->inputs[0], mask, &call->node->params.reduce,
                            call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_reduce = {
    .role = brolly_role_rest_on_host, .infer = infer, .emit = emit, .runs_on_host = true};
