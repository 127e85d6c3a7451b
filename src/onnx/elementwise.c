// Elementwise operators and reductions.
#include <string.h>

#include "src/onnx/lowering.h"

static brolly_status_t require_numbers_alike(const brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_NUMBERS));
  return brolly_require_type(lowering, 1, BROLLY_TYPES(lowering->inputs[0]->type));
}

static brolly_status_t lower_retyping(brolly_lowering_t* lowering, brolly_map_op_t op,
                                      brolly_type_t type) {
  brolly_node_t map = {.op = BROLLY_OP_MAP,
                       .inputs = {lowering->inputs[0], lowering->inputs[1]},
                       .params.map = brolly_map_program(op, lowering->inputs[0]->type, type)};
  return brolly_lower_to(lowering, map, type, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_arithmetic(brolly_lowering_t* lowering) {
  BROLLY_TRY(require_numbers_alike(lowering));
  return lower_retyping(lowering, (brolly_map_op_t)lowering->variant, lowering->inputs[0]->type);
}

brolly_status_t brolly_lower_comparison(brolly_lowering_t* lowering) {
  BROLLY_TRY(require_numbers_alike(lowering));
  return lower_retyping(lowering, (brolly_map_op_t)lowering->variant, BROLLY_TYPE_BOOL);
}

// A second input is a bias.
brolly_status_t brolly_lower_activation(brolly_lowering_t* lowering) {
  brolly_value_t* x = lowering->inputs[0];
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_TYPES(x->type)));
  if (lowering->inputs[1]) {
    BROLLY_TRY(brolly_lower_map(lowering, BROLLY_MAP_ADD, x, lowering->inputs[1], &x));
  }
  return brolly_lower_map(lowering, (brolly_map_op_t)lowering->variant, x, NULL,
                          &lowering->outputs[0]);
}

brolly_status_t brolly_lower_gelu(brolly_lowering_t* lowering) {
  const char* approximate = brolly_string_attribute(lowering, "approximate", "none");
  bool is_exact = strcmp(approximate, "none") == 0;
  if (!is_exact && strcmp(approximate, "tanh") != 0) {
    return BROLLY_DECLINE("approximate = '%s' is not supported", approximate);
  }
  lowering->variant = is_exact ? BROLLY_MAP_GELU : BROLLY_MAP_GELU_TANH;
  return brolly_lower_activation(lowering);
}

brolly_status_t brolly_lower_cast(brolly_lowering_t* lowering) {
  const uint32_t types = BROLLY_NUMBERS | BROLLY_TYPES(BROLLY_TYPE_BOOL);
  // These two concern only 8-bit floats.
  (void)brolly_int_attribute(lowering, "saturate", 1);
  (void)brolly_string_attribute(lowering, "round_mode", "");
  int64_t to = brolly_int_attribute(lowering, "to", 0);
  if (to < 0 || to > BROLLY_TYPE_BF16 || !(types & BROLLY_TYPES(to))) {
    return BROLLY_DECLINE("a cast to %s is not supported", brolly_type_name((int32_t)to));
  }
  BROLLY_TRY(brolly_require_type(lowering, 0, types));
  if (to == lowering->inputs[0]->type) return brolly_lower_identity(lowering);
  return lower_retyping(lowering, BROLLY_MAP_CAST, (brolly_type_t)to);
}

brolly_status_t brolly_lower_reduce(brolly_lowering_t* lowering) {
  brolly_node_t reduce = {.op = BROLLY_OP_REDUCE, .inputs = {lowering->inputs[0]}};
  reduce.params.reduce = (brolly_reduce_params_t){
      .reduction = (brolly_reduction_t)lowering->variant,
      .keep_dims = brolly_int_attribute(lowering, "keepdims", 1) != 0,
      .no_axes_means_none = brolly_int_attribute(lowering, "noop_with_empty_axes", 0) != 0};
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS | BROLLY_INDICES));
  BROLLY_TRY(brolly_integer_list(lowering, "axes", 1, &reduce.inputs[1]));
  return brolly_lower_to(lowering, reduce, reduce.inputs[0]->type, &lowering->outputs[0]);
}
