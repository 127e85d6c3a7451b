#include "src/onnx/formula.h"

#include <string.h>

#include "src/graph/constant.h"

static brolly_value_t* unless_failed(brolly_lowering_t* lowering, brolly_status_t status,
                                     brolly_value_t* value) {
  lowering->failure = brolly_status_join(lowering->failure, status);
  if (!lowering->failure) return value;
  lowering->stand_in = (brolly_value_t){.name = "", .type = BROLLY_TYPE_F32};
  return &lowering->stand_in;
}

brolly_value_t* brolly_formula_node(brolly_lowering_t* lowering, brolly_node_t node,
                                    brolly_type_t type) {
  brolly_value_t* result = NULL;
  brolly_status_t status =
      lowering->failure ? NULL : brolly_lower_to(lowering, node, type, &result);
  return unless_failed(lowering, status, result);
}

brolly_value_t* brolly_formula_operator(brolly_lowering_t* lowering,
                                        brolly_inner_operator_t inner) {
  brolly_value_t* results[BROLLY_MAX_NODE_INPUTS] = {0};
  brolly_status_t status = lowering->failure ? NULL : brolly_lower_inner(lowering, inner, results);
  return unless_failed(lowering, status, results[0]);
}

static brolly_value_t* map(brolly_lowering_t* lowering, brolly_map_op_t op, brolly_value_t* a,
                           brolly_value_t* b, brolly_type_t type) {
  brolly_node_t node = {
      .op = BROLLY_OP_MAP, .inputs = {a, b}, .params.map = brolly_map_program(op, a->type, type)};
  return brolly_formula_node(lowering, node, type);
}

brolly_value_t* brolly_formula(brolly_lowering_t* lowering, brolly_map_op_t op, brolly_value_t* a,
                               brolly_value_t* b) {
  bool compares =
      op == BROLLY_MAP_GREATER || op == BROLLY_MAP_GREATER_OR_EQUAL || op == BROLLY_MAP_EQUAL;
  bool is_number = b && a->is_constant && !a->name[0];
  return map(lowering, op, a, b, compares ? BROLLY_TYPE_BOOL : (is_number ? b : a)->type);
}

brolly_value_t* brolly_formula_cast(brolly_lowering_t* lowering, brolly_value_t* a,
                                    brolly_type_t type) {
  return a->type == type ? a : map(lowering, BROLLY_MAP_CAST, a, NULL, type);
}

brolly_value_t* brolly_formula_select(brolly_lowering_t* lowering, brolly_value_t* condition,
                                      brolly_value_t* a, brolly_value_t* b) {
  brolly_type_t type = (a->is_constant && !a->name[0] ? b : a)->type;
  brolly_node_t node = {
      .op = BROLLY_OP_MAP, .inputs = {condition, a, b}, .params.map = brolly_select_program(type)};
  return brolly_formula_node(lowering, node, type);
}

// `bytes` holds the element in its lowest bytes.
static brolly_value_t* scalar(brolly_lowering_t* lowering, brolly_type_t type, const void* bytes) {
  brolly_value_t* value;
  void* data;
  brolly_status_t status = brolly_constant_create(lowering->graph, type, 1, &value, &data);
  if (!status) {
    value->shape.rank = 0;
    memcpy(data, bytes, value->constant.bytes);
  }
  return unless_failed(lowering, status, value);
}

brolly_value_t* brolly_formula_scalar(brolly_lowering_t* lowering, brolly_type_t type,
                                      float number) {
  if (type == BROLLY_TYPE_F32) return scalar(lowering, type, &number);
  if (type == BROLLY_TYPE_F64) return scalar(lowering, type, &(double){number});
  return scalar(lowering, type, &(int64_t){(int64_t)number});
}

brolly_value_t* brolly_formula_number(brolly_lowering_t* lowering, float number) {
  brolly_type_t type = lowering->inputs[0]->type;
  return brolly_formula_scalar(lowering, brolly_type_is_float(type) ? BROLLY_TYPE_F32 : type,
                               number);
}

brolly_value_t* brolly_formula_zero(brolly_lowering_t* lowering, brolly_type_t type) {
  return scalar(lowering, type, &(int64_t){0});
}
