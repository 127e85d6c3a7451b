// Both sides of an If join the graph, and a selection picks each result. The plan
// then skips what only the other side needs; see src/plan/branches.c.
#include "src/graph/constant.h"
#include "src/onnx/lowering.h"

// A selection of its own puts the condition on the host before either side begins.
static brolly_status_t lower_condition(brolly_lowering_t* lowering, brolly_value_t** out_value) {
  brolly_node_t select = {.op = BROLLY_OP_SELECT, .inputs = {lowering->inputs[0]}};
  for (int slot = 1; slot <= 2; ++slot) {
    void* truth;
    BROLLY_TRY(
        brolly_constant_create(lowering->graph, BROLLY_TYPE_BOOL, 1, &select.inputs[slot], &truth));
    *(uint8_t*)truth = slot == 1;
  }
  return brolly_lower_to(lowering, select, BROLLY_TYPE_BOOL, out_value);
}

static brolly_status_t lower_branch(brolly_lowering_t* lowering, const char* name,
                                    brolly_value_t** out_results) {
  const brolly_onnx_attribute_t* branch =
      brolly_attribute(lowering, name, BROLLY_ONNX_ATTRIBUTE_GRAPH);
  if (!branch || branch->graph->output_count != lowering->node->output_count) {
    return BROLLY_MALFORMED("%s does not give each of the node's outputs", name);
  }
  return brolly_status_prefix(brolly_lower_subgraph(lowering, branch->graph, out_results), "in %s",
                              name);
}

brolly_status_t brolly_lower_if(brolly_lowering_t* lowering) {
  size_t count = lowering->node->output_count;
  brolly_value_t** if_true = lowering->outputs;
  brolly_value_t** if_false = brolly_graph_allocate(lowering->graph, count, sizeof(*if_false));
  if (!if_false) return brolly_out_of_host_memory();
  brolly_value_t* condition;
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_TYPES(BROLLY_TYPE_BOOL)));
  BROLLY_TRY(lower_condition(lowering, &condition));
  BROLLY_TRY(lower_branch(lowering, "then_branch", if_true));
  BROLLY_TRY(lower_branch(lowering, "else_branch", if_false));
  for (size_t index = 0; index < count; ++index) {
    brolly_value_t* sides[] = {if_true[index], if_false[index]};
    if (sides[0]->type != sides[1]->type || !sides[0]->shapes != !sides[1]->shapes) {
      return BROLLY_MALFORMED("the branches differ in type");
    }
    // A sequence is two values.
    for (brolly_value_t** result = &lowering->outputs[index]; sides[0];
         result = &(*result)->shapes) {
      brolly_node_t select = {.op = BROLLY_OP_SELECT, .inputs = {condition, sides[0], sides[1]}};
      BROLLY_TRY(brolly_lower_to(lowering, select, sides[0]->type, result));
      for (int side = 0; side < 2; ++side) sides[side] = sides[side]->shapes;
    }
  }
  return NULL;
}
