// Linear quantisation.
#include <inttypes.h>

#include "src/onnx/formula.h"

#define CODES (BROLLY_BYTES | BROLLY_TYPES(BROLLY_TYPE_U16) | BROLLY_TYPES(BROLLY_TYPE_I16))
#define NIBBLES (BROLLY_TYPES(BROLLY_ONNX_UINT4) | BROLLY_TYPES(BROLLY_ONNX_INT4))

static brolly_status_t read_layout(brolly_lowering_t* lowering, brolly_node_t* out_node) {
  brolly_value_t** inputs = lowering->inputs;
  int64_t block = brolly_int_attribute(lowering, "block_size", 0);
  if (block < 0 || block > BROLLY_MAX_ELEMENTS) {
    return BROLLY_MALFORMED("block_size %" PRId64 " is out of range", block);
  }
  *out_node = (brolly_node_t){
      .op = BROLLY_OP_QUANTISE,
      .inputs = {inputs[0], inputs[1], inputs[2]},
      .params.quantise = {.axis = brolly_int_attribute(lowering, "axis", 1), .block = block}};
  return brolly_require_type(lowering, BROLLY_QUANTISE_SCALES, BROLLY_FLOATS);
}

static brolly_status_t read_output_type(brolly_lowering_t* lowering, uint32_t types,
                                        brolly_type_t* type) {
  int64_t wanted = brolly_int_attribute(lowering, "output_dtype", 0);
  if (wanted == 0) return NULL;
  if (wanted < 0 || wanted > BROLLY_TYPE_BF16 || !(types & BROLLY_TYPES(wanted))) {
    return BROLLY_DECLINE("output_dtype %s is not supported", brolly_type_name((int32_t)wanted));
  }
  *type = (brolly_type_t)wanted;
  return NULL;
}

brolly_status_t brolly_lower_quantise(brolly_lowering_t* lowering) {
  const brolly_value_t* zeros = lowering->inputs[BROLLY_QUANTISE_ZEROS];
  brolly_type_t type = zeros ? zeros->type : BROLLY_TYPE_U8;
  brolly_node_t node;
  // It concerns only 8-bit floats.
  (void)brolly_int_attribute(lowering, "saturate", 1);
  if (brolly_int_attribute(lowering, "precision", 0) != BROLLY_TYPE_F32) {
    BROLLY_TRY(brolly_only_default(lowering, "precision", 0));
  }
  BROLLY_TRY(read_layout(lowering, &node));
  BROLLY_TRY(read_output_type(lowering, CODES, &type));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_QUANTISE_X, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_QUANTISE_ZEROS, CODES & BROLLY_TYPES(type)));
  node.params.quantise.code_type = type;
  return brolly_lower_to(lowering, node, type, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_dequantise(brolly_lowering_t* lowering) {
  const brolly_onnx_value_t* x = &lowering->node->inputs[BROLLY_QUANTISE_X];
  brolly_type_t type = lowering->inputs[BROLLY_QUANTISE_SCALES]->type;
  brolly_node_t node;
  brolly_quantise_params_t* params = &node.params.quantise;
  BROLLY_TRY(read_layout(lowering, &node));
  BROLLY_TRY(read_output_type(lowering, BROLLY_FLOATS, &type));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_QUANTISE_X,
                                 CODES | NIBBLES | BROLLY_TYPES(BROLLY_TYPE_I32)));
  params->code_type = node.inputs[BROLLY_QUANTISE_X]->type;
  bool in_nibbles = brolly_onnx_is_nibble(x->type);
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_QUANTISE_ZEROS,
                                 BROLLY_TYPES(in_nibbles ? x->type : (int32_t)params->code_type)));
  if (in_nibbles) {
    if (x->rank < 1) return BROLLY_DECLINE("a 4-bit scalar is not supported");
    params->code_type = x->type == BROLLY_ONNX_INT4 ? BROLLY_TYPE_I8 : BROLLY_TYPE_U8;
    params->nibble_rank = x->rank;
    for (int axis = 0; axis < x->rank; ++axis) params->nibble_dims[axis] = x->dims[axis];
  }
  return brolly_lower_to(lowering, node, type, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_dynamic_quantise(brolly_lowering_t* lowering) {
  enum { CODES_OF_X, SCALE, ZERO };
  brolly_value_t** outputs = lowering->outputs;
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_TYPES(BROLLY_TYPE_F32)));
  BROLLY_TRY(brolly_graph_add_value(lowering->graph, BROLLY_TYPE_U8, &outputs[ZERO]));
  brolly_node_t range = {
      .op = BROLLY_OP_CODE_RANGE, .inputs = {lowering->inputs[0]}, .outputs[1] = outputs[ZERO]};
  BROLLY_TRY(brolly_lower_to(lowering, range, BROLLY_TYPE_F32, &outputs[SCALE]));
  outputs[SCALE]->shape.rank = outputs[ZERO]->shape.rank = 0;
  brolly_node_t node = {.op = BROLLY_OP_QUANTISE,
                        .inputs = {lowering->inputs[0], outputs[SCALE], outputs[ZERO]},
                        .params.quantise.code_type = BROLLY_TYPE_U8};
  BROLLY_TRY(brolly_lower_to(lowering, node, BROLLY_TYPE_U8, &outputs[CODES_OF_X]));
  outputs[CODES_OF_X]->shape = lowering->inputs[0]->shape;
  return NULL;
}
