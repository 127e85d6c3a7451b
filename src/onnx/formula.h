// Lowering as an expression of elementwise operations, which fusion joins into one map.
//
// After a failure these return a stand-in and leave the error in the lowering, which then fails.
#ifndef BROLLY_ONNX_FORMULA_H_
#define BROLLY_ONNX_FORMULA_H_

#include "src/base/checked.h"
#include "src/onnx/lowering.h"

// For a function whose parameter is called `lowering`.
#define UNARY(op, a) brolly_formula(lowering, BROLLY_MAP_##op, a, NULL)
#define BINARY(op, a, b) brolly_formula(lowering, BROLLY_MAP_##op, a, b)
#define CAST(a, type) brolly_formula_cast(lowering, a, type)
#define SELECT(condition, a, b) brolly_formula_select(lowering, condition, a, b)
// A scalar for use with the first input: of its type, or fp32 if that is a float.
#define NUMBER(number) brolly_formula_number(lowering, number)
// The first output of a standard operator, with the attributes of the node being lowered.
#define OPERATOR_OF(op_type, ...)                                                          \
  brolly_formula_operator(                                                                 \
      lowering, (brolly_inner_operator_t){op_type, (brolly_value_t* const[]){__VA_ARGS__}, \
                                          BROLLY_COUNT_OF(((brolly_value_t*[]){__VA_ARGS__}))})

brolly_value_t* brolly_formula_operator(brolly_lowering_t* lowering, brolly_inner_operator_t inner);

// Any primitive.
brolly_value_t* brolly_formula_node(brolly_lowering_t* lowering, brolly_node_t node,
                                    brolly_type_t type);

// Comparisons give bool. Otherwise a NUMBER takes the type of the other operand.
brolly_value_t* brolly_formula(brolly_lowering_t* lowering, brolly_map_op_t op, brolly_value_t* a,
                               brolly_value_t* b);
brolly_value_t* brolly_formula_cast(brolly_lowering_t* lowering, brolly_value_t* a,
                                    brolly_type_t type);
// `a` where the bool is true, and `b` elsewhere. The result has the type of `a`, unless that is a
// NUMBER.
brolly_value_t* brolly_formula_select(brolly_lowering_t* lowering, brolly_value_t* condition,
                                      brolly_value_t* a, brolly_value_t* b);

brolly_value_t* brolly_formula_number(brolly_lowering_t* lowering, float number);
// Of any type but the 16-bit floats.
brolly_value_t* brolly_formula_scalar(brolly_lowering_t* lowering, brolly_type_t type,
                                      float number);
brolly_value_t* brolly_formula_zero(brolly_lowering_t* lowering, brolly_type_t type);

// Sets the first output.
static inline brolly_status_t brolly_result(brolly_lowering_t* lowering, brolly_value_t* value) {
  lowering->outputs[0] = value;
  return NULL;
}

#endif  // BROLLY_ONNX_FORMULA_H_
