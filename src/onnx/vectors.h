// Shapes, indices and other vectors, for formulas. What comes from shapes alone stays on the host.
#ifndef BROLLY_ONNX_VECTORS_H_
#define BROLLY_ONNX_VECTORS_H_

#include "src/onnx/images.h"

// For a function whose parameter is called `lowering`.
#define INTEGER(number) brolly_formula_scalar(lowering, BROLLY_TYPE_I64, number)
#define LIST(...)                                             \
  brolly_formula_integers(lowering, (int64_t[]){__VA_ARGS__}, \
                          BROLLY_COUNT_OF(((int64_t[]){__VA_ARGS__})))
#define CONCAT(...)                                                 \
  brolly_formula_concat(lowering, (brolly_value_t*[]){__VA_ARGS__}, \
                        BROLLY_COUNT_OF(((brolly_value_t*[]){__VA_ARGS__})))
// A 0 in the shape means 0.
#define RESHAPE(x, shape) brolly_formula_exact_reshape(lowering, x, shape)
#define FLAT(x) RESHAPE(x, LIST(-1))
#define DIMS(x, start, end) brolly_formula_dims(lowering, x, start, end)
#define SHAPE(x) DIMS(x, 0, BROLLY_MAX_RANK)
// Along the first axis. The bounds are lists of one element, or NULL for the ends.
#define PART(x, start, end) brolly_formula_part(lowering, x, start, end)
#define GATHER(x, indices, axis) brolly_formula_gather(lowering, x, indices, axis)
// The sum, or the product, of a vector, as a list of one element.
#define TOTAL(x) brolly_formula_fold(lowering, x, BROLLY_REDUCTION_SUM)
#define PRODUCT(x) brolly_formula_fold(lowering, x, BROLLY_REDUCTION_PRODUCT)
// 0 to count - 1, along an axis that is counted from the end.
#define COUNT_ALONG(count, axis) brolly_formula_count(lowering, count, axis)

brolly_value_t* brolly_formula_concat(brolly_lowering_t* lowering, brolly_value_t* const* parts,
                                      size_t count);
brolly_value_t* brolly_formula_exact_reshape(brolly_lowering_t* lowering, brolly_value_t* x,
                                             brolly_value_t* shape);
brolly_value_t* brolly_formula_dims(brolly_lowering_t* lowering, brolly_value_t* x, int64_t start,
                                    int64_t end);
brolly_value_t* brolly_formula_part(brolly_lowering_t* lowering, brolly_value_t* x,
                                    brolly_value_t* start, brolly_value_t* end);
brolly_value_t* brolly_formula_gather(brolly_lowering_t* lowering, brolly_value_t* x,
                                      brolly_value_t* indices, int64_t axis);
brolly_value_t* brolly_formula_fold(brolly_lowering_t* lowering, brolly_value_t* x,
                                    brolly_reduction_t reduction);
brolly_value_t* brolly_formula_count(brolly_lowering_t* lowering, brolly_value_t* count,
                                     int64_t axis);

// A standard operator whose only attribute is its axis.
brolly_value_t* brolly_formula_along(brolly_lowering_t* lowering, const char* op_type, int64_t axis,
                                     brolly_value_t* const* inputs, size_t input_count);

#endif  // BROLLY_ONNX_VECTORS_H_
