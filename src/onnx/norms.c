// Normalisations and softmax.
#include <inttypes.h>

#include "src/onnx/formula.h"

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
  enum { SUM_OUTPUT = 3 };
  brolly_value_t* x = lowering->inputs[0];
  *out_sum = lowering->outputs[SUM_OUTPUT] =
      BINARY(ADD, bias ? BINARY(ADD, x, bias) : x, lowering->inputs[1]);
  (*out_sum)->shape = x->shape;
  return brolly_require_alike(lowering, BROLLY_FLOATS);
}

brolly_status_t brolly_lower_skip_rms_norm(brolly_lowering_t* lowering) {
  brolly_value_t* sum;
  BROLLY_TRY(lower_skip(lowering, lowering->inputs[3], &sum));
  return lower_norm(lowering, sum, 2, brolly_float_attribute(lowering, "epsilon", 1e-12f));
}

// Whether the kernel can apply the operand itself: it is NULL, or a vector along the last axis.
static bool fits_kernel(const brolly_value_t* operand, const brolly_value_t* x, int64_t axis) {
  return !operand || (operand->shape.rank == 1 && operand->shape.dims[0] > 1 &&
                      operand->type == x->type && is_last_axis(x, axis));
}

static brolly_status_t lower_layer_norm(brolly_lowering_t* lowering, brolly_value_t* x,
                                        int weight_slot, brolly_rows_params_t params) {
  brolly_value_t* weight = lowering->inputs[weight_slot];
  brolly_value_t* bias = lowering->inputs[weight_slot + 1];
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  BROLLY_TRY(brolly_only_default(lowering, "stash_type", BROLLY_TYPE_F32));
  bool fits = fits_kernel(weight, x, params.axis) && fits_kernel(bias, x, params.axis);
  brolly_node_t norm = {.op = BROLLY_OP_LAYER_NORM,
                        .name = lowering->name,
                        .inputs = {x, fits ? weight : NULL, fits ? bias : NULL},
                        .params.rows = params};
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    BROLLY_TRY(brolly_graph_add_value(lowering->graph, slot ? BROLLY_TYPE_F32 : x->type,
                                      &norm.outputs[slot]));
    lowering->outputs[slot] = norm.outputs[slot];
  }
  BROLLY_TRY(brolly_graph_insert(lowering->graph, NULL, &norm));
  if (fits) return NULL;
  brolly_value_t* scaled = BINARY(MUL, norm.outputs[0], weight);
  return brolly_result(lowering, bias ? BINARY(ADD, scaled, bias) : scaled);
}

// The variant says whether the mean is subtracted.
brolly_status_t brolly_lower_layer_norm(brolly_lowering_t* lowering) {
  brolly_value_t* x = lowering->inputs[0];
  brolly_rows_params_t params = {.axis = brolly_int_attribute(lowering, "axis", -1),
                                 .is_centred = lowering->variant,
                                 .epsilon = brolly_float_attribute(lowering, "epsilon", 1e-5f)};
  if (!params.is_centred && fits_kernel(lowering->inputs[1], x, params.axis))
    return brolly_lower_rms_norm(lowering);
  return lower_layer_norm(lowering, x, 1, params);
}

brolly_status_t brolly_lower_skip_layer_norm(brolly_lowering_t* lowering) {
  brolly_value_t* sum;
  BROLLY_TRY(lower_skip(lowering, lowering->inputs[4], &sum));
  brolly_rows_params_t params = {.axis = -1,
                                 .is_centred = true,
                                 .epsilon = brolly_float_attribute(lowering, "epsilon", 1e-12f)};
  return lower_layer_norm(lowering, sum, 2, params);
}

// The variant says whether the result is the logarithm.
brolly_status_t brolly_lower_softmax(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  bool is_old = lowering->node->since_version < 13;
  brolly_rows_params_t params = {brolly_int_attribute(lowering, "axis", is_old ? 1 : -1),
                                 .joins_axes = is_old, .is_log = lowering->variant};
  return brolly_lower_same_type(lowering,
                                (brolly_node_t){.op = BROLLY_OP_SOFTMAX, .params.rows = params});
}
