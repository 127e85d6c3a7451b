// Running sums and products along an axis.
#include "src/prims/core/simple.h"
#include "src/prims/reduce/units.h"

static brolly_status_t infer(const brolly_call_t* call) {
  int axis;
  BROLLY_TRY(brolly_expect_one(call->inputs[1], "axis"));
  BROLLY_TRY(brolly_resolve_axis(brolly_host_integer(call->inputs[1], 0),
                                 call->inputs[0]->shape.rank, &axis));
  return brolly_infer_same_shape(call);
}

// A reduction that stops short of joining its parts.
static brolly_status_t emit_part_totals(brolly_emitter_t* emitter, brolly_lines_t lines,
                                        int64_t part_length, brolly_scan_t* scan) {
  lines.part_length = part_length;
  brolly_line_plan_t plan =
      brolly_plan_lines(brolly_emitter_target(emitter), &brolly_unit_reduce, &lines);
  brolly_reduce_t reduce = {
      .x = scan->x,
      .order = brolly_key_order(scan->x.type, false),
      .reduction = scan->multiplies ? BROLLY_REDUCTION_PRODUCT : BROLLY_REDUCTION_SUM};
  BROLLY_TRY(brolly_take_join(emitter, &plan, &reduce.join));
  reduce.join.counters = NULL;
  scan->partials = reduce.join.partials;
  return brolly_emit_lines(emitter, &plan, &reduce, sizeof(reduce));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_shape_t* shape = &call->inputs[0]->shape;
  int axis = brolly_wrap_axis(brolly_host_integer(call->inputs[1], 0), shape->rank);
  brolly_lines_t lines = brolly_lines_along(shape, axis, axis + 1);
  lines.is_reversed = call->node->params.scan.is_reversed;
  brolly_scan_t scan = {.is_exclusive = call->node->params.scan.is_exclusive,
                        .multiplies = call->node->params.scan.multiplies};
  scan.x = brolly_add_operand(&lines, brolly_operand(call->inputs[0]));
  scan.y = brolly_add_operand(&lines, brolly_operand(call->outputs[0]));
  brolly_line_plan_t plan =
      brolly_plan_lines(brolly_emitter_target(emitter), &brolly_unit_scan, &lines);
  if (plan.division.parts > 1) {
    BROLLY_TRY(emit_part_totals(emitter, lines, plan.division.part_length, &scan));
  }
  return brolly_emit_lines(emitter, &plan, &scan, sizeof(scan));
}

const brolly_primitive_t brolly_primitive_scan = {
    .role = brolly_role_rest_on_host, .infer = infer, .emit = emit, .runs_on_host = true};
