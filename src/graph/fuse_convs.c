// Folds into a convolution the residual and the activation after it, in either order, and into a
// channel norm the activation.
#include "src/graph/passes.h"

static void fold_residual(brolly_graph_t* graph, brolly_node_t* add) {
  for (int side = 1; side >= 0; --side) {
    const brolly_node_t* conv = brolly_sole_producer(add->inputs[side], BROLLY_OP_CONV);
    brolly_value_t* other = add->inputs[1 - side];
    if (!conv || conv->inputs[BROLLY_CONV_RESIDUAL]) continue;
    // One that is known to be broadcast is better off in a map, which can take in what follows.
    const brolly_shape_t* shape = &conv->outputs[0]->shape;
    bool differs = other->is_constant || other->type != conv->outputs[0]->type;
    for (int axis = 1; axis < shape->rank && shape->rank == other->shape.rank; ++axis) {
      differs |= (shape->dims[axis] == 1) != (other->shape.dims[axis] == 1);
    }
    if (differs) continue;
    brolly_node_t fused = *conv;
    fused.inputs[BROLLY_CONV_RESIDUAL] = other;
    fused.params.conv.residual_is_last =
        conv->params.conv.activation.kind != BROLLY_ACTIVATION_NONE;
    brolly_graph_rewrite(graph, add, fused);
    return;
  }
}

brolly_status_t brolly_fold_into_conv(brolly_graph_t* graph, brolly_node_t* node) {
  if (brolly_is_map(node, BROLLY_MAP_ADD)) {
    fold_residual(graph, node);
    return NULL;
  }
  if (node->op != BROLLY_OP_MAP) return NULL;
  const brolly_node_t* norm = brolly_sole_producer(node->inputs[0], BROLLY_OP_CHANNEL_NORM);
  if (norm) {
    brolly_node_t fused = *norm;
    brolly_activation_t* activation = &fused.params.channel_norm.activation;
    *activation = brolly_join_activation(*activation, node, 1);
    if (activation->kind != BROLLY_ACTIVATION_NONE) brolly_graph_rewrite(graph, node, fused);
    return NULL;
  }
  const brolly_node_t* conv = brolly_sole_producer(node->inputs[0], BROLLY_OP_CONV);
  if (!conv || conv->params.conv.residual_is_last) return NULL;
  brolly_node_t fused = *conv;
  brolly_conv_params_t* params = &fused.params.conv;
  params->activation = brolly_join_activation(params->activation, node, params->stencil.rank + 2);
  if (params->activation.kind != BROLLY_ACTIVATION_NONE) brolly_graph_rewrite(graph, node, fused);
  return NULL;
}
