// Folds into a product the norm before it, and the bias, activation, gate and residual after it.
#include <string.h>

#include <math.h>
#include <stdlib.h>

#include "kernels/arch/scalar.h"
#include "src/graph/constant.h"
#include "src/graph/passes.h"

bool brolly_are_sibling_products(const brolly_node_t* a, const brolly_node_t* b) {
  const brolly_weight_format_t* left = &a->weight->format;
  const brolly_weight_format_t* right = &b->weight->format;
  if (memcmp(&a->weight->stored, &b->weight->stored, sizeof(a->weight->stored)) != 0) return false;
  if (a->weight->column_map || b->weight->column_map) return false;
  if (a->params.product.scale != b->params.product.scale) return false;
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
  return product->params.product.activation.kind == BROLLY_ACTIVATION_NONE &&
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
    // A single number would cost a launch as a residual, and costs none in the map that follows.
    if (!is_bias && other->is_constant && brolly_shape_count(&other->shape) == 1) continue;
    brolly_node_t fused = *product;
    fused.inputs[is_bias ? BROLLY_PRODUCT_BIAS : BROLLY_PRODUCT_RESIDUAL] = other;
    brolly_graph_rewrite(graph, add, fused);
    return;
  }
}

static void fold_activation(brolly_graph_t* graph, brolly_node_t* map) {
  const brolly_node_t* product = open_product(map->inputs[0]);
  if (!product || product->weight->format.gated) return;
  int rank = map->inputs[0]->shape.rank;
  brolly_node_t fused = *product;
  brolly_activation_t* activation = &fused.params.product.activation;
  *activation = brolly_join_activation(*activation, map, rank > 0 ? rank : 0);
  if (activation->kind != BROLLY_ACTIVATION_NONE) brolly_graph_rewrite(graph, map, fused);
}

// The product of either kind of which `value` is the sums, plus a bias at most, or a view of them.
static brolly_node_t* find_linear_product(const brolly_value_t* value) {
  enum { MAX_VIEWS = 4 };
  for (int views = 0; views < MAX_VIEWS && value->uses == 1 && brolly_is_regrouping(value);
       ++views) {
    value = value->producer->inputs[0];
  }
  if (open_product(value) && is_linear(value->producer)) return value->producer;
  return brolly_sole_producer(value, BROLLY_OP_MATMUL);
}

// Leaves `out_scaled` NULL if the bias cannot be read, which loading reports.
static brolly_status_t scale_bias(brolly_graph_t* graph, const brolly_value_t* bias, float factor,
                                  brolly_value_t** out_scaled) {
  int64_t count = bias->shape.dims[0];
  float* floats = brolly_arena_allocate(&graph->until_loaded, (size_t)count, sizeof(float));
  if (!floats) return brolly_out_of_host_memory();
  if (!brolly_constant_floats(bias, count, floats)) return NULL;
  void* data;
  BROLLY_TRY(brolly_constant_create(graph, bias->type, count, out_scaled, &data));
  for (int64_t index = 0; index < count; ++index) {
    brolly_store_float(data, index, bias->type, floats[index] * factor);
  }
  return NULL;
}

// A product takes in the number that scales it, so that sums which fp16 cannot hold are scaled
// before they are rounded. float32 loses nothing by a division or a bias that stays apart.
static brolly_status_t fold_scale(brolly_graph_t* graph, brolly_node_t* map) {
  bool divides = brolly_is_map(map, BROLLY_MAP_DIV);
  int side = !divides && map->inputs[0]->is_constant;
  brolly_value_t* sums = map->inputs[side];
  const brolly_value_t* operand = map->inputs[1 - side];
  brolly_node_t* product = find_linear_product(sums);
  float factor;
  if (!product || operand->shape.rank > (sums->shape.rank > 0 ? sums->shape.rank : 0) ||
      !brolly_constant_floats(operand, 1, &factor)) {
    return NULL;
  }
  if (divides) factor = 1 / factor;
  const brolly_value_t* bias = product->inputs[BROLLY_PRODUCT_BIAS];
  bool restores_range =
      brolly_final_type(graph, sums->type) != BROLLY_TYPE_F32 && fabsf(factor) < 1;
  float* scale = brolly_scale_of_product(product);
  float joined = *scale != 0 ? *scale * factor : factor;
  if (!isnormal(joined) || ((divides || bias) && !restores_range)) return NULL;
  if (bias) {
    brolly_value_t* scaled = NULL;
    BROLLY_TRY(scale_bias(graph, bias, factor, &scaled));
    if (!scaled) return NULL;
    brolly_graph_set_input(graph, product, BROLLY_PRODUCT_BIAS, scaled);
  }
  *scale = joined;
  brolly_graph_hand_over(graph, map, sums->producer, 0);
  return NULL;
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
  } else if (brolly_is_map(node, BROLLY_MAP_MUL) || brolly_is_map(node, BROLLY_MAP_DIV)) {
    bool has_constant = node->inputs[0]->is_constant || node->inputs[1]->is_constant;
    if (has_constant) return fold_scale(graph, node);
    if (brolly_is_map(node, BROLLY_MAP_MUL)) return fold_gate(graph, node);
  } else if (node->op == BROLLY_OP_MAP) {
    fold_activation(graph, node);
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
