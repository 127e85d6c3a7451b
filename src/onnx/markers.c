// Operators that mark positions: OneHot, EyeLike and Hardmax.
#include <inttypes.h>

#include "src/graph/constant.h"
#include "src/onnx/vectors.h"

static brolly_status_t reshape(brolly_lowering_t* lowering, brolly_reshape_mode_t mode,
                               const int64_t* list, size_t count, brolly_value_t** value) {
  brolly_node_t node = {.op = BROLLY_OP_RESHAPE, .inputs = {*value}, .params.reshape = mode};
  BROLLY_TRY(brolly_constant_from_integers(lowering->graph, list, count, &node.inputs[1]));
  return brolly_lower_to(lowering, node, (*value)->type, value);
}

brolly_status_t brolly_lower_one_hot(brolly_lowering_t* lowering) {
  enum { INDICES, DEPTH, VALUES };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_type(lowering, INDICES, BROLLY_NUMBERS));
  BROLLY_TRY(brolly_require_type(lowering, DEPTH, BROLLY_NUMBERS));
  int64_t axis = brolly_int_attribute(lowering, "axis", -1);
  int rank = inputs[INDICES]->shape.rank;
  if (axis >= 0 && rank < 0) return BROLLY_DECLINE("axis >= 0 needs indices of known rank");
  if (axis < -BROLLY_MAX_RANK || (axis >= 0 && axis > rank)) {
    return BROLLY_MALFORMED("axis %" PRId64 " is out of range", axis);
  }
  if (rank == BROLLY_MAX_RANK) return BROLLY_DECLINE("a rank above %d is not supported", rank);
  if (axis >= 0) axis -= rank + 1;

  brolly_value_t* depth = CAST(inputs[DEPTH], BROLLY_TYPE_I64);
  BROLLY_TRY(reshape(lowering, BROLLY_RESHAPE_ZERO_IS_ZERO, NULL, 0, &depth));
  brolly_value_t* classes = COUNT_ALONG(depth, axis);
  brolly_value_t* indices = CAST(inputs[INDICES], BROLLY_TYPE_I64);
  BROLLY_TRY(reshape(lowering, BROLLY_RESHAPE_UNSQUEEZE, &axis, 1, &indices));
  brolly_value_t* is_hot = BINARY(OR, BINARY(EQUAL, indices, classes),
                                  BINARY(EQUAL, BINARY(ADD, indices, depth), classes));
  brolly_node_t pick = {.op = BROLLY_OP_GATHER,
                        .inputs = {inputs[VALUES], CAST(is_hot, BROLLY_TYPE_I32)}};
  return brolly_lower_to(lowering, pick, inputs[VALUES]->type, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_eye_like(brolly_lowering_t* lowering) {
  int64_t type = brolly_int_attribute(lowering, "dtype", lowering->inputs[0]->type);
  int64_t diagonal = brolly_int_attribute(lowering, "k", 0);
  if (type < 0 || type > BROLLY_TYPE_BF16 ||
      !((BROLLY_NUMBERS | BROLLY_WIDE_TYPES | BROLLY_TYPES(BROLLY_TYPE_BOOL)) &
        BROLLY_TYPES(type))) {
    return BROLLY_DECLINE("a result of type %s is not supported", brolly_type_name((int32_t)type));
  }
  BROLLY_TRY(brolly_lower_shape(lowering));
  brolly_node_t fill = {
      .op = BROLLY_OP_EXPAND,
      .inputs = {brolly_formula_scalar(lowering, BROLLY_TYPE_BOOL, 1), lowering->outputs[0]}};
  brolly_node_t cut = {.op = BROLLY_OP_TRIANGLE,
                       .inputs = {brolly_formula_node(lowering, fill, BROLLY_TYPE_BOOL),
                                  brolly_formula_zero(lowering, BROLLY_TYPE_BOOL)}};
  BROLLY_TRY(brolly_constant_from_integers(lowering->graph, &diagonal, 1, &cut.inputs[2]));
  for (int side = 0; side < 2; ++side) {
    cut.params.is_upper = side;
    cut.inputs[0] = brolly_formula_node(lowering, cut, BROLLY_TYPE_BOOL);
  }
  return brolly_result(lowering, CAST(cut.inputs[0], (brolly_type_t)type));
}

brolly_status_t brolly_lower_hardmax(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  brolly_value_t* x = lowering->inputs[0];
  bool joins_axes = lowering->node->since_version < 13;
  int64_t axis = brolly_int_attribute(lowering, "axis", joins_axes ? 1 : -1);
  brolly_value_t* rows = x;
  if (joins_axes) {
    BROLLY_TRY(reshape(lowering, BROLLY_RESHAPE_FLATTEN, &axis, 1, &rows));
    axis = -1;
  }
  int rank = x->shape.rank;
  if (axis >= 0 && rank < 0) return BROLLY_DECLINE("axis >= 0 needs an input of known rank");
  if (axis < -BROLLY_MAX_RANK || (axis >= 0 && axis >= rank)) {
    return BROLLY_MALFORMED("axis %" PRId64 " is out of range", axis);
  }
  if (axis >= 0) axis -= rank;

  brolly_value_t* places =
      COUNT_ALONG(DIMS(rows, axis, axis == -1 ? BROLLY_MAX_RANK : axis + 1), axis);
  brolly_value_t* peaks = brolly_formula_along(lowering, "ArgMax", axis, &rows, 1);
  brolly_value_t* y = CAST(BINARY(EQUAL, peaks, places), x->type);
  if (joins_axes) y = RESHAPE(y, SHAPE(x));
  return brolly_result(lowering, y);
}
