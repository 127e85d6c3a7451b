// Folds into linear attention the norms and gates around it, and into a causal convolution the
// factors on both sides.
#include <math.h>
#include <string.h>

#include "src/graph/constant.h"
#include "src/graph/match.h"

// The input of the Reshape to [0, 0, sizes...] that makes `value`, and those `count` sizes.
static brolly_value_t* before_reshape_of_rows(const brolly_value_t* value, int count,
                                              int64_t* out_sizes) {
  const brolly_node_t* reshape = brolly_producer(value, BROLLY_OP_RESHAPE);
  int64_t shape[4] = {0};
  bool matches = reshape && reshape->params.reshape == BROLLY_RESHAPE_ZERO_COPIES &&
                 brolly_constant_integers(reshape->inputs[1], 2 + count, shape) && shape[0] == 0 &&
                 shape[1] == 0;
  for (int index = 0; index < count; ++index) out_sizes[index] = shape[2 + index];
  return matches ? reshape->inputs[0] : NULL;
}

// Matches Reshape to heads, an L2 norm of each, and Reshape back.
static brolly_value_t* before_unit_heads(const brolly_value_t* value, int64_t* out_heads,
                                         int64_t* out_size) {
  int64_t width;
  int64_t heads[2];
  const brolly_node_t* norm =
      brolly_producer(before_reshape_of_rows(value, 1, &width), BROLLY_OP_LAYER_NORM);
  if (!norm || norm->params.rows.kind != BROLLY_NORM_KIND_L2) return NULL;
  brolly_value_t* x = before_reshape_of_rows(norm->inputs[0], 2, heads);
  *out_heads = heads[0];
  *out_size = heads[1];
  bool matches = x && (norm->params.rows.axis == -1 || norm->params.rows.axis == 3) &&
                 x->shape.rank == 3 && heads[1] > 0 && width % heads[1] == 0 &&
                 width / heads[1] == heads[0] && width > 0 && brolly_shape_last(&x->shape) == width;
  return matches ? x : NULL;
}

static void fold_unit_heads(brolly_node_t* fused) {
  brolly_linear_params_t* params = &fused->params.linear;
  brolly_value_t* query = fused->inputs[BROLLY_LINEAR_QUERY];
  const brolly_node_t* mul = brolly_map_producer(query, BROLLY_MAP_MUL);
  float factor = 1;
  for (int side = 0; mul && side < 2; ++side) {
    if (mul->inputs[side]->shape.rank <= 1 &&
        brolly_constant_floats(mul->inputs[side], 1, &factor)) {
      query = mul->inputs[!side];
      break;
    }
  }
  int64_t heads[2] = {0};
  int64_t sizes[2] = {0};
  query = before_unit_heads(query, &heads[0], &sizes[0]);
  brolly_value_t* key = before_unit_heads(fused->inputs[BROLLY_LINEAR_KEY], &heads[1], &sizes[1]);
  if (!query || !key || heads[0] != params->query_heads || sizes[0] != sizes[1]) return;
  float scale = factor * (params->scale != 0 ? params->scale : 1 / sqrtf((float)sizes[0]));
  if (!isnormal(scale)) return;
  fused->inputs[BROLLY_LINEAR_QUERY] = query;
  fused->inputs[BROLLY_LINEAR_KEY] = key;
  params->scale = scale;
  params->normalises = true;
}

// The other operand, if `value` is this operation with a constant vector of fp32.
static brolly_value_t* beside_vector(const brolly_value_t* value, brolly_map_op_t op,
                                     brolly_value_t** out_vector) {
  const brolly_node_t* map = brolly_map_producer(value, op);
  for (int side = 0; map && side < 2; ++side) {
    *out_vector = map->inputs[side];
    if ((*out_vector)->is_constant && (*out_vector)->type == BROLLY_TYPE_F32 &&
        (*out_vector)->shape.rank == 1) {
      return map->inputs[!side];
    }
  }
  return NULL;
}

// Whether `decay` is declared to have one number for each of so many heads.
static bool is_per_head(const brolly_node_t* node, const brolly_value_t* decay, int64_t heads) {
  if (brolly_shape_last(&decay->shape) != heads) return false;
  if (node->params.linear.value_heads) return heads == node->params.linear.value_heads;
  return decay->shape.rank ==
         node->inputs[BROLLY_LINEAR_QUERY]->shape.rank - (node->inputs[BROLLY_LINEAR_KEY] != NULL);
}

static void fold_decay(brolly_node_t* fused) {
  brolly_value_t** decay = &fused->inputs[BROLLY_LINEAR_DECAY];
  brolly_value_t* scale = NULL;
  brolly_value_t* bias = NULL;
  *decay = brolly_before_float_casts(*decay);
  const brolly_node_t* softplus =
      brolly_map_producer(beside_vector(*decay, BROLLY_MAP_MUL, &scale), BROLLY_MAP_SOFTPLUS);
  brolly_value_t* x =
      softplus
          ? brolly_before_float_casts(beside_vector(softplus->inputs[0], BROLLY_MAP_ADD, &bias))
          : NULL;
  if (!x || !bias || !scale || !brolly_shape_equal(&bias->shape, &scale->shape) ||
      !is_per_head(fused, x, bias->shape.dims[0]))
    return;
  *decay = x;
  fused->inputs[BROLLY_LINEAR_DECAY_BIAS] = bias;
  fused->inputs[BROLLY_LINEAR_DECAY_SCALE] = scale;
}

static void fold_rate(brolly_node_t* fused) {
  brolly_value_t** rate = &fused->inputs[BROLLY_LINEAR_RATE];
  *rate = brolly_before_float_casts(*rate);
  const brolly_node_t* sigmoid = brolly_map_producer(*rate, BROLLY_MAP_SIGMOID);
  if (!sigmoid || fused->params.linear.rate_is_logit) return;
  *rate = brolly_before_float_casts(sigmoid->inputs[0]);
  fused->params.linear.rate_is_logit = true;
}

// The producer of `value`, if it can move later: one node reads `value`, and none reads the state.
static brolly_node_t* movable_producer(const brolly_graph_t* graph, const brolly_value_t* value,
                                       brolly_op_t op) {
  brolly_node_t* node = brolly_sole_producer(value, op);
  if (!node) return NULL;
  int32_t readers = node->outputs[1]->uses;
  for (size_t index = 0; readers && index < graph->output_count; ++index)
    readers -= graph->outputs[index] == node->outputs[1];
  return readers ? NULL : node;
}

// Puts `fused` in the place of `reader`, where all its inputs are ready. It takes over the state of
// `original`. `regrouping` is NULL, or the reshape or transpose between the two.
static brolly_status_t replace_reader(brolly_graph_t* graph, brolly_node_t* reader,
                                      const brolly_node_t* regrouping, brolly_node_t* original,
                                      brolly_node_t fused) {
  brolly_value_t* result;
  original->outputs[1] = NULL;
  BROLLY_TRY(brolly_graph_compute(graph, reader, fused, reader->outputs[0]->type, &result));
  if (regrouping) {
    brolly_node_t moved = *regrouping;
    moved.inputs[0] = result;
    brolly_graph_rewrite(graph, reader, moved);
  } else {
    brolly_graph_hand_over(graph, reader, result->producer, 0);
  }
  return NULL;
}

static brolly_status_t fold_gated_norm(brolly_graph_t* graph, brolly_node_t* norm) {
  const brolly_value_t* x = norm->inputs[BROLLY_GATED_NORM_X];
  const brolly_node_t* reshape = brolly_sole_producer(x, BROLLY_OP_RESHAPE);
  brolly_node_t* linear =
      movable_producer(graph, reshape ? reshape->inputs[0] : x, BROLLY_OP_LINEAR_ATTENTION);
  if (!linear || linear->inputs[BROLLY_LINEAR_NORM_GATE]) return NULL;
  brolly_node_t fused = *linear;
  fused.inputs[BROLLY_LINEAR_NORM_WEIGHT] = norm->inputs[BROLLY_GATED_NORM_WEIGHT];
  fused.inputs[BROLLY_LINEAR_NORM_GATE] = norm->inputs[BROLLY_GATED_NORM_GATE];
  fused.params.linear.norm = norm->params.gated_norm;
  return replace_reader(graph, norm, reshape, linear, fused);
}

static bool have_equal_lengths(const brolly_node_t* left, const brolly_node_t* right) {
  enum { MAX_PIECES = 8 };
  const brolly_split_params_t* params = &left->params.split;
  const brolly_shape_t* whole = &left->inputs[0]->shape;
  if (left->inputs[1]) {
    int64_t sizes[MAX_PIECES];
    return params->pieces <= MAX_PIECES &&
           brolly_constant_integers(left->inputs[1], params->pieces, sizes) &&
           sizes[params->piece] == sizes[right->params.split.piece];
  }
  if (params->axis < -whole->rank || params->axis >= whole->rank) return !params->last_may_be_short;
  int64_t total = whole->dims[brolly_wrap_axis(params->axis, whole->rank)];
  return total > 0 && total % params->pieces == 0;
}

// Whether both are equally long pieces of one tensor, so that neither is broadcast with the other.
// ONNX Runtime moves a transpose from before a split to after it, so both may be transposed alike.
static bool are_twins(const brolly_value_t* a, const brolly_value_t* b) {
  const brolly_node_t* left = brolly_producer(a, BROLLY_OP_TRANSPOSE);
  const brolly_node_t* right = brolly_producer(b, BROLLY_OP_TRANSPOSE);
  if (left && right && left->params.transpose.rank == right->params.transpose.rank &&
      memcmp(left->params.transpose.permutation, right->params.transpose.permutation,
             (size_t)left->params.transpose.rank * sizeof(int32_t)) == 0) {
    a = left->inputs[0];
    b = right->inputs[0];
  }
  left = brolly_producer(a, BROLLY_OP_SPLIT);
  right = brolly_producer(b, BROLLY_OP_SPLIT);
  return left && right && left->inputs[0] == right->inputs[0] &&
         left->inputs[1] == right->inputs[1] &&
         left->params.split.axis == right->params.split.axis &&
         left->params.split.pieces == right->params.split.pieces &&
         left->params.split.last_may_be_short == right->params.split.last_may_be_short &&
         have_equal_lengths(left, right);
}

static brolly_status_t fold_input_factor(brolly_graph_t* graph, brolly_node_t* conv) {
  const brolly_value_t* x = conv->inputs[BROLLY_CAUSAL_X];
  const brolly_node_t* transpose = brolly_producer(x, BROLLY_OP_TRANSPOSE);
  const brolly_node_t* mul =
      brolly_map_producer(transpose ? transpose->inputs[0] : x, BROLLY_MAP_MUL);
  if (!mul || conv->inputs[BROLLY_CAUSAL_X_FACTOR] || !are_twins(mul->inputs[0], mul->inputs[1]))
    return NULL;
  brolly_node_t fused = *conv;
  for (int side = 0; side < 2; ++side) {
    brolly_value_t** factor = &fused.inputs[side ? BROLLY_CAUSAL_X_FACTOR : BROLLY_CAUSAL_X];
    *factor = mul->inputs[side];
    if (!transpose) continue;
    brolly_node_t view = *transpose;
    view.inputs[0] = *factor;
    BROLLY_TRY(brolly_graph_compute(graph, conv, view, x->type, factor));
  }
  brolly_graph_rewrite(graph, conv, fused);
  return NULL;
}

static brolly_status_t fold_result_factor(brolly_graph_t* graph, brolly_node_t* mul) {
  for (int side = 0; side < 2; ++side) {
    brolly_node_t* conv = movable_producer(graph, mul->inputs[side], BROLLY_OP_CAUSAL_CONV);
    if (!conv || conv->inputs[BROLLY_CAUSAL_Y_FACTOR] ||
        !are_twins(conv->inputs[BROLLY_CAUSAL_X], mul->inputs[!side]))
      continue;
    brolly_node_t fused = *conv;
    fused.inputs[BROLLY_CAUSAL_Y_FACTOR] = mul->inputs[!side];
    return replace_reader(graph, mul, NULL, conv, fused);
  }
  return NULL;
}

brolly_status_t brolly_fold_into_stateful(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op == BROLLY_OP_GATED_NORM) return fold_gated_norm(graph, node);
  if (brolly_is_map(node, BROLLY_MAP_MUL)) return fold_result_factor(graph, node);
  if (node->op == BROLLY_OP_CAUSAL_CONV) return fold_input_factor(graph, node);
  if (node->op == BROLLY_OP_LINEAR_ATTENTION) {
    brolly_node_t fused = *node;
    fold_unit_heads(&fused);
    fold_decay(&fused);
    fold_rate(&fused);
    brolly_graph_rewrite(graph, node, fused);
  }
  return NULL;
}
