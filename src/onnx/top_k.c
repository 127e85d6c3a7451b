// TopK.
#include "src/onnx/images.h"

brolly_status_t brolly_lower_top_k(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_NUMBERS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  // A sorted result will do either way.
  (void)brolly_int_attribute(lowering, "sorted", 1);
  brolly_node_t top = {.op = BROLLY_OP_TOP_K,
                       .inputs[1] = lowering->inputs[1],
                       .params.top_k = {brolly_int_attribute(lowering, "axis", -1),
                                        brolly_int_attribute(lowering, "largest", 1) != 0}};
  if (!top.inputs[1]) {
    int64_t k = brolly_int_attribute(lowering, "k", -1);
    top.inputs[1] = brolly_formula_integers(lowering, &k, 1);
  }
  BROLLY_TRY(brolly_graph_add_value(lowering->graph, BROLLY_TYPE_I64, &top.outputs[1]));
  lowering->outputs[1] = top.outputs[1];
  return brolly_lower_same_type(lowering, top);
}
