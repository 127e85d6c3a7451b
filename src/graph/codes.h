// Finds tensors of 8-bit codes in a graph, for the primitives that multiply them as they are.
#ifndef BROLLY_GRAPH_CODES_H_
#define BROLLY_GRAPH_CODES_H_

#include "kernels/integer/args.h"
#include "src/graph/graph.h"

// The scale and the zero point may be NULL.
typedef struct brolly_codes_t {
  brolly_value_t* codes;
  brolly_value_t* scale;
  brolly_value_t* zero;
} brolly_codes_t;

// Whether `value` is absent, or declared to be one number that adds no axis to a vector.
static inline bool brolly_is_one_number(const brolly_value_t* value) {
  return !value || (value->shape.rank <= 1 && brolly_shape_count(&value->shape) == 1);
}

// Whether `reals` are dequantised bytes with one scale, or else one for each index of `axis`. No
// tensor has the axis BROLLY_MAX_RANK.
bool brolly_match_dequantised(const brolly_value_t* reals, int axis, brolly_codes_t* out_codes);

// The second operand of a product, of at most BROLLY_MAX_GEMM_EXTENT along any axis or in matrices,
// as brolly_pack_codes_t takes it. If `is_transposed`, it is one matrix of [n, k].
brolly_filter_t brolly_code_matrices(const brolly_shape_t* shape, brolly_type_t type,
                                     bool is_transposed);

#endif  // BROLLY_GRAPH_CODES_H_
