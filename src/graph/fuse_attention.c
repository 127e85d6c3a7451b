// Folds into attention the norm and rotation of its heads.
#include "kernels/arch/scalar.h"
#include "src/graph/constant.h"
#include "src/graph/passes.h"

// The head size as the graph declares it for the queries, or for the keys.
static int64_t declared_head_size(const brolly_value_t* x, int heads) {
  int64_t width = brolly_shape_last(&x->shape);
  return x->shape.rank == 3 && width > 0 && width % heads == 0 ? width / heads : BROLLY_UNKNOWN;
}

// The rotation that makes `value`, if it divides the heads as attention does.
static const brolly_node_t* head_rotation(const brolly_value_t* value, int heads) {
  const brolly_node_t* rotary = brolly_sole_producer(value, BROLLY_OP_ROTARY);
  if (!rotary || !rotary->inputs[BROLLY_ROTARY_POSITIONS]) return NULL;
  const brolly_rotary_params_t* params = &rotary->params.rotary;
  const brolly_shape_t* positions = &rotary->inputs[BROLLY_ROTARY_POSITIONS]->shape;
  int64_t head_size = declared_head_size(rotary->inputs[BROLLY_ROTARY_X], heads);
  int64_t width = 2 * brolly_shape_last(&rotary->inputs[BROLLY_ROTARY_COS]->shape);
  bool same_heads =
      params->width ? params->heads == heads && params->width == width : head_size == width;
  bool has_one_stream = positions->rank == 2 && !brolly_sectioned_pairs(params);
  return has_one_stream && head_size > 0 && same_heads ? rotary : NULL;
}

static void fold_rotation(brolly_graph_t* graph, brolly_node_t* node) {
  brolly_node_t fused = *node;
  brolly_attention_params_t* params = &fused.params.attention;
  const brolly_node_t* query = head_rotation(node->inputs[BROLLY_ATTENTION_QUERY], params->heads);
  const brolly_node_t* key = head_rotation(node->inputs[BROLLY_ATTENTION_KEY], params->kv_heads);
  if (!query || !key || node->inputs[BROLLY_ATTENTION_COS]) return;
  if (query->params.rotary.interleaved != key->params.rotary.interleaved) return;
  for (int slot = BROLLY_ROTARY_POSITIONS; slot <= BROLLY_ROTARY_SIN; ++slot) {
    if (query->inputs[slot] != key->inputs[slot]) return;
  }
  fused.inputs[BROLLY_ATTENTION_QUERY] = query->inputs[BROLLY_ROTARY_X];
  fused.inputs[BROLLY_ATTENTION_KEY] = key->inputs[BROLLY_ROTARY_X];
  fused.inputs[BROLLY_ATTENTION_POSITIONS] = query->inputs[BROLLY_ROTARY_POSITIONS];
  fused.inputs[BROLLY_ATTENTION_COS] = query->inputs[BROLLY_ROTARY_COS];
  fused.inputs[BROLLY_ATTENTION_SIN] = query->inputs[BROLLY_ROTARY_SIN];
  params->rotary_interleaved = query->params.rotary.interleaved;
  params->every_position_counts = true;
  brolly_graph_rewrite(graph, node, fused);
}

// The input of the Reshape to [0, -1, width] that makes `value`, and that width.
static brolly_value_t* before_regrouping(const brolly_value_t* value, int64_t* out_width) {
  const brolly_node_t* reshape = brolly_sole_producer(value, BROLLY_OP_RESHAPE);
  int64_t shape[3] = {0};
  bool matches = reshape && reshape->params.reshape == BROLLY_RESHAPE_ZERO_COPIES &&
                 brolly_constant_integers(reshape->inputs[1], 3, shape) && shape[0] == 0 &&
                 shape[1] == -1;
  *out_width = shape[2];
  return matches ? reshape->inputs[0] : NULL;
}

typedef struct head_norm_t {
  brolly_value_t* x;  // NULL if there is no match
  brolly_value_t* weight;
  float epsilon;
} head_norm_t;

// Matches Reshape to one head a row, norm, and Reshape back.
static head_norm_t match_head_norm(const brolly_value_t* value, int heads) {
  int64_t width;
  int64_t head_size;
  const brolly_node_t* norm =
      brolly_sole_producer(before_regrouping(value, &width), BROLLY_OP_NORM);
  if (!norm || norm->inputs[BROLLY_NORM_SKIP]) return (head_norm_t){0};
  brolly_value_t* x = before_regrouping(norm->inputs[BROLLY_NORM_X], &head_size);
  brolly_value_t* weight = norm->inputs[BROLLY_NORM_WEIGHT];
  bool matches =
      x && x->type == value->type && head_size > 0 && declared_head_size(x, heads) == head_size &&
      brolly_shape_last(&x->shape) == width && brolly_is_constant_vector(weight, head_size) &&
      (weight->type == x->type || weight->type == BROLLY_TYPE_F32);
  return (head_norm_t){matches ? x : NULL, weight, norm->params.norm.epsilon};
}

// Attention holds the weight in its own type. Clears the match if that cannot hold it.
static brolly_status_t narrow_weight(brolly_graph_t* graph, head_norm_t* norm) {
  const brolly_value_t* wide = norm->weight;
  brolly_type_t type = norm->x->type;
  if (wide->type == type) return NULL;
  int64_t count = wide->shape.dims[0];
  float* floats = brolly_graph_allocate(graph, (size_t)count, sizeof(float));
  if (!floats) return brolly_out_of_host_memory();
  BROLLY_TRY(brolly_constant_read(wide, 0, wide->constant.bytes, floats));
  void* data;
  BROLLY_TRY(brolly_constant_create(graph, type, count, &norm->weight, &data));
  for (int64_t index = 0; index < count; ++index) {
    brolly_store_float(data, index, type, floats[index]);
    if (__builtin_fabsf(floats[index]) > brolly_largest_finite(type)) norm->x = NULL;
  }
  return NULL;
}

static brolly_status_t fold_head_norms(brolly_graph_t* graph, brolly_node_t* node) {
  brolly_node_t fused = *node;
  brolly_attention_params_t* params = &fused.params.attention;
  head_norm_t query = match_head_norm(node->inputs[BROLLY_ATTENTION_QUERY], params->heads);
  head_norm_t key = match_head_norm(node->inputs[BROLLY_ATTENTION_KEY], params->kv_heads);
  if (!query.x || !key.x || query.epsilon != key.epsilon) return NULL;
  BROLLY_TRY(narrow_weight(graph, &query));
  BROLLY_TRY(narrow_weight(graph, &key));
  if (!query.x || !key.x) return NULL;
  fused.inputs[BROLLY_ATTENTION_QUERY] = query.x;
  fused.inputs[BROLLY_ATTENTION_KEY] = key.x;
  fused.inputs[BROLLY_ATTENTION_QUERY_NORM_WEIGHT] = query.weight;
  fused.inputs[BROLLY_ATTENTION_KEY_NORM_WEIGHT] = key.weight;
  params->norm_epsilon = query.epsilon;
  brolly_graph_rewrite(graph, node, fused);
  return NULL;
}

// Attention normalises and then rotates, so the folds go from the last step back.
brolly_status_t brolly_fold_into_attention(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op != BROLLY_OP_ATTENTION || node->inputs[BROLLY_ATTENTION_QUERY_NORM_WEIGHT]) {
    return NULL;
  }
  fold_rotation(graph, node);
  return fold_head_norms(graph, node);
}
