// Normalisations and softmax.
#include <inttypes.h>

#include "src/graph/constant.h"
#include "src/onnx/vectors.h"

// Of the Skip operators.
enum { SUM_OUTPUT = 3 };

static bool is_last_axis(const brolly_value_t* x, int64_t axis) {
  return axis == -1 || (axis >= 0 && axis == x->shape.rank - 1);
}

static brolly_status_t lower_norm(brolly_lowering_t* lowering, brolly_value_t* x, int weight_slot,
                                  float epsilon) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, weight_slot, BROLLY_FLOATS));
  brolly_value_t* weight = lowering->inputs[weight_slot];
  int64_t count = brolly_shape_count(&weight->shape);
  int64_t width = brolly_shape_last(&lowering->inputs[0]->shape);
  if (count >= 0 && (count != brolly_shape_last(&weight->shape) || (count == 1 && width != 1))) {
    return BROLLY_DECLINE("a scale that is broadcast, of shape %s, is not supported",
                          BROLLY_SHAPE_TEXT(&weight->shape));
  }
  if (count >= 0 && width >= 0 && count != width) {
    return BROLLY_MALFORMED(
        "the scale has %" PRId64 " elements, but a row of the input has %" PRId64, count, width);
  }
  brolly_node_t norm = {
      .op = BROLLY_OP_NORM, .inputs = {x, weight}, .params.norm.epsilon = epsilon};
  return brolly_lower_to(lowering, norm, weight->type, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_rms_norm(brolly_lowering_t* lowering) {
  brolly_value_t* x = lowering->inputs[0];
  int64_t axis = brolly_int_attribute(lowering, "axis", -1);
  if (!is_last_axis(x, axis)) {
    return BROLLY_DECLINE("axis = %" PRId64 " is not supported, only the last", axis);
  }
  BROLLY_TRY(brolly_only_default(lowering, "stash_type", BROLLY_TYPE_F32));
  return lower_norm(lowering, x, 1, brolly_float_attribute(lowering, "epsilon", 1e-5f));
}

// The additions of a Skip operator, which fusion joins to their neighbours or to the norm.
static brolly_status_t lower_skip(brolly_lowering_t* lowering, brolly_value_t* bias,
                                  brolly_value_t** out_sum) {
  brolly_value_t* x = lowering->inputs[0];
  *out_sum = lowering->outputs[SUM_OUTPUT] =
      BINARY(ADD, bias ? BINARY(ADD, x, bias) : x, lowering->inputs[1]);
  (*out_sum)->shape = x->shape;
  return brolly_require_alike(lowering, BROLLY_FLOATS);
}

// Whether the kernel can apply the operand itself: it is NULL, or a vector along the last axis.
static bool fits_kernel(const brolly_value_t* operand, const brolly_value_t* x, int64_t axis) {
  return !operand || (operand->shape.rank == 1 && operand->shape.dims[0] > 1 &&
                      operand->type == x->type && is_last_axis(x, axis));
}

// Sets the first output, and the statistics as the next two.
static brolly_status_t add_layer_norm(brolly_lowering_t* lowering, brolly_node_t norm) {
  norm.op = BROLLY_OP_LAYER_NORM;
  norm.name = lowering->name;
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    BROLLY_TRY(brolly_graph_add_value(
        lowering->graph, slot ? BROLLY_TYPE_F32 : norm.inputs[0]->type, &norm.outputs[slot]));
    lowering->outputs[slot] = norm.outputs[slot];
  }
  return brolly_graph_insert(lowering->graph, NULL, &norm);
}

static brolly_status_t lower_layer_norm(brolly_lowering_t* lowering, brolly_value_t* x,
                                        int weight_slot, brolly_rows_params_t params) {
  brolly_value_t* weight = lowering->inputs[weight_slot];
  brolly_value_t* bias = lowering->inputs[weight_slot + 1];
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  BROLLY_TRY(brolly_only_default(lowering, "stash_type", BROLLY_TYPE_F32));
  bool fits = fits_kernel(weight, x, params.axis) && fits_kernel(bias, x, params.axis);
  params.joins_axes = true;
  BROLLY_TRY(add_layer_norm(lowering,
                            (brolly_node_t){.inputs = {x, fits ? weight : NULL, fits ? bias : NULL},
                                            .params.rows = params}));
  if (fits) return NULL;
  brolly_value_t* scaled = BINARY(MUL, lowering->outputs[0], weight);
  return brolly_result(lowering, bias ? BINARY(ADD, scaled, bias) : scaled);
}

brolly_status_t brolly_lower_lp_norm(brolly_lowering_t* lowering) {
  int64_t p = brolly_int_attribute(lowering, "p", 2);
  if (p != 1 && p != 2) return BROLLY_MALFORMED("p must be 1 or 2");
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  brolly_rows_params_t params = {.axis = brolly_int_attribute(lowering, "axis", -1),
                                 .kind = p == 1 ? BROLLY_NORM_KIND_L1 : BROLLY_NORM_KIND_L2};
  return add_layer_norm(lowering,
                        (brolly_node_t){.inputs = {lowering->inputs[0]}, .params.rows = params});
}

// No norm kernel has float64, so maps and reductions spell it out.
static brolly_status_t lower_norm_of_doubles(brolly_lowering_t* lowering,
                                             brolly_rows_params_t params) {
  brolly_value_t** inputs = lowering->inputs;
  brolly_value_t* x = inputs[0];
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_DOUBLES));
  // It asks for no more precision than this has.
  (void)brolly_int_attribute(lowering, "stash_type", BROLLY_TYPE_F32);
  if (params.axis >= 0 && x->shape.rank < 0) {
    return BROLLY_DECLINE("in float64, axis >= 0 needs an input of known rank");
  }
  int64_t count =
      params.axis < 0 ? -brolly_max(params.axis, -INT32_MAX) : x->shape.rank - params.axis;
  if (count < 1 || count > BROLLY_MAX_RANK) return BROLLY_MALFORMED("axis is out of range");
  static const int64_t axes[BROLLY_MAX_RANK] = {-1, -2, -3, -4, -5, -6, -7, -8};
  brolly_node_t mean = {BROLLY_OP_REDUCE, .inputs = {x},
                        .params.reduce = {.result = BROLLY_REDUCE_MEAN, .keep_dims = true}};
  BROLLY_TRY(brolly_constant_from_integers(lowering->graph, axes, (size_t)count, &mean.inputs[1]));
  if (params.kind == BROLLY_NORM_KIND_CENTRED) {
    x = BINARY(SUB, x, brolly_formula_node(lowering, mean, x->type));
  }
  mean.inputs[0] = BINARY(MUL, x, x);
  brolly_value_t* variance = brolly_formula_node(lowering, mean, x->type);
  brolly_value_t* deviation = UNARY(SQRT, BINARY(ADD, variance, NUMBER(params.epsilon)));
  brolly_value_t* y = BINARY(MUL, BINARY(DIV, x, deviation), inputs[1]);
  return brolly_result(lowering, inputs[2] ? BINARY(ADD, y, inputs[2]) : y);
}

// The variant says whether the mean is subtracted.
brolly_status_t brolly_lower_layer_norm(brolly_lowering_t* lowering) {
  brolly_value_t* x = lowering->inputs[0];
  brolly_rows_params_t params = {
      .axis = brolly_int_attribute(lowering, "axis", -1),
      .kind = lowering->variant ? BROLLY_NORM_KIND_CENTRED : BROLLY_NORM_KIND_RMS,
      .epsilon = brolly_float_attribute(lowering, "epsilon", 1e-5f)};
  if (x->type == BROLLY_TYPE_F64) return lower_norm_of_doubles(lowering, params);
  if (!lowering->variant && fits_kernel(lowering->inputs[1], x, params.axis))
    return brolly_lower_rms_norm(lowering);
  return lower_layer_norm(lowering, x, 1, params);
}

// A Skip operator as one primitive, which normalises the sum before it is rounded and so cannot
// overflow there. Leaves the outputs unset if a scale or bias is no vector.
static brolly_status_t lower_whole_skip(brolly_lowering_t* lowering, brolly_value_t* bias,
                                        brolly_value_t* skip_bias, brolly_norm_params_t params) {
  brolly_value_t** inputs = lowering->inputs;
  brolly_value_t* x = inputs[0];
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  if (!fits_kernel(inputs[2], x, -1) || !fits_kernel(bias, x, -1) ||
      !fits_kernel(skip_bias, x, -1)) {
    return NULL;
  }
  brolly_node_t norm = {.op = BROLLY_OP_NORM,
                        .inputs = {x, inputs[2], inputs[1], [BROLLY_NORM_BIAS] = bias, skip_bias},
                        .params.norm = params};
  BROLLY_TRY(brolly_graph_add_value(lowering->graph, x->type, &norm.outputs[1]));
  lowering->outputs[SUM_OUTPUT] = norm.outputs[1];
  return brolly_lower_to(lowering, norm, x->type, &lowering->outputs[0]);
}

// Some exporters name a Skip operator's statistics and never read them. They come from a second
// norm, which is then pruned, so that the first fuses as usual.
static brolly_status_t add_skip_statistics(brolly_lowering_t* lowering,
                                           brolly_norm_params_t params) {
  const brolly_onnx_node_t* node = lowering->node;
  bool is_named = false;
  for (size_t slot = 1; slot < SUM_OUTPUT && slot < node->output_count; ++slot) {
    is_named |= brolly_onnx_is_present(&node->outputs[slot]);
  }
  if (!is_named) return NULL;
  brolly_value_t* result = lowering->outputs[0];
  brolly_rows_params_t rows = {.axis = -1, .kind = params.kind, .epsilon = params.epsilon};
  brolly_status_t status = add_layer_norm(
      lowering, (brolly_node_t){.inputs = {lowering->outputs[SUM_OUTPUT]}, .params.rows = rows});
  lowering->outputs[0] = result;
  return status;
}

brolly_status_t brolly_lower_skip_rms_norm(brolly_lowering_t* lowering) {
  brolly_norm_params_t params = {.epsilon = brolly_float_attribute(lowering, "epsilon", 1e-12f),
                                 .kind = BROLLY_NORM_KIND_RMS};
  brolly_value_t* skip_bias = lowering->inputs[3];
  // A decoder's sum is its residual stream, which has to fit its type anyway. As an addition and a
  // norm it can join the products on both sides.
  const brolly_onnx_node_t* node = lowering->node;
  bool is_residual = node->output_count > SUM_OUTPUT &&
                     brolly_onnx_is_present(&node->outputs[SUM_OUTPUT]) && !skip_bias &&
                     lowering->inputs[2]->is_constant;
  if (lowering->inputs[0]->type == BROLLY_TYPE_F16 && !is_residual) {
    BROLLY_TRY(lower_whole_skip(lowering, NULL, skip_bias, params));
  }
  if (!lowering->outputs[0]) {
    brolly_value_t* sum;
    BROLLY_TRY(lower_skip(lowering, skip_bias, &sum));
    BROLLY_TRY(lower_norm(lowering, sum, 2, params.epsilon));
  }
  return add_skip_statistics(lowering, params);
}

brolly_status_t brolly_lower_skip_layer_norm(brolly_lowering_t* lowering) {
  brolly_norm_params_t params = {.epsilon = brolly_float_attribute(lowering, "epsilon", 1e-12f),
                                 .kind = BROLLY_NORM_KIND_CENTRED};
  BROLLY_TRY(lower_whole_skip(lowering, lowering->inputs[3], lowering->inputs[4], params));
  if (lowering->outputs[0]) return add_skip_statistics(lowering, params);
  brolly_value_t* sum;
  BROLLY_TRY(lower_skip(lowering, lowering->inputs[4], &sum));
  return lower_layer_norm(
      lowering, sum, 2, (brolly_rows_params_t){-1, .kind = params.kind, .epsilon = params.epsilon});
}

// The logarithm of a sum near one would lose its digits, so the ones are counted apart.
static brolly_value_t* softmax_of_doubles(brolly_lowering_t* lowering, brolly_value_t* x,
                                          int64_t axis, bool is_log) {
  brolly_value_t* axes = LIST(axis);
  brolly_value_t* shifted = BINARY(SUB, x, OPERATOR_OF("ReduceMax", x, axes));
  brolly_value_t* terms = UNARY(EXP, shifted);
  if (!is_log) return BINARY(DIV, terms, OPERATOR_OF("ReduceSum", terms, axes));
  brolly_value_t* ones = UNARY(FLOOR, terms);
  brolly_value_t* excess = BINARY(ADD, BINARY(SUB, OPERATOR_OF("ReduceSum", ones, axes), NUMBER(1)),
                                  OPERATOR_OF("ReduceSum", BINARY(SUB, terms, ones), axes));
  brolly_value_t* sum = BINARY(ADD, excess, NUMBER(1));
  brolly_value_t* lost = BINARY(DIV, BINARY(SUB, excess, BINARY(SUB, sum, NUMBER(1))), sum);
  return BINARY(SUB, shifted, BINARY(ADD, UNARY(LOG, sum), lost));
}

// The variant says whether the result is the logarithm.
brolly_status_t brolly_lower_softmax(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS | BROLLY_DOUBLES));
  bool is_old = lowering->node->since_version < 13;
  brolly_rows_params_t params = {brolly_int_attribute(lowering, "axis", is_old ? 1 : -1),
                                 .joins_axes = is_old, .is_log = lowering->variant};
  brolly_value_t* x = lowering->inputs[0];
  if (x->type == BROLLY_TYPE_F64) {
    brolly_value_t* rows =
        is_old ? brolly_formula_along(lowering, "Flatten", params.axis, &x, 1) : x;
    brolly_value_t* y = softmax_of_doubles(lowering, rows, is_old ? 1 : params.axis, params.is_log);
    return brolly_result(lowering, is_old ? RESHAPE(y, SHAPE(x)) : y);
  }
  return brolly_lower_same_type(lowering,
                                (brolly_node_t){.op = BROLLY_OP_SOFTMAX, .params.rows = params});
}
