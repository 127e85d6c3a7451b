#include "src/onnx/vectors.h"

brolly_value_t* brolly_formula_along(brolly_lowering_t* lowering, const char* op_type, int64_t axis,
                                     brolly_value_t* const* inputs, size_t input_count) {
  brolly_onnx_attribute_t along = {"axis", BROLLY_ONNX_ATTRIBUTE_INT, 1, &axis};
  return brolly_formula_operator(
      lowering, (brolly_inner_operator_t){op_type, inputs, input_count, &along, 1});
}

brolly_value_t* brolly_formula_concat(brolly_lowering_t* lowering, brolly_value_t* const* parts,
                                      size_t count) {
  return brolly_formula_along(lowering, "Concat", 0, parts, count);
}

brolly_value_t* brolly_formula_gather(brolly_lowering_t* lowering, brolly_value_t* x,
                                      brolly_value_t* indices, int64_t axis) {
  return brolly_formula_along(lowering, "Gather", axis, (brolly_value_t*[]){x, indices}, 2);
}

brolly_value_t* brolly_formula_exact_reshape(brolly_lowering_t* lowering, brolly_value_t* x,
                                             brolly_value_t* shape) {
  brolly_node_t node = {
      .op = BROLLY_OP_RESHAPE, .inputs = {x, shape}, .params.reshape = BROLLY_RESHAPE_ZERO_IS_ZERO};
  return brolly_formula_node(lowering, node, x->type);
}

brolly_value_t* brolly_formula_dims(brolly_lowering_t* lowering, brolly_value_t* x, int64_t start,
                                    int64_t end) {
  brolly_node_t shape = {.op = BROLLY_OP_SHAPE, .inputs = {x}, .params.shape = {start, end}};
  return brolly_formula_node(lowering, shape, BROLLY_TYPE_I64);
}

brolly_value_t* brolly_formula_part(brolly_lowering_t* lowering, brolly_value_t* x,
                                    brolly_value_t* start, brolly_value_t* end) {
  brolly_node_t slice = {.op = BROLLY_OP_SLICE,
                         .inputs = {x, start ? start : LIST(0), end ? end : LIST(INT64_MAX)}};
  return brolly_formula_node(lowering, slice, x->type);
}

brolly_value_t* brolly_formula_fold(brolly_lowering_t* lowering, brolly_value_t* x,
                                    brolly_reduction_t reduction) {
  brolly_node_t reduce = {.op = BROLLY_OP_REDUCE,
                          .inputs = {x},
                          .params.reduce = {.reduction = reduction, .keep_dims = true}};
  return brolly_formula_node(lowering, reduce, x->type);
}

brolly_value_t* brolly_formula_count(brolly_lowering_t* lowering, brolly_value_t* count,
                                     int64_t axis) {
  static const int64_t column[BROLLY_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1};
  brolly_node_t range = {.op = BROLLY_OP_RANGE, .inputs = {INTEGER(0), count, INTEGER(1)}};
  brolly_value_t* numbers = brolly_formula_node(lowering, range, BROLLY_TYPE_I64);
  return RESHAPE(numbers, brolly_formula_integers(lowering, column, (int)-axis));
}
