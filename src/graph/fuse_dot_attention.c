// Recognises attention in a plain export: two products with a scale, a mask and a softmax between.
//
// Nothing here needs to know how the heads were split, since reshapes and transposes are views.
#include "kernels/args/attention.h"
#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/graph/match.h"

// Keeps each match short, however long a chain the graph has.
enum { MAX_VIEWS = 6, MAX_ARITHMETIC = 8 };

// Whether the host can work `value` out from constants and shapes, within a budget of nodes.
// NOLINTNEXTLINE(misc-no-recursion): the budget bounds the depth.
static bool is_shape_arithmetic(const brolly_value_t* value, int* budget) {
  if (!value) return true;
  if (value->is_constant)
    return value->shape.rank <= 1 && brolly_shape_count(&value->shape) <= BROLLY_MAX_RANK;
  const brolly_node_t* node = value->producer;
  if (!node || --*budget < 0) return false;
  if (node->op == BROLLY_OP_SHAPE) return true;
  bool qualifies = node->op == BROLLY_OP_MAP || node->op == BROLLY_OP_SLICE ||
                   node->op == BROLLY_OP_GATHER || node->op == BROLLY_OP_RESHAPE;
  for (int slot = 0; qualifies && slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    qualifies = is_shape_arithmetic(node->inputs[slot], budget);
  }
  return qualifies;
}

static bool is_factor(const brolly_value_t* value) {
  int budget = MAX_ARITHMETIC;
  return value->shape.rank <= 1 && brolly_shape_count(&value->shape) == 1 &&
         value->type != BROLLY_TYPE_BF16 && is_shape_arithmetic(value, &budget);
}

// If `value` is a tensor times or over a single number, `attention` takes the number, and the
// tensor is returned.
static brolly_value_t* take_factor(brolly_node_t* attention, brolly_value_t* value) {
  int index = 0;
  while (index < BROLLY_DOT_MAX_FACTORS && attention->inputs[BROLLY_DOT_FACTORS + index]) ++index;
  const brolly_node_t* map = brolly_producer(value, BROLLY_OP_MAP);
  bool divides = brolly_is_map(map, BROLLY_MAP_DIV);
  if (index == BROLLY_DOT_MAX_FACTORS || (!divides && !brolly_is_map(map, BROLLY_MAP_MUL))) {
    return NULL;
  }
  for (int side = 1; side >= divides; --side) {
    brolly_value_t* rest = map->inputs[1 - side];
    // A factor of rank 1 must not be what gives the result its rank.
    if (!is_factor(map->inputs[side]) || (map->inputs[side]->shape.rank && value->shape.rank < 2)) {
      continue;
    }
    attention->inputs[BROLLY_DOT_FACTORS + index] = map->inputs[side];
    attention->params.dot_attention.divides[index] = divides;
    return rest;
  }
  return NULL;
}

// Takes the factor of the queries or keys. One that comes before their views needs new views.
static brolly_status_t take_operand_factor(brolly_graph_t* graph, brolly_node_t* before,
                                           brolly_node_t* attention, int slot) {
  const brolly_node_t* views[MAX_VIEWS];
  int count = 0;
  brolly_value_t* value = attention->inputs[slot];
  for (; count < MAX_VIEWS && brolly_is_regrouping(value); value = value->producer->inputs[0]) {
    views[count++] = value->producer;
  }
  value = take_factor(attention, value);
  if (!value) return NULL;
  while (count--) {
    brolly_node_t view = *views[count];
    view.inputs[0] = value;
    BROLLY_TRY(brolly_graph_compute(graph, before, view, value->type, &value));
    value->shape = views[count]->outputs[0]->shape;
  }
  attention->inputs[slot] = value;
  return NULL;
}

// The condition of one side of a choice, which lowering makes a cast to the result's type.
static const brolly_value_t* condition_of(const brolly_node_t* side) {
  const brolly_node_t* cast = side ? brolly_map_producer(side->inputs[1], BROLLY_MAP_CAST) : NULL;
  return cast ? cast->inputs[0] : NULL;
}

static bool is_zero(const brolly_value_t* value) {
  float number = 1;
  uint8_t flag = 1;
  if (value->is_constant && value->type == BROLLY_TYPE_BOOL && value->constant.bytes == 1) {
    brolly_status_free(brolly_constant_read(value, 0, 1, &flag));
  }
  return value->shape.rank <= 2 &&
         (!flag || (brolly_constant_floats(value, 1, &number) && number == 0));
}

// PyTorch writes Where(IsNaN(w), 0, w) for queries that see no key. The kernels give those zeros.
static brolly_value_t* before_nan_guard(brolly_value_t* value) {
  const brolly_node_t* choice = brolly_map_producer(value, BROLLY_MAP_OR);
  if (!choice) return value;
  const brolly_node_t* zero = brolly_map_producer(choice->inputs[0], BROLLY_MAP_KEEP);
  const brolly_node_t* weights = brolly_map_producer(choice->inputs[1], BROLLY_MAP_DROP);
  const brolly_node_t* negation = brolly_map_producer(condition_of(zero), BROLLY_MAP_EQUAL);
  if (!negation || condition_of(weights) != condition_of(zero) || !is_zero(zero->inputs[0])) {
    return value;
  }
  const brolly_node_t* is_number = brolly_map_producer(negation->inputs[0], BROLLY_MAP_EQUAL);
  brolly_value_t* x = weights->inputs[0];
  bool matches = is_number && is_number->inputs[0] == x && is_number->inputs[1] == x &&
                 is_zero(negation->inputs[1]);
  return matches ? x : value;
}

// The scores that the weights are the softmax of, unless the weights have another use.
static brolly_value_t* match_softmax(brolly_value_t* weights, int64_t* out_axis) {
  if (weights->uses != 1) return NULL;
  const brolly_node_t* softmax =
      brolly_producer(brolly_before_float_casts(before_nan_guard(weights)), BROLLY_OP_SOFTMAX);
  if (!softmax || softmax->params.rows.is_log) return NULL;
  *out_axis = softmax->params.rows.axis;
  return brolly_before_float_casts(softmax->inputs[0]);
}

static bool match_product(brolly_node_t* attention, brolly_value_t* scores) {
  brolly_node_t tried = *attention;
  for (brolly_value_t* rest = scores; rest; rest = take_factor(&tried, scores)) scores = rest;
  const brolly_node_t* product = brolly_producer(scores, BROLLY_OP_MATMUL);
  if (!product) return false;
  *attention = tried;
  attention->inputs[BROLLY_DOT_QUERY] = product->inputs[0];
  attention->inputs[BROLLY_DOT_KEY] = product->inputs[1];
  return true;
}

static bool match_scores(brolly_node_t* attention, brolly_value_t* scores) {
  const brolly_node_t* add = brolly_map_producer(scores, BROLLY_MAP_ADD);
  for (int side = 0; add && side < 2; ++side) {
    if (!match_product(attention, add->inputs[side])) continue;
    attention->inputs[BROLLY_DOT_MASK] = add->inputs[1 - side];
    return true;
  }
  return match_product(attention, scores);
}

static bool has_matrices(const brolly_value_t* value) {
  const brolly_node_t* transpose = brolly_producer(value, BROLLY_OP_TRANSPOSE);
  return value->shape.rank >= 2 || (transpose && transpose->params.transpose.rank >= 2);
}

static bool suits_kernels(const brolly_node_t* attention, brolly_type_t type) {
  brolly_value_t* const* inputs = attention->inputs;
  for (int slot = 0; slot < BROLLY_DOT_MASK; ++slot) {
    if (inputs[slot]->type != type || !has_matrices(inputs[slot])) return false;
  }
  if (inputs[BROLLY_DOT_MASK] && inputs[BROLLY_DOT_MASK]->type != type) return false;
  return type != BROLLY_TYPE_BF16 &&
         brolly_max(brolly_shape_last(&inputs[BROLLY_DOT_QUERY]->shape),
                    brolly_shape_last(&inputs[BROLLY_DOT_VALUE]->shape)) <= BROLLY_MAX_HEAD_SIZE;
}

// Older opsets count the softmax's axis from the front, and often leave the rank of a mask open.
// Each run then checks that the mask adds no axes to the scores.
static bool is_last_axis(brolly_node_t* attention, int64_t axis) {
  if (axis == -1) return true;
  int32_t rank = 0;
  for (int slot = BROLLY_DOT_QUERY; slot <= BROLLY_DOT_MASK; ++slot) {
    const brolly_value_t* input = attention->inputs[slot];
    if (!input || slot == BROLLY_DOT_VALUE) continue;
    if (input->shape.rank < 0 && slot != BROLLY_DOT_MASK) return false;
    rank = (int32_t)brolly_max(rank, input->shape.rank);
  }
  attention->params.dot_attention.score_rank = rank;
  return axis == rank - 1;
}

brolly_status_t brolly_recognise_attention(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op != BROLLY_OP_MATMUL) return NULL;
  brolly_node_t attention = {.op = BROLLY_OP_DOT_ATTENTION,
                             .name = node->name,
                             .inputs[BROLLY_DOT_VALUE] = node->inputs[1],
                             .params.dot_attention = {.scale = 1, .before = -1, .after = -1}};
  int64_t axis = 0;
  if (!match_scores(&attention, match_softmax(node->inputs[0], &axis)) ||
      !is_last_axis(&attention, axis) || !suits_kernels(&attention, node->outputs[0]->type)) {
    return NULL;
  }
  BROLLY_TRY(take_operand_factor(graph, node, &attention, BROLLY_DOT_QUERY));
  BROLLY_TRY(take_operand_factor(graph, node, &attention, BROLLY_DOT_KEY));
  brolly_graph_rewrite(graph, node, attention);
  return NULL;
}
