// Norms along axes: layer, RMS and Lp, alone or of a sum.
#include "src/prims/reduce/norm.h"

#include "kernels/reduce/rescale_args.h"
#include "src/prims/core/simple.h"
#include "src/prims/reduce/units.h"

static brolly_status_t check_weight(const brolly_tensor_t* weight, const brolly_shape_t* shape) {
  if (!weight) return NULL;
  int64_t width = brolly_shape_last(shape);
  if (weight->count == width && brolly_shape_last(&weight->shape) == width) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "a scale or bias of shape %s does not fit an input of shape %s",
                      BROLLY_SHAPE_TEXT(&weight->shape), BROLLY_SHAPE_TEXT(shape));
}

brolly_status_t brolly_infer_norm(const brolly_call_t* call) {
  const brolly_tensor_t* skip = call->inputs[BROLLY_NORM_SKIP];
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[BROLLY_NORM_X]->shape;
  BROLLY_TRY(check_weight(call->inputs[BROLLY_NORM_INNER_WEIGHT], shape));
  if (skip) {
    BROLLY_TRY(brolly_shape_broadcast(shape, &skip->shape, shape));
    call->outputs[1]->shape = *shape;
  }
  return check_weight(call->inputs[BROLLY_NORM_WEIGHT], shape);
}

static brolly_lines_t with_operands(brolly_lines_t lines, const brolly_norm_t* norm) {
  const brolly_operand_t operands[] = {norm->x,   norm->inner_weight, norm->skip, norm->skip_bias,
                                       norm->sum, norm->weight,       norm->bias, norm->y};
  for (size_t index = 0; index < BROLLY_COUNT_OF(operands); ++index) {
    brolly_add_operand(&lines, operands[index]);
  }
  lines.has_weights = norm->weight.data || norm->bias.data;
  lines.has_skip = norm->skip.data;
  return lines;
}

// Of a norm with no skip.
static brolly_status_t emit_plain(brolly_emitter_t* emitter, brolly_lines_t lines,
                                  brolly_norm_t norm) {
  lines = with_operands(lines, &norm);
  brolly_passes_t passes = brolly_plan_passes(brolly_emitter_target(emitter), &brolly_unit_norm,
                                              &brolly_unit_moments, &lines);
  if (passes.is_single) return brolly_emit_lines(emitter, &passes.first, &norm, sizeof(norm));
  brolly_moments_t moments = {
      .x = norm.x, .maps = {norm.means, norm.factors}, .epsilon = norm.epsilon, .kind = norm.kind};
  BROLLY_TRY(brolly_take_join(emitter, &passes.first, &moments.join));
  BROLLY_TRY(brolly_take_maps(emitter, lines.count, &moments.maps));
  BROLLY_TRY(brolly_emit_lines(emitter, &passes.first, &moments, sizeof(moments)));
  brolly_rescale_t rescale = {.x = norm.x,
                              .y = norm.y,
                              .weight = norm.weight,
                              .bias = norm.bias,
                              .maps = moments.maps,
                              .period = brolly_reciprocal(lines.count)};
  return brolly_emit_lines(emitter, &passes.second, &rescale, sizeof(rescale));
}

static brolly_lines_t rows_of(const brolly_tensor_t* x, int64_t width) {
  return (brolly_lines_t){.count = x->count / width, .length = width, .inner = 1};
}

// Scratch memory for a tensor like `model`, in fp32.
static brolly_status_t take_floats(brolly_emitter_t* emitter, const brolly_tensor_t* model,
                                   brolly_tensor_t* out_tensor) {
  *out_tensor = (brolly_tensor_t){NULL, model->count, BROLLY_TYPE_F32, model->shape};
  return brolly_emitter_scratch(emitter, model->count, sizeof(float), &out_tensor->data);
}

// For a sum that broadcasts, or whose rows are too long to hold. It is made by launches of its own,
// and takes the place of the norm's x.
static brolly_status_t emit_sum(brolly_emitter_t* emitter, const brolly_call_t* call,
                                const brolly_tensor_t* skip_bias, brolly_norm_t* norm) {
  const brolly_tensor_t* x = call->inputs[BROLLY_NORM_X];
  const brolly_tensor_t* skip = call->inputs[BROLLY_NORM_SKIP];
  const brolly_tensor_t* inner_weight = call->inputs[BROLLY_NORM_INNER_WEIGHT];
  brolly_tensor_t term = *x;
  if (inner_weight || skip_bias) BROLLY_TRY(take_floats(emitter, x, &term));
  if (inner_weight) {
    brolly_norm_t inner = {.x = norm->x,
                           .weight = norm->inner_weight,
                           .y = brolly_operand(&term),
                           .epsilon = norm->inner_epsilon};
    BROLLY_TRY(emit_plain(emitter, rows_of(x, inner_weight->count), inner));
  } else if (skip_bias) {
    BROLLY_TRY(brolly_emit_add(emitter, x, skip_bias, &term));
  }
  brolly_tensor_t sum = *call->outputs[1];
  if (sum.type != BROLLY_TYPE_F32) {
    if (norm->sum.data) BROLLY_TRY(brolly_emit_add(emitter, &term, skip, &sum));
    BROLLY_TRY(take_floats(emitter, call->outputs[1], &sum));
  }
  norm->x = brolly_operand(&sum);
  norm->inner_weight = norm->skip = norm->skip_bias = norm->sum = (brolly_operand_t){0};
  return brolly_emit_add(emitter, &term, skip, &sum);
}

static bool is_read(const brolly_call_t* call, int output) {
  return call->node->outputs[output]->uses > 0;
}

static bool is_constant_or_absent(const brolly_node_t* node, int slot) {
  return !node->inputs[slot] || node->inputs[slot]->is_constant;
}

brolly_status_t brolly_emit_norm(brolly_emitter_t* emitter, const brolly_call_t* call,
                                 const brolly_norm_params_t* params, const brolly_tensor_t* y) {
  const brolly_node_t* node = call->node;
  const brolly_tensor_t* x = call->inputs[BROLLY_NORM_X];
  const brolly_tensor_t* skip = call->inputs[BROLLY_NORM_SKIP];
  // A node that has taken a norm in has other uses for the biases' slots.
  bool has_biases = node->op == BROLLY_OP_NORM;
  const brolly_tensor_t* skip_bias = has_biases ? call->inputs[BROLLY_NORM_SKIP_BIAS] : NULL;
  brolly_norm_t norm = {.x = brolly_operand(x),
                        .inner_weight = brolly_operand(call->inputs[BROLLY_NORM_INNER_WEIGHT]),
                        .skip = brolly_operand(skip),
                        .skip_bias = brolly_operand(skip_bias),
                        .sum = brolly_operand(skip && is_read(call, 1) ? call->outputs[1] : NULL),
                        .weight = brolly_operand(call->inputs[BROLLY_NORM_WEIGHT]),
                        .bias = brolly_operand(has_biases ? call->inputs[BROLLY_NORM_BIAS] : NULL),
                        .y = brolly_operand(y),
                        .inner_epsilon = params->inner_epsilon,
                        .epsilon = params->epsilon,
                        .kind = params->kind,
                        .has_constant_weights =
                            is_constant_or_absent(node, BROLLY_NORM_WEIGHT) &&
                            is_constant_or_absent(node, BROLLY_NORM_INNER_WEIGHT) &&
                            (!has_biases || (is_constant_or_absent(node, BROLLY_NORM_BIAS) &&
                                             is_constant_or_absent(node, BROLLY_NORM_SKIP_BIAS)))};
  brolly_lines_t rows = rows_of(y, call->inputs[BROLLY_NORM_WEIGHT]->count);
  if (skip && x->count == y->count && skip->count == y->count) {
    brolly_lines_t lines = with_operands(rows, &norm);
    brolly_line_plan_t plan =
        brolly_plan_lines(brolly_emitter_target(emitter), &brolly_unit_norm, &lines);
    if (plan.choice.has_choice) return brolly_emit_lines(emitter, &plan, &norm, sizeof(norm));
  }
  if (skip) BROLLY_TRY(emit_sum(emitter, call, skip_bias, &norm));
  return emit_plain(emitter, rows, norm);
}

static brolly_status_t infer_norm(const brolly_call_t* call) {
  BROLLY_TRY(brolly_infer_norm(call));
  BROLLY_TRY(check_weight(call->inputs[BROLLY_NORM_BIAS], &call->outputs[0]->shape));
  const brolly_tensor_t* skip_bias = call->inputs[BROLLY_NORM_SKIP_BIAS];
  return check_weight(skip_bias, &call->inputs[BROLLY_NORM_X]->shape);
}

static brolly_status_t emit_norm(brolly_emitter_t* emitter, const brolly_call_t* call) {
  return brolly_emit_norm(emitter, call, &call->node->params.norm, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_norm = {.infer = infer_norm, .emit = emit_norm};

enum { WEIGHT = 1, BIAS };
enum { MEANS = 1, FACTORS };

static int end_of_axes(const brolly_call_t* call, int first) {
  return call->node->params.rows.joins_axes ? call->inputs[0]->shape.rank : first + 1;
}

static brolly_status_t infer_layer_norm(const brolly_call_t* call) {
  brolly_shape_t shape = call->inputs[0]->shape;
  int first;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.rows.axis, shape.rank, &first));
  int end = end_of_axes(call, first);
  for (int slot = WEIGHT; slot <= BIAS; ++slot) {
    const brolly_tensor_t* vector = call->inputs[slot];
    if (!vector || vector->count == brolly_shape_span(&shape, first, end)) continue;
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "a %s of shape %s does not fit an input of shape %s",
                        slot == WEIGHT ? "scale" : "bias", BROLLY_SHAPE_TEXT(&vector->shape),
                        BROLLY_SHAPE_TEXT(&shape));
  }
  if (brolly_shape_span(&shape, first, end) == 0 &&
      (is_read(call, MEANS) || is_read(call, FACTORS))) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "shape %s has no elements to take a mean of",
                        BROLLY_SHAPE_TEXT(&shape));
  }
  for (int axis = first; axis < end; ++axis) shape.dims[axis] = 1;
  call->outputs[MEANS]->shape = call->outputs[FACTORS]->shape = shape;
  return brolly_infer_same_shape(call);
}

static brolly_status_t emit_layer_norm(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_rows_params_t* params = &call->node->params.rows;
  const brolly_tensor_t* x = call->inputs[0];
  if (x->count == 0) return NULL;
  int first = brolly_wrap_axis(params->axis, x->shape.rank);
  brolly_norm_t norm = {.x = brolly_operand(x),
                        .weight = brolly_operand(call->inputs[WEIGHT]),
                        .bias = brolly_operand(call->inputs[BIAS]),
                        .y = brolly_operand(call->outputs[0]),
                        .means = is_read(call, MEANS) ? call->outputs[MEANS]->data : NULL,
                        .factors = is_read(call, FACTORS) ? call->outputs[FACTORS]->data : NULL,
                        .epsilon = params->epsilon,
                        .kind = params->kind,
                        .has_constant_weights = is_constant_or_absent(call->node, WEIGHT) &&
                                                is_constant_or_absent(call->node, BIAS)};
  return emit_plain(emitter, brolly_lines_along(&x->shape, first, end_of_axes(call, first)), norm);
}

const brolly_primitive_t brolly_primitive_layer_norm = {.infer = infer_layer_norm,
                                                        .emit = emit_layer_norm};
