// What the operators that take a quantised weight share.
#ifndef BROLLY_ONNX_PRODUCTS_H_
#define BROLLY_ONNX_PRODUCTS_H_

#include "src/onnx/lowering.h"

// Checks of a quantised weight: its bits, its block's size, and that its sizes suit its order.
brolly_status_t brolly_check_code_bits(int64_t bits);
brolly_status_t brolly_check_block(int64_t block);
brolly_status_t brolly_check_code_order(const brolly_stored_format_t* stored, int64_t rows);

#endif  // BROLLY_ONNX_PRODUCTS_H_
