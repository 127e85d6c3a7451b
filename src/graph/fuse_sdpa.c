// Recognises attention in a plain export: two products with a scale, masks and a softmax between.
//
// Nothing here needs to know how the heads were split, since reshapes and transposes are views.
#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/graph/dims.h"
#include "src/graph/match.h"

// Keeps each match short, however long a chain the graph has.
enum { MAX_VIEWS = 6, MAX_ARITHMETIC = 8, MAX_CHAIN = 12 };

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
         is_shape_arithmetic(value, &budget);
}

// If `value` is a tensor times or over a single number, `attention` takes the number, and the
// tensor is returned.
static brolly_value_t* take_factor(brolly_node_t* attention, brolly_value_t* value) {
  int index = 0;
  while (index < BROLLY_SDPA_MAX_FACTORS && attention->inputs[BROLLY_SDPA_FACTORS + index]) ++index;
  const brolly_node_t* map = brolly_producer(value, BROLLY_OP_MAP);
  bool divides = brolly_is_map(map, BROLLY_MAP_DIV);
  if (index == BROLLY_SDPA_MAX_FACTORS || (!divides && !brolly_is_map(map, BROLLY_MAP_MUL))) {
    return NULL;
  }
  for (int side = 1; side >= divides; --side) {
    brolly_value_t* rest = map->inputs[1 - side];
    // A factor of rank 1 must not be what gives the result its rank.
    if (!is_factor(map->inputs[side]) || (map->inputs[side]->shape.rank && value->shape.rank < 2)) {
      continue;
    }
    attention->inputs[BROLLY_SDPA_FACTORS + index] = map->inputs[side];
    attention->params.sdpa.divides[index] = divides;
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

static bool is_zero(const brolly_value_t* value) {
  float number = 1;
  uint8_t flag = 1;
  if (value->is_constant && value->type == BROLLY_TYPE_BOOL && value->constant.bytes == 1) {
    brolly_status_free(brolly_constant_read(value, 0, 1, &flag));
  }
  return value->shape.rank <= 2 &&
         (!flag || (brolly_constant_floats(value, 1, &number) && number == 0));
}

// If `node` is PyTorch's Where(IsNaN(w), 0, w), returns w.
static brolly_value_t* match_nan_guard(const brolly_node_t* node) {
  if (!brolly_is_select(node) || !is_zero(node->inputs[1])) return NULL;
  const brolly_node_t* negation = brolly_map_producer(node->inputs[0], BROLLY_MAP_EQUAL);
  if (!negation || !is_zero(negation->inputs[1])) return NULL;
  const brolly_node_t* is_number = brolly_map_producer(negation->inputs[0], BROLLY_MAP_EQUAL);
  brolly_value_t* x = node->inputs[2];
  return is_number && is_number->inputs[0] == x && is_number->inputs[1] == x ? x : NULL;
}

// What lies between the two products, as far as it has been followed back from the second.
typedef struct chain_t {
  brolly_node_t attention;
  brolly_type_t type;
  const brolly_node_t* softmax;
  int mask_count;
  struct {
    brolly_value_t* value;
    brolly_mask_rule_t rule;
    bool is_regrouped;
  } masks[BROLLY_MAX_MASKS];  // the last one first
  // Exports for batched products regroup the leading axes to apply a mask, and then restore them.
  const brolly_node_t* regrouping;
  const brolly_node_t* restoring;
  bool is_softmax_regrouped;
} chain_t;

static bool is_regrouped(const chain_t* chain) {
  return chain->restoring && !chain->regrouping;
}

static bool match_product(chain_t* chain, brolly_value_t* scores) {
  brolly_node_t tried = chain->attention;
  for (brolly_value_t* rest = scores; rest; rest = take_factor(&tried, scores)) scores = rest;
  const brolly_node_t* product = brolly_producer(scores, BROLLY_OP_MATMUL);
  if (!product || !chain->softmax || is_regrouped(chain)) return false;
  chain->attention = tried;
  if (product->params.matmul.scale != 0) {
    chain->attention.params.sdpa.scale = product->params.matmul.scale;
  }
  chain->attention.inputs[BROLLY_SDPA_QUERY] = product->inputs[0];
  chain->attention.inputs[BROLLY_SDPA_KEY] = product->inputs[1];
  return true;
}

// If `node` masks the scores, which are its input `slot`, the chain takes the mask.
static bool take_mask(chain_t* chain, const brolly_node_t* node, int slot) {
  brolly_mask_rule_t rule = {BROLLY_MASK_BIAS};
  brolly_value_t* mask = node->inputs[0];
  if (brolly_is_select(node) && slot > 0 && mask->type == BROLLY_TYPE_BOOL &&
      brolly_known_number(node->inputs[3 - slot], &rule.fill)) {
    rule.kind = BROLLY_MASK_REPLACE;
    rule.selecting = slot == 2;
  } else if (brolly_is_map(node, BROLLY_MAP_ADD) && slot < 2 &&
             node->inputs[1 - slot]->type == chain->type) {
    mask = node->inputs[1 - slot];
  } else {
    return false;
  }
  if (!chain->softmax || chain->mask_count == BROLLY_MAX_MASKS) return false;
  chain->masks[chain->mask_count].value = mask;
  chain->masks[chain->mask_count].rule = rule;
  chain->masks[chain->mask_count++].is_regrouped = is_regrouped(chain);
  return true;
}

// The input of a node that has just one on the chain, once the chain has taken the node; or NULL.
static brolly_value_t* take_step(chain_t* chain, const brolly_node_t* node) {
  brolly_value_t* x = node->inputs[0];
  // A third type could round or overflow where the kernels' fp32 does not.
  if (brolly_is_map(node, BROLLY_MAP_CAST)) {
    return x->type == chain->type || x->type == BROLLY_TYPE_F32 ? x : NULL;
  }
  if (node->op == BROLLY_OP_RESHAPE && node->params.reshape == BROLLY_RESHAPE_IDENTITY) return x;
  if (node->op == BROLLY_OP_RESHAPE && !chain->regrouping) {
    *(chain->restoring ? &chain->regrouping : &chain->restoring) = node;
    return x;
  }
  if (chain->softmax) return NULL;
  if (node->op == BROLLY_OP_SOFTMAX && !node->params.rows.is_log) {
    chain->softmax = node;
    chain->is_softmax_regrouped = is_regrouped(chain);
    return x;
  }
  chain->attention.params.sdpa.nan_rule = BROLLY_ZERO_IF_NAN;
  return match_nan_guard(node);
}

// Leaves the chain as it was unless `value` leads back to a product.
// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded.
static bool follow(chain_t* chain, brolly_value_t* value, int depth) {
  if (match_product(chain, value)) return true;
  const brolly_node_t* node = value->producer;
  if (!node || depth == MAX_CHAIN) return false;
  for (int slot = -1; slot < 3; ++slot) {
    chain_t tried = *chain;
    brolly_value_t* next = slot < 0                        ? take_step(&tried, node)
                           : take_mask(&tried, node, slot) ? node->inputs[slot]
                                                           : NULL;
    if (!next || !follow(&tried, next, depth + 1)) continue;
    *chain = tried;
    return true;
  }
  return false;
}

static bool suits_kernels(const chain_t* chain) {
  brolly_value_t* const* inputs = chain->attention.inputs;
  for (int slot = 0; slot < BROLLY_SDPA_MASKS; ++slot) {
    if (inputs[slot]->type != chain->type || brolly_known_rank(inputs[slot]) < 2) return false;
  }
  return brolly_max(brolly_shape_last(&inputs[BROLLY_SDPA_QUERY]->shape),
                    brolly_shape_last(&inputs[BROLLY_SDPA_VALUE]->shape)) <= BROLLY_MAX_HEAD_SIZE;
}

// Older opsets often leave the rank of a mask open. Where the match depends on the scores' rank,
// each run then checks that the masks add no axes.
static int32_t fix_score_rank(chain_t* chain) {
  brolly_value_t* const* inputs = chain->attention.inputs;
  int64_t rank = brolly_max(brolly_known_rank(inputs[BROLLY_SDPA_QUERY]),
                            brolly_known_rank(inputs[BROLLY_SDPA_KEY]));
  for (int i = 0; i < chain->mask_count; ++i) {
    if (!chain->masks[i].is_regrouped) rank = brolly_max(rank, chain->masks[i].value->shape.rank);
  }
  return chain->attention.params.sdpa.score_rank = (int32_t)rank;
}

static bool is_along_keys(chain_t* chain) {
  int64_t axis = chain->softmax->params.rows.axis;
  if (axis == -1) return true;
  int32_t rank =
      chain->is_softmax_regrouped ? chain->softmax->inputs[0]->shape.rank : fix_score_rank(chain);
  return rank > 0 && axis == rank - 1;
}

// Whether an axis of `value` is as long as that of the scores before they were regrouped.
static bool keeps_axis(const chain_t* chain, const brolly_value_t* value, int back) {
  brolly_value_t* const* inputs = chain->attention.inputs;
  return brolly_are_dims_equal(value, back, chain->regrouping->inputs[0], back) ||
         (back <= 2 &&
          brolly_are_dims_equal(value, back,
                                inputs[back == 1 ? BROLLY_SDPA_KEY : BROLLY_SDPA_QUERY], back));
}

// Whether the two reshapes are known to keep each matrix whole, and to restore the scores' shape
// but for its first axis.
static bool is_regrouping_undone(chain_t* chain) {
  const brolly_value_t* regrouped = chain->regrouping->outputs[0];
  const brolly_value_t* restored = chain->restoring->outputs[0];
  int32_t rank = fix_score_rank(chain);
  bool is_undone = brolly_known_rank(restored) == rank && rank > 2 &&
                   keeps_axis(chain, regrouped, 1) && keeps_axis(chain, regrouped, 2);
  for (int back = 1; is_undone && back < rank; ++back) {
    is_undone = keeps_axis(chain, restored, back) ||
                (keeps_axis(chain, regrouped, back) &&
                 brolly_are_dims_equal(restored, back, chain->restoring->inputs[0], back));
  }
  return is_undone;
}

// Expands a mask to the regrouped scores and restores it as they are. Both are views, and the nodes
// before them are left only to give the shape.
static brolly_status_t restore_mask(brolly_graph_t* graph, brolly_node_t* before,
                                    const chain_t* chain, brolly_value_t** mask) {
  brolly_node_t shape = {BROLLY_OP_SHAPE, before->name, .inputs = {chain->restoring->inputs[0]},
                         .params.shape = {0, BROLLY_MAX_RANK}};
  brolly_node_t expand = {BROLLY_OP_EXPAND, before->name, .inputs = {*mask}};
  brolly_node_t reshape = *chain->restoring;
  brolly_type_t type = (*mask)->type;
  BROLLY_TRY(brolly_graph_compute(graph, before, shape, BROLLY_TYPE_I64, &expand.inputs[1]));
  BROLLY_TRY(brolly_graph_compute(graph, before, expand, type, &reshape.inputs[0]));
  return brolly_graph_compute(graph, before, reshape, type, mask);
}

// Only a run can tell whether a mask enlarges the batch of the regrouped scores.
static brolly_status_t follow_batch(brolly_graph_t* graph, brolly_node_t* before,
                                    const chain_t* chain, brolly_value_t** operand) {
  brolly_node_t rebatch = {
      BROLLY_OP_REBATCH, before->name,
      .inputs = {*operand, chain->regrouping->inputs[0], chain->regrouping->outputs[0],
                 chain->restoring->inputs[0], chain->restoring->outputs[0]}};
  return brolly_graph_compute(graph, before, rebatch, chain->type, operand);
}

brolly_status_t brolly_recognise_attention(brolly_graph_t* graph, brolly_node_t* node) {
  // Weights that have another use must be computed anyway.
  if (node->op != BROLLY_OP_MATMUL || node->inputs[0]->uses != 1) return NULL;
  if (node->params.matmul.scale != 0) return NULL;
  chain_t chain = {{.op = BROLLY_OP_SDPA,
                    .name = node->name,
                    .inputs[BROLLY_SDPA_VALUE] = node->inputs[1],
                    .params.sdpa = {.scale = 1,
                                    .before = -1,
                                    .after = -1,
                                    .nan_rule = BROLLY_NAN_IF_ALL_MASKED}},
                   node->outputs[0]->type};
  if (!follow(&chain, node->inputs[0], 0) || !suits_kernels(&chain) || !is_along_keys(&chain) ||
      (chain.regrouping && !is_regrouping_undone(&chain))) {
    return NULL;
  }
  brolly_node_t* attention = &chain.attention;
  for (int i = 0; i < chain.mask_count; ++i) {
    int last = chain.mask_count - 1 - i;
    brolly_value_t** mask = &attention->inputs[BROLLY_SDPA_MASKS + i];
    *mask = chain.masks[last].value;
    attention->params.sdpa.masks[i] = chain.masks[last].rule;
    if (chain.masks[last].is_regrouped) BROLLY_TRY(restore_mask(graph, node, &chain, mask));
  }
  BROLLY_TRY(take_operand_factor(graph, node, attention, BROLLY_SDPA_QUERY));
  BROLLY_TRY(take_operand_factor(graph, node, attention, BROLLY_SDPA_KEY));
  for (int slot = 0; chain.regrouping && slot < BROLLY_SDPA_VALUE; ++slot) {
    BROLLY_TRY(follow_batch(graph, node, &chain, &attention->inputs[slot]));
  }
  brolly_graph_rewrite(graph, node, *attention);
  return NULL;
}
