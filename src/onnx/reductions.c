// Reductions and running sums and products.
#include "kernels/reduce/args.h"
#include "src/graph/constant.h"
#include "src/onnx/formula.h"

// All but the data.
static brolly_status_t read_reduction(brolly_lowering_t* lowering, uint32_t types,
                                      brolly_node_t* node) {
  *node = (brolly_node_t){.op = BROLLY_OP_REDUCE};
  node->params.reduce = (brolly_reduce_params_t){
      .keep_dims = brolly_int_attribute(lowering, "keepdims", 1) != 0,
      .no_axes_means_none = brolly_int_attribute(lowering, "noop_with_empty_axes", 0) != 0};
  BROLLY_TRY(brolly_require_type(lowering, 0, types));
  return brolly_integer_list(lowering, "axes", 1, &node->inputs[1]);
}

static brolly_value_t* reduce(brolly_lowering_t* lowering, brolly_node_t node,
                              brolly_reduction_t reduction, brolly_value_t* x) {
  node.inputs[0] = x;
  node.params.reduce.reduction = reduction;
  bool is_index = node.params.reduce.result >= BROLLY_REDUCE_FIRST_INDEX;
  return brolly_formula_node(lowering, node, is_index ? BROLLY_TYPE_I64 : x->type);
}

brolly_status_t brolly_lower_reduce(brolly_lowering_t* lowering) {
  brolly_node_t node;
  BROLLY_TRY(read_reduction(
      lowering, BROLLY_NUMBERS | BROLLY_DOUBLES | BROLLY_TYPES(BROLLY_TYPE_BOOL), &node));
  return brolly_result(
      lowering, reduce(lowering, node, (brolly_reduction_t)lowering->variant, lowering->inputs[0]));
}

brolly_status_t brolly_lower_reduce_mean(brolly_lowering_t* lowering) {
  brolly_node_t node;
  BROLLY_TRY(read_reduction(lowering, BROLLY_NUMBERS | BROLLY_DOUBLES, &node));
  node.params.reduce.result = BROLLY_REDUCE_MEAN;
  return brolly_result(lowering, reduce(lowering, node, BROLLY_REDUCTION_SUM, lowering->inputs[0]));
}

// The kernels of float64 only add, multiply and compare, so maps do the rest.
static brolly_value_t* reduce_formula_of_doubles(brolly_lowering_t* lowering, brolly_node_t node,
                                                 int op) {
  brolly_value_t* x = lowering->inputs[0];
  if (op == BROLLY_MAP_EXP) {
    // The largest element is taken out first, unless it is infinite.
    brolly_node_t keeping = node;
    keeping.params.reduce.keep_dims = true;
    brolly_value_t* peak = reduce(lowering, keeping, BROLLY_REDUCTION_MAX, x);
    peak = SELECT(BINARY(EQUAL, BINARY(SUB, peak, peak), NUMBER(0)), peak, NUMBER(0));
    x = reduce(lowering, keeping, BROLLY_REDUCTION_SUM, UNARY(EXP, BINARY(SUB, x, peak)));
    // The sum below then only drops axes of length one.
    x = BINARY(ADD, UNARY(LOG, x), peak);
  }
  if (op == BROLLY_MAP_ABS) x = UNARY(ABS, x);
  if (op == BROLLY_MAP_MUL || op == BROLLY_MAP_SQRT) x = BINARY(MUL, x, x);
  x = reduce(lowering, node, BROLLY_REDUCTION_SUM, x);
  return op == BROLLY_MAP_SQRT ? UNARY(SQRT, x) : (op == BROLLY_MAP_LOG ? UNARY(LOG, x) : x);
}

// A function of a sum of functions. The variant is the operation that marks it out.
brolly_status_t brolly_lower_reduce_formula(brolly_lowering_t* lowering) {
  brolly_node_t node;
  BROLLY_TRY(read_reduction(lowering, BROLLY_FLOATS | BROLLY_DOUBLES, &node));
  int op = lowering->variant;
  if (lowering->inputs[0]->type == BROLLY_TYPE_F64) {
    return brolly_result(lowering, reduce_formula_of_doubles(lowering, node, op));
  }
  brolly_reduction_t reduction = BROLLY_REDUCTION_SUM;
  if (op == BROLLY_MAP_ABS) reduction = BROLLY_REDUCTION_SUM_OF_MAGNITUDES;
  if (op == BROLLY_MAP_MUL || op == BROLLY_MAP_SQRT) reduction = BROLLY_REDUCTION_SUM_OF_SQUARES;
  if (op == BROLLY_MAP_EXP) reduction = BROLLY_REDUCTION_LOG_SUM_EXP;
  if (op == BROLLY_MAP_SQRT) node.params.reduce.result = BROLLY_REDUCE_ROOT;
  if (op == BROLLY_MAP_LOG) node.params.reduce.result = BROLLY_REDUCE_LOGARITHM;
  return brolly_result(lowering, reduce(lowering, node, reduction, lowering->inputs[0]));
}

brolly_status_t brolly_lower_arg_extreme(brolly_lowering_t* lowering) {
  brolly_node_t node;
  BROLLY_TRY(read_reduction(lowering, BROLLY_NUMBERS, &node));
  int64_t axis = brolly_int_attribute(lowering, "axis", 0);
  BROLLY_TRY(brolly_constant_from_integers(lowering->graph, &axis, 1, &node.inputs[1]));
  node.params.reduce.result = brolly_int_attribute(lowering, "select_last_index", 0)
                                  ? BROLLY_REDUCE_LAST_INDEX
                                  : BROLLY_REDUCE_FIRST_INDEX;
  return brolly_result(
      lowering, reduce(lowering, node, (brolly_reduction_t)lowering->variant, lowering->inputs[0]));
}

brolly_status_t brolly_lower_size(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_lower_shape(lowering));
  brolly_node_t node = {.op = BROLLY_OP_REDUCE};
  return brolly_result(lowering,
                       reduce(lowering, node, BROLLY_REDUCTION_PRODUCT, lowering->outputs[0]));
}

// The variant says whether it is a product.
brolly_status_t brolly_lower_cumulative(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_NUMBERS | BROLLY_WIDE_TYPES));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  brolly_node_t scan = {
      .op = BROLLY_OP_SCAN,
      .inputs = {lowering->inputs[0], lowering->inputs[1]},
      .params.scan = {brolly_int_attribute(lowering, "exclusive", 0) != 0,
                      brolly_int_attribute(lowering, "reverse", 0) != 0, lowering->variant}};
  return brolly_lower_to(lowering, scan, scan.inputs[0]->type, &lowering->outputs[0]);
}
