#include "src/graph/codes.h"

#include "src/graph/passes.h"

bool brolly_match_dequantised(const brolly_value_t* reals, int axis, brolly_codes_t* out_codes) {
  const brolly_node_t* node = brolly_producer(reals, BROLLY_OP_QUANTISE);
  if (!node) return false;
  const brolly_quantise_params_t* params = &node->params.quantise;
  brolly_codes_t found = {node->inputs[BROLLY_QUANTISE_X], node->inputs[BROLLY_QUANTISE_SCALES],
                          node->inputs[BROLLY_QUANTISE_ZEROS]};
  if (!brolly_type_is_byte(found.codes->type) || params->nibble_rank || params->block) return false;
  *out_codes = found;
  if (brolly_is_one_number(found.scale) && brolly_is_one_number(found.zero)) return true;
  int rank = found.codes->shape.rank;
  return rank >= 2 && axis < rank && params->axis >= -rank && params->axis < rank &&
         brolly_wrap_axis(params->axis, rank) == brolly_wrap_axis(axis, rank);
}

brolly_filter_t brolly_code_matrices(const brolly_shape_t* shape, brolly_type_t type,
                                     bool is_transposed) {
  int batch_rank = shape->rank > 2 ? shape->rank - 2 : 0;
  const int64_t* dims = shape->dims + batch_rank;
  brolly_filter_t matrices = {.groups = (int32_t)brolly_shape_span(shape, 0, batch_rank),
                              .outputs = shape->rank > 1 ? (int32_t)dims[!is_transposed] : 1,
                              .inputs = (int32_t)dims[is_transposed],
                              .size = {1, 1, 1},
                              .type = type};
  matrices.transposed_taps = !is_transposed || brolly_filter_is_depthwise(&matrices);
  return matrices;
}
