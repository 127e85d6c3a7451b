// Operators that choose or rearrange elements, of any type.
#include <inttypes.h>

#include "src/onnx/lowering.h"

// Each piece checks all the sizes, so the cost grows with the square of this.
#define MAX_SPLIT_PIECES 4096

brolly_status_t brolly_lower_identity(brolly_lowering_t* lowering) {
  lowering->outputs[0] = lowering->inputs[0];
  return NULL;
}

brolly_status_t brolly_lower_reshape(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  brolly_node_t reshape = {.op = BROLLY_OP_RESHAPE, .inputs[1] = lowering->inputs[1]};
  reshape.params.reshape = brolly_int_attribute(lowering, "allowzero", 0)
                               ? BROLLY_RESHAPE_ZERO_IS_ZERO
                               : BROLLY_RESHAPE_ZERO_COPIES;
  return brolly_lower_same_type(lowering, reshape);
}

brolly_status_t brolly_lower_change_rank(brolly_lowering_t* lowering) {
  brolly_node_t reshape = {.op = BROLLY_OP_RESHAPE,
                           .params.reshape = (brolly_reshape_mode_t)lowering->variant};
  BROLLY_TRY(brolly_integer_list(lowering, "axes", 1, &reshape.inputs[1]));
  if (!reshape.inputs[1] && lowering->variant == BROLLY_RESHAPE_UNSQUEEZE) {
    return BROLLY_MALFORMED("the axes are missing");
  }
  return brolly_lower_same_type(lowering, reshape);
}

brolly_status_t brolly_lower_shape(brolly_lowering_t* lowering) {
  brolly_node_t shape = {.op = BROLLY_OP_SHAPE,
                         .inputs = {lowering->inputs[0]},
                         .params.shape = {brolly_int_attribute(lowering, "start", 0),
                                          brolly_int_attribute(lowering, "end", BROLLY_MAX_RANK)}};
  return brolly_lower_to(lowering, shape, BROLLY_TYPE_I64, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_transpose(brolly_lowering_t* lowering) {
  brolly_node_t transpose = {.op = BROLLY_OP_TRANSPOSE};
  const brolly_onnx_attribute_t* perm =
      brolly_attribute(lowering, "perm", BROLLY_ONNX_ATTRIBUTE_INTS);
  size_t rank = perm ? perm->count : 0;
  if (rank > BROLLY_MAX_RANK) return BROLLY_DECLINE("the rank is above %d", BROLLY_MAX_RANK);
  uint32_t seen = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    int64_t from = perm->ints[axis];
    if (from < 0 || from >= (int64_t)rank || seen >> from & 1) {
      return BROLLY_MALFORMED("perm is not a permutation");
    }
    seen |= 1u << from;
    transpose.params.transpose.permutation[axis] = (int32_t)from;
  }
  transpose.params.transpose.rank = (int32_t)rank;
  return brolly_lower_same_type(lowering, transpose);
}

brolly_status_t brolly_lower_split(brolly_lowering_t* lowering) {
  int64_t pieces = (int64_t)lowering->node->output_count;
  if (pieces > MAX_SPLIT_PIECES) return BROLLY_DECLINE("more than %d outputs", MAX_SPLIT_PIECES);
  int64_t declared = brolly_int_attribute(lowering, "num_outputs", pieces);
  if (declared != pieces) {
    return BROLLY_MALFORMED("num_outputs is %" PRId64 ", but there are %" PRId64, declared, pieces);
  }
  brolly_node_t split = {
      .op = BROLLY_OP_SPLIT,
      .inputs = {lowering->inputs[0]},
      .params.split = {.axis = brolly_int_attribute(lowering, "axis", 0),
                       .pieces = (int32_t)pieces,
                       .last_may_be_short = lowering->node->since_version >= 18}};
  BROLLY_TRY(brolly_integer_list(lowering, "split", 1, &split.inputs[1]));
  for (int piece = 0; piece < pieces; ++piece) {
    split.params.split.piece = piece;
    BROLLY_TRY(brolly_lower_to(lowering, split, split.inputs[0]->type, &lowering->outputs[piece]));
  }
  return NULL;
}

brolly_status_t brolly_lower_gather(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  brolly_value_t* indices = lowering->inputs[1];
  brolly_node_t gather = {.op = BROLLY_OP_GATHER, .inputs[1] = indices};
  gather.params.gather = (brolly_gather_params_t){
      .axis = brolly_int_attribute(lowering, "axis", 0),
      .picks_one = indices->is_constant && brolly_shape_count(&indices->shape) == 1};
  return brolly_lower_same_type(lowering, gather);
}
