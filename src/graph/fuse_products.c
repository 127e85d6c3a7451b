// Folds into a product the norm before it, and the bias, activation, gate and residual after it.
#include <stdlib.h>

#include "src/graph/passes.h"

bool brolly_are_sibling_products(const brolly_node_t* a, const brolly_node_t* b) {
  const brolly_weight_format_t* left = &a->weight->format;
  const brolly_weight_format_t* right = &b->weight->format;
  if (a->weight->expanded_from.bits || b->weight->expanded_from.bits) return false;
  return a->inputs[BROLLY_PRODUCT_X] == b->inputs[BROLLY_PRODUCT_X] && a->weight->part_count == 1 &&
         b->weight->part_count == 1 && a->weight->transposed == b->weight->transposed &&
         left->k == right->k && left->bits == right->bits && left->block == right->block &&
         left->has_zero_points == right->has_zero_points;
}

// The product that makes `value` for one consumer, if more can follow its last step.
static const brolly_node_t* open_product(const brolly_value_t* value) {
  const brolly_node_t* product = brolly_sole_producer(value, BROLLY_OP_PRODUCT);
  return product && !product->inputs[BROLLY_PRODUCT_RESIDUAL] ? product : NULL;
}

static bool is_linear(const brolly_node_t* product) {
  return product->params.product.activation == BROLLY_ACTIVATION_NONE &&
         !product->weight->format.gated;
}

static void fold_addition(brolly_graph_t* graph, brolly_node_t* add) {
  // The second operand first: in a residual stream it is the newer.
  for (int side = 1; side >= 0; --side) {
    const brolly_node_t* product = open_product(add->inputs[side]);
    brolly_value_t* other = add->inputs[1 - side];
    if (!product || other->type != product->weight->format.type) continue;
    bool is_bias = is_linear(product) && !product->inputs[BROLLY_PRODUCT_BIAS] &&
                   brolly_is_constant_vector(other, product->weight->format.n);
    brolly_node_t fused = *product;
    fused.inputs[is_bias ? BROLLY_PRODUCT_BIAS : BROLLY_PRODUCT_RESIDUAL] = other;
    brolly_graph_rewrite(graph, add, fused);
    return;
  }
}

static void fold_activation(brolly_graph_t* graph, brolly_node_t* map,
                            brolly_activation_t activation) {
  const brolly_node_t* product = open_product(map->inputs[0]);
  if (!product || !is_linear(product)) return;
  brolly_node_t fused = *product;
  fused.params.product.activation = activation;
  brolly_graph_rewrite(graph, map, fused);
}

static brolly_status_t fold_gate(brolly_graph_t* graph, brolly_node_t* mul) {
  for (int side = 0; side < 2; ++side) {
    const brolly_node_t* gate = open_product(mul->inputs[side]);
    const brolly_node_t* up = open_product(mul->inputs[1 - side]);
    if (!gate || !up || !is_linear(up) || up->inputs[BROLLY_PRODUCT_BIAS]) continue;
    if (!brolly_are_sibling_products(gate, up)) continue;
    if (gate->weight->format.n != up->weight->format.n) continue;
    brolly_weight_t weight = *gate->weight;
    weight.format.gated = 1;
    weight.parts[weight.part_count++] = up->weight->parts[0];
    brolly_node_t fused = *gate;
    BROLLY_TRY(brolly_graph_intern_weight(graph, &weight, &fused.weight));
    brolly_graph_rewrite(graph, mul, fused);
    break;
  }
  return NULL;
}

// Whether the shapes are declared to differ at most in their last dimension, given that they have
// equally many rows.
static bool have_same_rows(const brolly_shape_t* a, const brolly_shape_t* b) {
  int unknown = 0;
  for (int axis = 0; a->rank == b->rank && axis < a->rank - 1; ++axis) {
    if (a->dims[axis] != b->dims[axis] || a->dims[axis] == 0) return false;
    unknown += a->dims[axis] == BROLLY_UNKNOWN;
  }
  return a->rank == b->rank && a->rank > 0 && unknown <= 1;
}

// ONNX Runtime turns a product and its bias into a Gemm between two reshapes, which would keep
// everything else from joining it.
static void fold_reshapes(brolly_graph_t* graph, brolly_node_t* outer) {
  const brolly_node_t* product = open_product(outer->inputs[0]);
  const brolly_node_t* inner =
      product ? brolly_producer(product->inputs[BROLLY_PRODUCT_X], BROLLY_OP_RESHAPE) : NULL;
  if (!inner) return;
  const brolly_shape_t* x = &inner->inputs[0]->shape;
  const brolly_shape_t* y = &outer->outputs[0]->shape;
  if (!have_same_rows(x, y) || brolly_shape_last(x) != product->weight->format.k ||
      brolly_shape_last(y) != product->weight->format.n) {
    return;
  }
  brolly_node_t fused = *product;
  fused.inputs[BROLLY_PRODUCT_X] = inner->inputs[0];
  brolly_graph_rewrite(graph, outer, fused);
}

brolly_status_t brolly_fold_into_product(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op == BROLLY_OP_RESHAPE) {
    fold_reshapes(graph, node);
  } else if (brolly_is_map(node, BROLLY_MAP_ADD)) {
    fold_addition(graph, node);
  } else if (brolly_is_map(node, BROLLY_MAP_SILU)) {
    fold_activation(graph, node, BROLLY_ACTIVATION_SILU);
  } else if (brolly_is_map(node, BROLLY_MAP_GELU_TANH)) {
    fold_activation(graph, node, BROLLY_ACTIVATION_GELU_TANH);
  } else if (brolly_is_map(node, BROLLY_MAP_GELU)) {
    fold_activation(graph, node, BROLLY_ACTIVATION_GELU);
  } else if (brolly_is_map(node, BROLLY_MAP_MUL)) {
    return fold_gate(graph, node);
  }
  return NULL;
}

// The norm that makes the product's input, if the product could do its work.
static const brolly_node_t* foldable_norm(const brolly_node_t* node) {
  if (node->op != BROLLY_OP_PRODUCT || node->inputs[BROLLY_PRODUCT_NORM_WEIGHT]) return NULL;
  const brolly_node_t* norm = brolly_producer(node->inputs[BROLLY_PRODUCT_X], BROLLY_OP_NORM);
  if (!norm || norm->inputs[BROLLY_NORM_SKIP]) return NULL;
  const brolly_weight_format_t* format = &node->weight->format;
  const brolly_value_t* weight = norm->inputs[BROLLY_NORM_WEIGHT];
  bool fits = norm->inputs[BROLLY_NORM_X]->type == format->type && weight->type == format->type &&
              brolly_is_constant_vector(weight, format->k);
  return fits ? norm : NULL;
}

brolly_status_t brolly_fold_norms_into_products(brolly_graph_t* graph) {
  int32_t* takers = calloc((size_t)graph->value_count + 1, sizeof(*takers));
  if (!takers) return brolly_out_of_host_memory();
  BROLLY_FOR_NODES(node, graph) {
    if (foldable_norm(node)) ++takers[node->inputs[BROLLY_PRODUCT_X]->index];
  }
  BROLLY_FOR_NODES(node, graph) {
    const brolly_node_t* norm = foldable_norm(node);
    if (!norm || takers[norm->outputs[0]->index] != norm->outputs[0]->uses) continue;
    --takers[norm->outputs[0]->index];
    node->params.product.norm = norm->params.norm;
    brolly_graph_set_input(graph, node, BROLLY_PRODUCT_NORM_WEIGHT,
                           norm->inputs[BROLLY_NORM_WEIGHT]);
    brolly_graph_set_input(graph, node, BROLLY_PRODUCT_X, norm->inputs[BROLLY_NORM_X]);
  }
  free(takers);
  return NULL;
}
