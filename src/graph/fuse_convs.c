// Folds into a convolution the residual and the activation after it, in either order, and into a
// channel norm the activation.
#include <math.h>

#include "src/graph/constant.h"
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
        conv->params.conv.activation.function != BROLLY_CONV_IDENTITY;
    brolly_graph_rewrite(graph, add, fused);
    return;
  }
}

// The activation that `map` is, applied after `before`; the identity if the two are not one.
static brolly_conv_activation_t join_activation(brolly_conv_activation_t before,
                                                const brolly_node_t* map, int rank) {
  const brolly_conv_activation_t none = {BROLLY_CONV_IDENTITY};
  bool is_first = before.function == BROLLY_CONV_IDENTITY;
  if (is_first && brolly_is_map(map, BROLLY_MAP_SILU)) {
    return (brolly_conv_activation_t){BROLLY_CONV_SILU};
  }
  const brolly_value_t* operand = map->inputs[1];
  float number;
  if (!operand || operand->shape.rank > rank || !brolly_constant_floats(operand, 1, &number) ||
      isnan(number)) {
    return none;
  }
  if (is_first && brolly_is_map(map, BROLLY_MAP_PRELU)) {
    return (brolly_conv_activation_t){BROLLY_CONV_LEAKY, number};
  }
  if (is_first && brolly_is_map(map, BROLLY_MAP_MAX)) {
    return (brolly_conv_activation_t){BROLLY_CONV_CLAMP, number, INFINITY};
  }
  if ((is_first || before.function == BROLLY_CONV_CLAMP) && brolly_is_map(map, BROLLY_MAP_MIN)) {
    return (brolly_conv_activation_t){BROLLY_CONV_CLAMP, is_first ? -INFINITY : before.low,
                                      is_first || number < before.high ? number : before.high};
  }
  return none;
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
    brolly_conv_activation_t* activation = &fused.params.channel_norm.activation;
    *activation = join_activation(*activation, node, 1);
    if (activation->function != BROLLY_CONV_IDENTITY) brolly_graph_rewrite(graph, node, fused);
    return NULL;
  }
  const brolly_node_t* conv = brolly_sole_producer(node->inputs[0], BROLLY_OP_CONV);
  if (!conv || conv->params.conv.residual_is_last) return NULL;
  brolly_node_t fused = *conv;
  brolly_conv_params_t* params = &fused.params.conv;
  params->activation = join_activation(params->activation, node, params->stencil.rank + 2);
  if (params->activation.function != BROLLY_CONV_IDENTITY) brolly_graph_rewrite(graph, node, fused);
  return NULL;
}
