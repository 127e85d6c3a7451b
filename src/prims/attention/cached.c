#include "src/prims/attention/cached.h"

#include <inttypes.h>
#include <math.h>

#include "src/base/checked.h"
#include "src/prims/attention/operands.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

brolly_status_t brolly_find_head_size(const brolly_call_t* call, int64_t* out_head_size) {
  const brolly_attention_params_t* params = &call->node->params.attention;
  const brolly_shape_t* query = &call->inputs[BROLLY_ATTENTION_QUERY]->shape;
  int64_t width = brolly_shape_last(query);
  int64_t heads = params->heads + (call->inputs[BROLLY_ATTENTION_KEY] ? 0 : 2 * params->kv_heads);
  int64_t size = *out_head_size = width / heads;
  if (size == 0 || size * heads != width) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "query has shape %s, which contradicts num_heads %d and kv_num_heads %d",
                        BROLLY_SHAPE_TEXT(query), params->heads, params->kv_heads);
  }
  if (size > BROLLY_MAX_HEAD_SIZE) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "a head size of %" PRId64 " is above the limit of %d",
                        size, BROLLY_MAX_HEAD_SIZE);
  }
  if (params->coding != BROLLY_KV_PLAIN && size % BROLLY_PIECE != 0) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the head size is %" PRId64
                        ", but a quantised cache needs a multiple of %d",
                        size, BROLLY_PIECE);
  }
  int64_t tokens = brolly_shape_span(query, 0, query->rank - 1);
  if (tokens > BROLLY_MAX_SEQUENCE_LENGTH || tokens * params->heads > BROLLY_MAX_QUERIES) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "query has shape %s: more than %d tokens in all, or %d over all heads",
                        BROLLY_SHAPE_TEXT(query), BROLLY_MAX_SEQUENCE_LENGTH, BROLLY_MAX_QUERIES);
  }
  return NULL;
}

brolly_status_t brolly_check_new_keys(const brolly_call_t* call, int64_t head_size) {
  brolly_shape_t shape = call->inputs[BROLLY_ATTENTION_QUERY]->shape;
  shape.dims[shape.rank - 1] = call->node->params.attention.kv_heads * head_size;
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_ATTENTION_KEY], "key", shape));
  return brolly_expect_shape(call->inputs[BROLLY_ATTENTION_VALUE], "value", shape);
}

static brolly_status_t check_tables(const brolly_call_t* call, int64_t head_size) {
  const brolly_tensor_t* cosines = call->inputs[BROLLY_ATTENTION_COS];
  if (!cosines) return NULL;
  const brolly_shape_t* table = &cosines->shape;
  if (table->rank != 2 || cosines->count == 0 || table->dims[0] > INT32_MAX ||
      2 * table->dims[1] > head_size) {
    return brolly_misshapen(cosines, "cos_cache", "[positions, at most head size / 2]");
  }
  if (call->node->params.attention.coding != BROLLY_KV_PLAIN &&
      table->dims[1] % BROLLY_PIECE != 0) {
    return brolly_misshapen(cosines, "cos_cache",
                            "a multiple of 8 wide, as the cache is quantised");
  }
  return brolly_expect_shape(call->inputs[BROLLY_ATTENTION_SIN], "sin_cache", *table);
}

// Exports give scales of several shapes, so only their number counts.
static brolly_status_t check_scales(const brolly_call_t* call, int64_t head_size) {
  const brolly_attention_params_t* params = &call->node->params.attention;
  for (int side = 0; side < 2; ++side) {
    const brolly_tensor_t* scales = call->inputs[BROLLY_ATTENTION_KEY_SCALE + side];
    bool per_channel = params->scales_channels[side];
    if (!scales || scales->count == (per_channel ? params->kv_heads * head_size : 1)) continue;
    return brolly_misshapen(scales, side ? "v_scale" : "k_scale",
                            per_channel ? "[kv_num_heads, 1, head size]" : "one number");
  }
  return NULL;
}

brolly_status_t brolly_check_head_operands(const brolly_call_t* call, int64_t head_size) {
  const brolly_tensor_t* const* inputs = call->inputs;
  brolly_shape_t head = {1, {head_size}};
  BROLLY_TRY(check_tables(call, head_size));
  BROLLY_TRY(check_scales(call, head_size));
  BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_ATTENTION_HEAD_SINK], "head_sink",
                                 (brolly_shape_t){1, {call->node->params.attention.heads}}));
  BROLLY_TRY(
      brolly_expect_shape(inputs[BROLLY_ATTENTION_QUERY_NORM_WEIGHT], "q_norm_weight", head));
  return brolly_expect_shape(inputs[BROLLY_ATTENTION_KEY_NORM_WEIGHT], "k_norm_weight", head);
}

static brolly_status_t bind_rows(brolly_emitter_t* emitter, brolly_tensor_t x,
                                 const void** out_rows, int64_t* out_stride) {
  BROLLY_TRY(brolly_make_rows(emitter, &x, out_stride));
  *out_rows = x.data;
  return NULL;
}

static brolly_status_t bind_tokens(brolly_emitter_t* emitter, const brolly_call_t* call,
                                   brolly_attention_t* attention) {
  const brolly_tensor_t* key = call->inputs[BROLLY_ATTENTION_KEY];
  brolly_kv_update_t* u = &attention->update;
  BROLLY_TRY(
      bind_rows(emitter, *call->inputs[BROLLY_ATTENTION_QUERY], &u->query, &u->query_stride));
  if (key && key->count == 0) return NULL;
  if (key) {
    BROLLY_TRY(bind_rows(emitter, *key, &u->key, &u->key_stride));
    return bind_rows(emitter, *call->inputs[BROLLY_ATTENTION_VALUE], &u->value, &u->value_stride);
  }
  int64_t head_bytes = (int64_t)attention->sdpa.head_size * brolly_type_size(attention->sdpa.type);
  u->key = brolly_offset(u->query, attention->sdpa.heads * head_bytes);
  u->value = brolly_offset(u->key, u->kv_heads * head_bytes);
  u->key_stride = u->value_stride = u->query_stride;
  return NULL;
}

static brolly_status_t bind_scales(brolly_emitter_t* emitter, const brolly_call_t* call,
                                   brolly_kv_storage_t* storage) {
  const brolly_attention_params_t* params = &call->node->params.attention;
  storage->coding = params->coding;
  for (int side = 0; storage->coding != BROLLY_KV_PLAIN && side < 2; ++side) {
    brolly_tensor_t scales = *call->inputs[BROLLY_ATTENTION_KEY_SCALE + side];
    const void* given = scales.data;
    if ((uintptr_t)given % 16 != 0) {
      BROLLY_TRY(brolly_emitter_scratch(emitter, scales.count, sizeof(float), &scales.data));
      BROLLY_TRY(brolly_emit_copy(emitter, given, &scales));
    }
    storage->scales[side] = scales.data;
    storage->is_per_channel[side] = params->scales_channels[side];
    uintptr_t caches = (uintptr_t)brolly_input_data(call, BROLLY_ATTENTION_PAST_KEY + side) |
                       (uintptr_t)call->outputs[BROLLY_ATTENTION_PRESENT_KEY + side]->data;
    if (caches % 16 != 0 && !brolly_emits_for_cpu(emitter)) {
      return brolly_error(BROLLY_INVALID_ARGUMENT,
                          "a quantised cache must start at a multiple of 16 bytes");
    }
  }
  return NULL;
}

brolly_status_t brolly_bind_head_operands(brolly_emitter_t* emitter, const brolly_call_t* call,
                                          brolly_attention_t* out_attention) {
  const brolly_attention_params_t* params = &call->node->params.attention;
  const brolly_tensor_t* y = call->outputs[BROLLY_ATTENTION_RESULT];
  const brolly_tensor_t* cosines = call->inputs[BROLLY_ATTENTION_COS];
  int32_t head_size = (int32_t)(brolly_shape_last(&y->shape) / params->heads);
  *out_attention = (brolly_attention_t){
      .sdpa =
          {
              .sinks = brolly_input_data(call, BROLLY_ATTENTION_HEAD_SINK),
              .fault = call->fault,
              .type = y->type,
              .heads = params->heads,
              .head_size = head_size,
              .has_sink = params->smooth_softmax || call->inputs[BROLLY_ATTENTION_HEAD_SINK],
              .scale = params->scale != 0 ? params->scale : 1.0f / sqrtf((float)head_size),
              .softcap = params->softcap,
          },
      .update =
          {
              .cos = brolly_input_data(call, BROLLY_ATTENTION_COS),
              .sin = brolly_input_data(call, BROLLY_ATTENTION_SIN),
              .query_norm_weight = brolly_input_data(call, BROLLY_ATTENTION_QUERY_NORM_WEIGHT),
              .key_norm_weight = brolly_input_data(call, BROLLY_ATTENTION_KEY_NORM_WEIGHT),
              .kv_heads = params->kv_heads,
              .rotary_width = cosines ? (int32_t)(2 * cosines->shape.dims[1]) : 0,
              .rotary_rows = cosines ? (int32_t)cosines->shape.dims[0] : 0,
              .rotary_interleaved = cosines && params->rotary_interleaved,
              .past_is_input = brolly_is_run_input(call->node, BROLLY_ATTENTION_PAST_KEY) &&
                               brolly_is_run_input(call->node, BROLLY_ATTENTION_PAST_VALUE),
              .norm_epsilon = params->norm_epsilon,
          },
  };
  BROLLY_TRY(bind_scales(emitter, call, &out_attention->sdpa.storage));
  return bind_tokens(emitter, call, out_attention);
}

brolly_status_t brolly_emit_unchanged_cache(brolly_emitter_t* emitter, const brolly_call_t* call) {
  for (int side = 0; side < 2; ++side) {
    const void* past = brolly_input_data(call, BROLLY_ATTENTION_PAST_KEY + side);
    const brolly_tensor_t* present = call->outputs[BROLLY_ATTENTION_PRESENT_KEY + side];
    if (present->count && past != present->data)
      BROLLY_TRY(brolly_emit_copy(emitter, past, present));
  }
  return NULL;
}
