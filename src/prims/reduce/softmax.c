// Softmax and its logarithm, along one axis or along all from one on.
#include "kernels/reduce/rescale_args.h"
#include "src/prims/core/simple.h"
#include "src/prims/reduce/units.h"

static brolly_status_t infer(const brolly_call_t* call) {
  int axis;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.rows.axis, call->inputs[0]->shape.rank, &axis));
  return brolly_infer_same_shape(call);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_rows_params_t* params = &call->node->params.rows;
  const brolly_shape_t* shape = &call->inputs[0]->shape;
  int axis = brolly_wrap_axis(params->axis, shape->rank);
  brolly_lines_t lines =
      brolly_lines_along(shape, axis, params->joins_axes ? shape->rank : axis + 1);
  brolly_operand_t x = brolly_add_operand(&lines, brolly_operand(call->inputs[0]));
  brolly_operand_t y = brolly_add_operand(&lines, brolly_operand(call->outputs[0]));
  brolly_passes_t passes = brolly_plan_passes(brolly_emitter_target(emitter), &brolly_unit_softmax,
                                              &brolly_unit_log_sum_exp, &lines);
  if (passes.is_single) {
    brolly_softmax_t softmax = {.x = x, .y = y, .is_log = params->is_log};
    return brolly_emit_lines(emitter, &passes.first, &softmax, sizeof(softmax));
  }
  brolly_log_sum_exp_t sum = {.x = x, .is_log = params->is_log};
  BROLLY_TRY(brolly_take_join(emitter, &passes.first, &sum.join));
  BROLLY_TRY(brolly_take_maps(emitter, lines.count, &sum.maps));
  BROLLY_TRY(brolly_emit_lines(emitter, &passes.first, &sum, sizeof(sum)));
  brolly_rescale_t rescale = {.x = x,
                              .y = y,
                              .maps = sum.maps,
                              .period = brolly_reciprocal(lines.count),
                              .exponentiates = !params->is_log};
  return brolly_emit_lines(emitter, &passes.second, &rescale, sizeof(rescale));
}

const brolly_primitive_t brolly_primitive_softmax = {.infer = infer, .emit = emit};
