// Reductions and running sums.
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
  BROLLY_TRY(read_reduction(lowering, BROLLY_NUMBERS | BROLLY_TYPES(BROLLY_TYPE_BOOL), &node));
  return brolly_result(
      lowering, reduce(lowering, node, (brolly_reduction_t)lowering->variant, lowering->inputs[0]));
}

brolly_status_t brolly_lower_reduce_mean(brolly_lowering_t* lowering) {
  brolly_node_t node;
  BROLLY_TRY(read_reduction(lowering, BROLLY_NUMBERS, &node));
  node.params.reduce.result = BROLLY_REDUCE_MEAN;
  return brolly_result(lowering, reduce(lowering, node, BROLLY_REDUCTION_SUM, lowering->inputs[0]));
}

// The largest element is taken out first, so that no exponential overflows.
static brolly_value_t* log_sum_exp(brolly_lowering_t* lowering, brolly_node_t node,
                                   brolly_value_t* x) {
  brolly_node_t keeping = node;
  keeping.params.reduce.keep_dims = true;
  brolly_value_t* shift = reduce(lowering, keeping, BROLLY_REDUCTION_MAX, x);
  shift = BINARY(MIN, BINARY(MAX, shift, NUMBER(-__FLT_MAX__)), NUMBER(__FLT_MAX__));
  brolly_value_t* sum =
      reduce(lowering, keeping, BROLLY_REDUCTION_SUM, UNARY(EXP, BINARY(SUB, x, shift)));
  // Reducing axes of length one only drops them.
  return reduce(lowering, node, BROLLY_REDUCTION_SUM, BINARY(ADD, UNARY(LOG, sum), shift));
}

// A function of a sum of functions, in fp32. The variant is the operation that marks it out.
brolly_status_t brolly_lower_reduce_formula(brolly_lowering_t* lowering) {
  brolly_node_t node;
  BROLLY_TRY(read_reduction(lowering, BROLLY_FLOATS, &node));
  brolly_value_t* x = CAST(lowering->inputs[0], BROLLY_TYPE_F32);
  int op = lowering->variant;
  if (op == BROLLY_MAP_ABS) x = UNARY(ABS, x);
  if (op == BROLLY_MAP_MUL || op == BROLLY_MAP_SQRT) x = BINARY(MUL, x, x);
  x = op == BROLLY_MAP_EXP ? log_sum_exp(lowering, node, x)
                           : reduce(lowering, node, BROLLY_REDUCTION_SUM, x);
  if (op == BROLLY_MAP_SQRT) x = UNARY(SQRT, x);
  if (op == BROLLY_MAP_LOG) x = UNARY(LOG, x);
  return brolly_result(lowering, CAST(x, lowering->inputs[0]->type));
}

brolly_status_t brolly_lower_lp_norm(brolly_lowering_t* lowering) {
  brolly_node_t node = {.op = BROLLY_OP_REDUCE, .params.reduce.keep_dims = true};
  int64_t axis = brolly_int_attribute(lowering, "axis", -1);
  int64_t p = brolly_int_attribute(lowering, "p", 2);
  if (p != 1 && p != 2) return BROLLY_MALFORMED("p must be 1 or 2");
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_constant_from_integers(lowering->graph, &axis, 1, &node.inputs[1]));
  brolly_value_t* x = CAST(lowering->inputs[0], BROLLY_TYPE_F32);
  brolly_value_t* norm =
      reduce(lowering, node, BROLLY_REDUCTION_SUM, p == 1 ? UNARY(ABS, x) : BINARY(MUL, x, x));
  if (p == 2) norm = UNARY(SQRT, norm);
  // A row of zeros stays so.
  return brolly_result(lowering,
                       CAST(BINARY(KEEP, BINARY(DIV, x, norm), norm), lowering->inputs[0]->type));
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

brolly_status_t brolly_lower_cum_sum(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_NUMBERS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  brolly_node_t scan = {.op = BROLLY_OP_SCAN,
                        .inputs = {lowering->inputs[0], lowering->inputs[1]},
                        .params.scan = {brolly_int_attribute(lowering, "exclusive", 0) != 0,
                                        brolly_int_attribute(lowering, "reverse", 0) != 0}};
  return brolly_lower_to(lowering, scan, scan.inputs[0]->type, &lowering->outputs[0]);
}
