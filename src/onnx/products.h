// Matrix products, for the lowering of other operators.
#ifndef BROLLY_ONNX_PRODUCTS_H_
#define BROLLY_ONNX_PRODUCTS_H_

#include "src/onnx/lowering.h"

// As MatMul, of two floats of one type.
brolly_status_t brolly_lower_product_of(brolly_lowering_t* lowering, brolly_value_t* a,
                                        brolly_value_t* b, brolly_value_t** out_product);

#endif  // BROLLY_ONNX_PRODUCTS_H_
