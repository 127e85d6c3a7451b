// Normalisations.
#include <inttypes.h>

#include "src/onnx/lowering.h"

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
  if (axis != -1 && (axis < 0 || axis != x->shape.rank - 1)) {
    return BROLLY_DECLINE("axis = %" PRId64 " is not supported, only the last", axis);
  }
  BROLLY_TRY(brolly_only_default(lowering, "stash_type", BROLLY_TYPE_F32));
  return lower_norm(lowering, x, 1, brolly_float_attribute(lowering, "epsilon", 1e-5f));
}

// Additions and a norm, which fusion joins to their neighbours or to each other.
brolly_status_t brolly_lower_skip_rms_norm(brolly_lowering_t* lowering) {
  enum { X, SKIP, WEIGHT, BIAS };
  enum { SUM_OUTPUT = 3 };
  brolly_value_t** inputs = lowering->inputs;
  for (int slot = SKIP; slot <= BIAS; ++slot) {
    BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_TYPES(inputs[X]->type)));
  }
  brolly_value_t* sum = inputs[X];
  if (inputs[BIAS]) BROLLY_TRY(brolly_lower_map(lowering, BROLLY_MAP_ADD, sum, inputs[BIAS], &sum));
  BROLLY_TRY(brolly_lower_map(lowering, BROLLY_MAP_ADD, sum, inputs[SKIP], &sum));
  sum->shape = inputs[X]->shape;
  lowering->outputs[SUM_OUTPUT] = sum;
  return lower_norm(lowering, sum, WEIGHT, brolly_float_attribute(lowering, "epsilon", 1e-12f));
}
