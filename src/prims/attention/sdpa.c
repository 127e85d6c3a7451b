// Scaled dot-product attention over plain tensors, with the broadcasting of the products that it
// stands for.
#include <math.h>

#include "kernels/arch/scalar.h"
#include "src/base/checked.h"
#include "src/prims/attention/attention.h"
#include "src/prims/attention/operands.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

// Far above BROLLY_MAX_HEAD_SIZE, since a product of undeclared size may have been taken for
// attention.
#define MAX_CHANNELS 65536

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  if (slot < BROLLY_SDPA_LENGTHS) return BROLLY_ROLE_STRIDED;
  if (slot == BROLLY_SDPA_PAST) return BROLLY_ROLE_SHAPE;
  return slot == BROLLY_SDPA_LENGTHS ? BROLLY_ROLE_DATA : BROLLY_ROLE_HOST;
}

// Counting from the last axis, which is 1. Missing axes have a length of one.
static int64_t dim_from_back(const brolly_shape_t* shape, int back) {
  return back <= shape->rank ? shape->dims[shape->rank - back] : 1;
}

static brolly_status_t mismatch(const brolly_call_t* call) {
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "queries of shape %s, transposed keys of shape %s and values of shape %s "
                      "do not fit together",
                      BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_SDPA_QUERY]->shape),
                      BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_SDPA_KEY]->shape),
                      BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_SDPA_VALUE]->shape));
}

// How many query heads share each head of the keys or values, other than by broadcasting.
static int64_t declared_group(const brolly_call_t* call, int slot) {
  int64_t heads = dim_from_back(&call->inputs[BROLLY_SDPA_QUERY]->shape, 3);
  int64_t own = dim_from_back(&call->inputs[slot]->shape, 3);
  bool may_group = call->node->params.sdpa.groups_heads && slot < BROLLY_SDPA_MASKS;
  return may_group && own > 1 && heads > own && heads % own == 0 ? heads / own : 1;
}

// Broadcasts `shape` with an input, whose last two dimensions count as given.
static brolly_status_t include(const brolly_call_t* call, int slot, int64_t rows, int64_t columns,
                               brolly_shape_t* shape) {
  brolly_shape_t own = call->inputs[slot]->shape;
  if (own.rank > 2) own.dims[own.rank - 3] *= declared_group(call, slot);
  if (own.rank > 1) own.dims[own.rank - 2] = rows;
  if (own.rank > 0) own.dims[own.rank - 1] = columns;
  return brolly_shape_broadcast(shape, &own, shape);
}

static brolly_status_t check_extras(const brolly_call_t* call, const brolly_shape_t* y) {
  const brolly_tensor_t* lengths = call->inputs[BROLLY_SDPA_LENGTHS];
  const brolly_tensor_t* past = call->inputs[BROLLY_SDPA_PAST];
  for (int index = 0; index < BROLLY_SDPA_MAX_FACTORS; ++index) {
    BROLLY_TRY(brolly_expect_one(call->inputs[BROLLY_SDPA_FACTORS + index], "the scale"));
  }
  if (past && dim_from_back(&past->shape, 2) > BROLLY_MAX_SEQUENCE_LENGTH) return mismatch(call);
  if (!lengths) return NULL;
  int64_t batch = brolly_shape_span(y, 0, (int)brolly_max(y->rank - 3, 0));
  bool has_more = lengths->type == BROLLY_TYPE_I32 &&
                  (lengths->count == 2 * batch || lengths->count == 3 * batch + 2);
  if (lengths->count == batch || has_more) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "the lengths of the keys have shape %s, which does not fit the batch of %s",
                      BROLLY_SHAPE_TEXT(&lengths->shape), BROLLY_SHAPE_TEXT(y));
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_shape_t* query = &call->inputs[BROLLY_SDPA_QUERY]->shape;
  const brolly_shape_t* key = &call->inputs[BROLLY_SDPA_KEY]->shape;
  const brolly_shape_t* value = &call->inputs[BROLLY_SDPA_VALUE]->shape;
  int64_t head_size = brolly_shape_last(query);
  if (query->rank < 2 || key->rank < 2 || value->rank < 2 || dim_from_back(key, 2) != head_size) {
    return mismatch(call);
  }
  brolly_shape_t shape = *query;
  int64_t keys = shape.dims[shape.rank - 1] = brolly_shape_last(key);
  BROLLY_TRY(include(call, BROLLY_SDPA_KEY, 1, 1, &shape));
  for (int slot = BROLLY_SDPA_MASKS; slot < BROLLY_SDPA_LENGTHS && call->inputs[slot]; ++slot) {
    const brolly_shape_t* mask = &call->inputs[slot]->shape;
    int64_t columns = dim_from_back(mask, 1);
    if (call->node->params.sdpa.mask_may_be_short) columns = brolly_max(columns, keys);
    BROLLY_TRY(brolly_status_prefix(include(call, slot, dim_from_back(mask, 2), columns, &shape),
                                    "the mask does not fit the scores"));
  }
  int32_t rank = call->node->params.sdpa.score_rank;
  if (rank && shape.rank != rank) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the masked scores have shape %s, but must have %d axes; declare the "
                        "rank of the mask",
                        BROLLY_SHAPE_TEXT(&shape), rank);
  }
  keys = brolly_shape_last(&shape);
  if (dim_from_back(value, 2) != keys) return mismatch(call);
  BROLLY_TRY(include(call, BROLLY_SDPA_VALUE, 1, 1, &shape));
  shape.dims[shape.rank - 1] = brolly_shape_last(value);
  if (brolly_shape_count(&shape) < 0 || keys > BROLLY_MAX_SEQUENCE_LENGTH ||
      brolly_shape_span(&shape, 0, shape.rank - 1) > BROLLY_MAX_SEQUENCE_LENGTH ||
      brolly_max(head_size, brolly_shape_last(value)) > MAX_CHANNELS) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "attention of shape %s is too large: the limits are %d keys, as many "
                        "queries over all heads, and %d channels",
                        BROLLY_SHAPE_TEXT(&shape), BROLLY_MAX_SEQUENCE_LENGTH, MAX_CHANNELS);
  }
  call->outputs[0]->shape = shape;
  return check_extras(call, &shape);
}

// Models go on to put tokens before heads, which is then a dense view.
static void arrange(const brolly_call_t* call) {
  brolly_tensor_t* y = call->outputs[0];
  const int64_t* dims = y->shape.dims;
  if (y->shape.rank != 4) return;
  int64_t row = dims[1] * dims[3];
  y->layout = brolly_layout_from_strides(&y->shape, (int64_t[]){dims[2] * row, dims[3], row, 1});
}

static float find_scale(const brolly_call_t* call, int32_t head_size) {
  const brolly_sdpa_params_t* params = &call->node->params.sdpa;
  float scale = params->scale != 0 ? params->scale : 1.0f / sqrtf((float)brolly_max(head_size, 1));
  for (int index = 0; index < BROLLY_SDPA_MAX_FACTORS; ++index) {
    const brolly_tensor_t* factor = call->inputs[BROLLY_SDPA_FACTORS + index];
    if (!factor) continue;
    float number = brolly_load_float(factor->data, 0, factor->type);
    scale = params->divides[index] ? scale / number : scale * number;
  }
  return scale;
}

static brolly_lengths_kind_t lengths_kind(const brolly_tensor_t* lengths, int64_t batch) {
  if (!lengths) return BROLLY_LENGTHS_NONE;
  if (lengths->type == BROLLY_TYPE_I64) return BROLLY_LENGTHS_FILLED;
  return lengths->count == 2 * batch ? BROLLY_LENGTHS_END_AND_START : BROLLY_LENGTHS_END;
}

static int32_t common_divisor(int32_t a, int32_t b) {
  while (b) {
    int32_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

// Exports for batched products fold the heads into the batch, where one stride may not reach them
// all. Taking that axis apart again saves copying the tensors. 1 if it does not help.
static int64_t find_folded_heads(const brolly_call_t* call) {
  const brolly_shape_t* y = &call->outputs[0]->shape;
  if (y->rank != 3 || call->inputs[BROLLY_SDPA_LENGTHS] || call->node->params.sdpa.groups_heads)
    return 1;
  for (int slot = BROLLY_SDPA_LENGTHS - 1; slot >= 0; --slot) {
    const brolly_tensor_t* x = call->inputs[slot];
    int64_t heads = x && x->shape.rank == 3 ? brolly_inner_batch(x) : 1;
    if (heads > 1) return heads;
  }
  return 1;
}

static brolly_tensor_t unfold_heads(const brolly_tensor_t* x, int64_t heads) {
  brolly_tensor_t unfolded = *x;
  const int64_t* dims = x->shape.dims;
  if (heads > 1 && x->shape.rank == 3 && dims[0] > 1) {
    unfolded.shape = (brolly_shape_t){4, {dims[0] / heads, heads, dims[1], dims[2]}};
  }
  return unfolded;
}

static brolly_status_t bind_operands(brolly_emitter_t* emitter, const brolly_call_t* call,
                                     brolly_sdpa_t* a) {
  int64_t heads = find_folded_heads(call);
  brolly_tensor_t y = unfold_heads(call->outputs[0], heads);
  a->batch = (int32_t)brolly_shape_span(&y.shape, 0, (int)brolly_max(y.shape.rank - 3, 0));
  a->heads = (int32_t)dim_from_back(&y.shape, 3);
  a->output = brolly_result_heads(&y);
  brolly_tensor_t query = unfold_heads(call->inputs[BROLLY_SDPA_QUERY], heads);
  BROLLY_TRY(brolly_bind_queries(emitter, &query, &y.shape, &a->query));
  for (int slot = BROLLY_SDPA_KEY; slot <= BROLLY_SDPA_VALUE; ++slot) {
    brolly_tensor_t x = unfold_heads(call->inputs[slot], heads);
    bool is_key = slot == BROLLY_SDPA_KEY;
    BROLLY_TRY(brolly_bind_kv(emitter, &x, is_key, declared_group(call, slot), &y.shape,
                              is_key ? &a->key : &a->value));
  }
  brolly_group_heads(a, common_divisor(a->key.group.value, a->value.group.value));
  for (int i = 0; i < BROLLY_MAX_MASKS && call->inputs[BROLLY_SDPA_MASKS + i]; ++i) {
    brolly_tensor_t mask = unfold_heads(call->inputs[BROLLY_SDPA_MASKS + i], heads);
    a->masks[i].rule = call->node->params.sdpa.masks[i];
    BROLLY_TRY(brolly_bind_mask(emitter, &mask, &y.shape, &a->masks[i]));
  }
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_sdpa_params_t* params = &call->node->params.sdpa;
  const brolly_tensor_t* mask = call->inputs[BROLLY_SDPA_MASKS];
  const brolly_tensor_t* past = call->inputs[BROLLY_SDPA_PAST];
  const brolly_tensor_t* y = call->outputs[0];
  brolly_attention_t attention = {
      .sdpa = {
          .lengths = brolly_input_data(call, BROLLY_SDPA_LENGTHS),
          .type = y->type,
          .queries = (int32_t)dim_from_back(&y->shape, 2),
          .value_size = (int32_t)brolly_shape_last(&y->shape),
          .head_size = (int32_t)brolly_shape_last(&call->inputs[BROLLY_SDPA_QUERY]->shape),
          .keys = (int32_t)dim_from_back(&call->inputs[BROLLY_SDPA_VALUE]->shape, 2),
          .past = past ? (int32_t)dim_from_back(&past->shape, 2) : 0,
          .before = params->before < 0 ? BROLLY_UNBOUNDED : params->before,
          .after = params->after < 0 ? BROLLY_UNBOUNDED : params->after,
          .softcap = params->softcap,
      }};
  brolly_sdpa_t* a = &attention.sdpa;
  a->scale = find_scale(call, a->head_size);
  if (mask && params->mask_may_be_short && mask->shape.rank > 0) {
    a->keys = (int32_t)brolly_min(a->keys, brolly_shape_last(&mask->shape));
  }
  // A product over no keys is zero, whatever its weights would be.
  a->nan_rule = a->keys ? params->nan_rule : BROLLY_ZERO_IF_ALL_MASKED;
  BROLLY_TRY(bind_operands(emitter, call, a));
  a->lengths_kind = lengths_kind(call->inputs[BROLLY_SDPA_LENGTHS], a->batch);
  return brolly_emit_attention(emitter, &attention);
}

const brolly_primitive_t brolly_primitive_sdpa = {
    .role = role, .infer = infer, .emit = emit, .arrange = arrange};
