// Products and convolutions of 8-bit codes, for the operators that are or contain one.
#ifndef BROLLY_ONNX_INTEGERS_H_
#define BROLLY_ONNX_INTEGERS_H_

#include "src/graph/codes.h"
#include "src/onnx/formula.h"

typedef struct brolly_integer_product_t {
  brolly_codes_t a;
  brolly_codes_t b;
  brolly_value_t* bias;  // NULL, or a vector: of int32 to join the sums, of floats to follow scales
  brolly_value_t* y_scale;  // if the result is codes, like the next
  brolly_value_t* y_zero;
  brolly_type_t type;  // of the result
  bool transposes_b;
} brolly_integer_product_t;

// For formulas. As MatMul, and as Conv with the node's attributes on an image with channels first.
brolly_value_t* brolly_formula_integer_matmul(brolly_lowering_t* lowering,
                                              brolly_integer_product_t product);
brolly_value_t* brolly_formula_integer_conv(brolly_lowering_t* lowering,
                                            brolly_integer_product_t product);

// If both inputs of a MatMul, Gemm or Conv are dequantised bytes whose scales can follow the sums,
// these set the output to the product of the codes, and return true.
bool brolly_lower_dequantised_matmul(brolly_lowering_t* lowering, bool transposes_a,
                                     bool transposes_b);
bool brolly_lower_dequantised_conv(brolly_lowering_t* lowering);

#endif  // BROLLY_ONNX_INTEGERS_H_
