// Folds into a norm what surrounds it, for models whose norms cannot join a product.
#include "src/graph/constant.h"
#include "src/graph/passes.h"

static bool is_plain_norm(const brolly_node_t* node) {
  return node && node->op == BROLLY_OP_NORM && !node->inputs[BROLLY_NORM_SKIP];
}

// The kernel widens every operand to fp32 itself.
static brolly_value_t* before_widening(brolly_value_t* value) {
  const brolly_node_t* cast = brolly_producer(value, BROLLY_OP_MAP);
  bool widens = brolly_is_map(cast, BROLLY_MAP_CAST) && value->type == BROLLY_TYPE_F32 &&
                brolly_type_is_float(cast->inputs[0]->type);
  return widens ? cast->inputs[0] : value;
}

brolly_status_t brolly_fold_casts_into_norm(brolly_graph_t* graph, brolly_node_t* node) {
  if (is_plain_norm(node)) {
    brolly_graph_set_input(graph, node, BROLLY_NORM_X,
                           before_widening(node->inputs[BROLLY_NORM_X]));
  } else if (brolly_is_map(node, BROLLY_MAP_CAST) && node->inputs[0]->type == BROLLY_TYPE_F32 &&
             brolly_type_is_float(node->outputs[0]->type)) {
    brolly_node_t* norm = brolly_sole_producer(node->inputs[0], BROLLY_OP_NORM);
    if (norm) brolly_graph_hand_over(graph, node, norm, 0);
  }
  return NULL;
}

// Whether the node only picks or regroups whole rows.
static bool keeps_rows(const brolly_node_t* node) {
  int64_t axis;
  if (node->op == BROLLY_OP_GATHER && node->params.gather.picks_one) {
    axis = node->params.gather.axis;
    return axis < -1 || (axis >= 0 && axis < node->inputs[0]->shape.rank - 1);
  }
  return node->op == BROLLY_OP_RESHAPE && node->params.reshape == BROLLY_RESHAPE_UNSQUEEZE &&
         brolly_constant_integers(node->inputs[1], 1, &axis) &&
         (axis < -1 || (axis >= 0 && axis < node->inputs[0]->shape.rank));
}

// A head that wants only the last token then normalises only that one, and can take the norm in.
brolly_status_t brolly_delay_norm(brolly_graph_t* graph, brolly_node_t* node) {
  const brolly_node_t* norm = brolly_sole_producer(node->inputs[0], BROLLY_OP_NORM);
  if (!is_plain_norm(norm) || !keeps_rows(node)) return NULL;
  brolly_node_t mover = *node;
  brolly_node_t delayed = *norm;
  mover.inputs[0] = norm->inputs[BROLLY_NORM_X];
  brolly_value_t* moved;
  BROLLY_TRY(brolly_graph_compute(graph, node, mover, mover.inputs[0]->type, &moved));
  moved->shape = node->outputs[0]->shape;
  delayed.inputs[BROLLY_NORM_X] = moved;
  brolly_graph_rewrite(graph, node, delayed);
  return NULL;
}

brolly_status_t brolly_fold_add_into_norm(brolly_graph_t* graph, brolly_node_t* node) {
  if (!is_plain_norm(node) || !node->inputs[BROLLY_NORM_WEIGHT]->is_constant) return NULL;
  brolly_node_t* add = brolly_producer(node->inputs[BROLLY_NORM_X], BROLLY_OP_MAP);
  if (!brolly_is_map(add, BROLLY_MAP_ADD)) return NULL;

  brolly_node_t fused = *node;
  fused.inputs[BROLLY_NORM_X] = before_widening(add->inputs[0]);
  fused.inputs[BROLLY_NORM_SKIP] = before_widening(add->inputs[1]);
  for (int side = 0; side < 2; ++side) {
    const brolly_node_t* inner = brolly_sole_producer(add->inputs[side], BROLLY_OP_NORM);
    if (!is_plain_norm(inner)) continue;
    fused.inputs[BROLLY_NORM_X] = inner->inputs[BROLLY_NORM_X];
    fused.inputs[BROLLY_NORM_INNER_WEIGHT] = inner->inputs[BROLLY_NORM_WEIGHT];
    fused.inputs[BROLLY_NORM_SKIP] = before_widening(add->inputs[1 - side]);
    fused.params.norm.inner_epsilon = inner->params.norm.epsilon;
  }
  // It takes the place of the addition, whose sum may have other uses before the norm.
  brolly_graph_rewrite(graph, add, fused);
  add->outputs[1] = add->outputs[0];
  add->outputs[0] = NULL;
  brolly_graph_hand_over(graph, node, add, 0);
  return NULL;
}

// The product takes the place of the norm, whose sum may have other uses before the product.
brolly_status_t brolly_fold_sandwich_into_product(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op != BROLLY_OP_PRODUCT || node->inputs[BROLLY_PRODUCT_RESIDUAL]) return NULL;
  brolly_node_t* norm = brolly_sole_producer(node->inputs[BROLLY_PRODUCT_X], BROLLY_OP_NORM);
  if (!norm || !norm->inputs[BROLLY_NORM_INNER_WEIGHT]) return NULL;
  brolly_node_t fused = *node;
  for (int slot = 0; slot <= BROLLY_NORM_INNER_WEIGHT; ++slot) {
    fused.inputs[slot] = norm->inputs[slot];
  }
  fused.params.product.norm = norm->params.norm;
  brolly_graph_rewrite(graph, norm, fused);
  brolly_graph_hand_over(graph, node, norm, 0);
  return NULL;
}
