// Grouped-query attention. Every shape is checked here, so that the families can trust theirs.
#include <inttypes.h>
#include <math.h>

#include "src/base/checked.h"
#include "src/prims/attention_family.h"
#include "src/prims/layout.h"
#include "src/prims/simple.h"

enum { RESULT, PRESENT_KEY, PRESENT_VALUE };

typedef struct sizes_t {
  int64_t batch;
  int64_t tokens;
  int64_t head_size;
  int64_t past_capacity;
} sizes_t;

// The total length grows with each token, and the launches must not depend on it.
static brolly_role_t role(const brolly_node_t* node, int slot) {
  if (slot <= BROLLY_ATTENTION_VALUE) return BROLLY_ROLE_STRIDED;
  if (slot != BROLLY_ATTENTION_TOTAL_LENGTH) return BROLLY_ROLE_DATA;
  bool finds_first_prompt =
      node->inputs[BROLLY_ATTENTION_POSITIONS] && !node->params.attention.every_position_counts;
  return finds_first_prompt ? BROLLY_ROLE_HOST : BROLLY_ROLE_HOST_SIZE;
}

static brolly_status_t misshapen(const brolly_tensor_t* tensor, const char* name,
                                 const char* expectation) {
  return brolly_error(BROLLY_INVALID_ARGUMENT, "%s has shape %s, but must be %s", name,
                      BROLLY_SHAPE_TEXT(&tensor->shape), expectation);
}

static brolly_status_t check_tokens(const brolly_call_t* call, sizes_t* sizes) {
  const brolly_attention_params_t* params = &call->node->params.attention;
  const brolly_tensor_t* query = call->inputs[BROLLY_ATTENTION_QUERY];
  const brolly_tensor_t* key = call->inputs[BROLLY_ATTENTION_KEY];
  if (query->shape.rank != 3) return misshapen(query, "query", "[batch, tokens, width]");
  int64_t width = query->shape.dims[2];
  int64_t heads = params->heads + (key ? 0 : 2 * params->kv_heads);
  *sizes = (sizes_t){query->shape.dims[0], query->shape.dims[1], width / heads};
  if (sizes->head_size == 0 || sizes->head_size * heads != width) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "query has shape %s, which contradicts num_heads %d and kv_num_heads %d",
                        BROLLY_SHAPE_TEXT(&query->shape), params->heads, params->kv_heads);
  }
  if (sizes->head_size > BROLLY_MAX_HEAD_SIZE) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "a head size of %" PRId64 " is above the limit of %d",
                        sizes->head_size, BROLLY_MAX_HEAD_SIZE);
  }
  if (sizes->batch * sizes->tokens > BROLLY_MAX_SEQUENCE_LENGTH) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "query has shape %s: more than %d tokens in all",
                        BROLLY_SHAPE_TEXT(&query->shape), BROLLY_MAX_SEQUENCE_LENGTH);
  }
  if (!key) return NULL;
  brolly_shape_t shape = {3, {sizes->batch, sizes->tokens, params->kv_heads * sizes->head_size}};
  BROLLY_TRY(brolly_expect_shape(key, "key", shape));
  return brolly_expect_shape(call->inputs[BROLLY_ATTENTION_VALUE], "value", shape);
}

// Gives the shape of the present keys and values.
static brolly_status_t check_cache(const brolly_call_t* call, sizes_t* sizes,
                                   brolly_shape_t* shape) {
  const brolly_attention_params_t* params = &call->node->params.attention;
  const brolly_tensor_t* past = call->inputs[BROLLY_ATTENTION_PAST_KEY];
  const brolly_tensor_t* lengths = call->inputs[BROLLY_ATTENTION_LAST_POSITIONS];
  const brolly_tensor_t* total_length = call->inputs[BROLLY_ATTENTION_TOTAL_LENGTH];
  sizes->past_capacity = past && past->shape.rank == 4 ? past->shape.dims[2] : 0;
  *shape =
      (brolly_shape_t){4, {sizes->batch, params->kv_heads, sizes->past_capacity, sizes->head_size}};
  BROLLY_TRY(brolly_expect_shape(past, "past_key", *shape));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_ATTENTION_PAST_VALUE], "past_value", *shape));
  if (lengths->count != sizes->batch) return misshapen(lengths, "seqlens_k", "[batch]");
  if (total_length->count != 1) return misshapen(total_length, "total_sequence_length", "a scalar");

  int64_t total = brolly_host_integer(total_length, 0);
  if (!params->cache_is_window) {
    shape->dims[2] = brolly_max(sizes->past_capacity, total);
  } else if (sizes->past_capacity < params->window ||
             sizes->past_capacity + sizes->tokens > BROLLY_MAX_SEQUENCE_LENGTH) {
    return misshapen(
        past, "past_key",
        "a buffer of local_window_size slots or more, since sliding_window_cache is set");
  }
  if (total < sizes->tokens || shape->dims[2] > BROLLY_MAX_SEQUENCE_LENGTH) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "total_sequence_length %" PRId64
                        " is out of range: it must cover the %" PRId64
                        " new tokens, and the cache holds at most %d",
                        total, sizes->tokens, BROLLY_MAX_SEQUENCE_LENGTH);
  }
  if (sizes->tokens == 0 && sizes->batch > 0 && shape->dims[2] > sizes->past_capacity) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "total_sequence_length %" PRId64
                        " is out of range: the query is empty, so the cache cannot grow",
                        total);
  }
  return NULL;
}

static brolly_status_t check_rotary(const brolly_call_t* call, const sizes_t* sizes) {
  const brolly_tensor_t* cosines = call->inputs[BROLLY_ATTENTION_COS];
  const brolly_tensor_t* positions = call->inputs[BROLLY_ATTENTION_POSITIONS];
  if (!cosines) return NULL;
  const brolly_shape_t* table = &cosines->shape;
  if (table->rank != 2 || cosines->count == 0 || table->dims[0] > INT32_MAX ||
      2 * table->dims[1] > sizes->head_size) {
    return misshapen(cosines, "cos_cache", "[positions, at most head size / 2]");
  }
  if (positions && (positions->shape.rank != 2 || positions->shape.dims[0] != sizes->batch ||
                    positions->shape.dims[1] < sizes->tokens)) {
    return misshapen(positions, "position_ids", "[batch, tokens]");
  }
  return brolly_expect_shape(call->inputs[BROLLY_ATTENTION_SIN], "sin_cache", *table);
}

static brolly_status_t check_extras(const brolly_call_t* call, const sizes_t* sizes) {
  int64_t heads = call->node->params.attention.heads;
  const brolly_tensor_t* bias = call->inputs[BROLLY_ATTENTION_BIAS];
  if (bias) {
    const int64_t* dims = bias->shape.dims;
    if (bias->shape.rank != 4 || (dims[0] != 1 && dims[0] != sizes->batch) ||
        (dims[1] != 1 && dims[1] != heads) || dims[2] != sizes->tokens || dims[3] < sizes->tokens ||
        dims[3] > BROLLY_MAX_SEQUENCE_LENGTH) {
      return misshapen(bias, "attention_bias", "[batch or 1, heads or 1, tokens, total length]");
    }
  }
  const brolly_tensor_t* const* inputs = call->inputs;
  if (inputs[BROLLY_ATTENTION_HEAD_SINK]) {
    BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_ATTENTION_HEAD_SINK], "head_sink",
                                   (brolly_shape_t){1, {heads}}));
  }
  if (!inputs[BROLLY_ATTENTION_QUERY_NORM_WEIGHT]) return NULL;
  brolly_shape_t head = {1, {sizes->head_size}};
  BROLLY_TRY(
      brolly_expect_shape(inputs[BROLLY_ATTENTION_QUERY_NORM_WEIGHT], "q_norm_weight", head));
  return brolly_expect_shape(inputs[BROLLY_ATTENTION_KEY_NORM_WEIGHT], "k_norm_weight", head);
}

static brolly_status_t infer(const brolly_call_t* call) {
  sizes_t sizes = {0};
  BROLLY_TRY(check_tokens(call, &sizes));
  BROLLY_TRY(check_cache(call, &sizes, &call->outputs[PRESENT_KEY]->shape));
  BROLLY_TRY(check_rotary(call, &sizes));
  BROLLY_TRY(check_extras(call, &sizes));
  call->outputs[PRESENT_VALUE]->shape = call->outputs[PRESENT_KEY]->shape;
  int64_t width = call->node->params.attention.heads * sizes.head_size;
  call->outputs[RESULT]->shape = (brolly_shape_t){3, {sizes.batch, sizes.tokens, width}};
  return NULL;
}

static brolly_status_t bind_rows(brolly_emitter_t* emitter, brolly_tensor_t x,
                                 const void** out_rows, int64_t* out_stride) {
  BROLLY_TRY(brolly_make_rows(emitter, &x, out_stride));
  *out_rows = x.data;
  return NULL;
}

static brolly_status_t bind_tokens(brolly_emitter_t* emitter, const brolly_call_t* call,
                                   brolly_attention_t* a) {
  const brolly_tensor_t* key = call->inputs[BROLLY_ATTENTION_KEY];
  BROLLY_TRY(
      bind_rows(emitter, *call->inputs[BROLLY_ATTENTION_QUERY], &a->query, &a->query_stride));
  if (key) {
    BROLLY_TRY(bind_rows(emitter, *key, &a->key, &a->key_stride));
    return bind_rows(emitter, *call->inputs[BROLLY_ATTENTION_VALUE], &a->value, &a->value_stride);
  }
  int64_t head_bytes = (int64_t)a->head_size * brolly_type_size(a->type);
  a->key = brolly_offset(a->query, a->heads * head_bytes);
  a->value = brolly_offset(a->key, a->kv_heads * head_bytes);
  a->key_stride = a->value_stride = a->query_stride;
  return NULL;
}

static void bind_rotary(const brolly_call_t* call, brolly_attention_t* a) {
  const brolly_tensor_t* cosines = call->inputs[BROLLY_ATTENTION_COS];
  const brolly_tensor_t* positions = call->inputs[BROLLY_ATTENTION_POSITIONS];
  if (!cosines) return;
  a->cos = cosines->data;
  a->sin = call->inputs[BROLLY_ATTENTION_SIN]->data;
  a->rotary_rows = (int32_t)cosines->shape.dims[0];
  a->rotary_width = (int32_t)(2 * cosines->shape.dims[1]);
  a->rotary_interleaved = call->node->params.attention.rotary_interleaved;
  if (!positions) return;
  a->position_ids = positions->data;
  a->position_stride = positions->shape.dims[1];
  a->positions_count_up =
      !call->node->params.attention.every_position_counts &&
      brolly_host_integer(call->inputs[BROLLY_ATTENTION_TOTAL_LENGTH], 0) == a->tokens;
}

static void bind_bias(const brolly_tensor_t* bias, brolly_attention_t* a) {
  if (!bias) return;
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(&bias->shape, strides);
  a->bias = bias->data;
  a->bias_batch_stride = strides[0];
  a->bias_head_stride = strides[1];
  a->bias_columns = (int32_t)bias->shape.dims[3];
}

// With no new tokens the present is the past.
static brolly_status_t emit_unchanged_cache(brolly_emitter_t* emitter, const brolly_call_t* call) {
  for (int index = 0; index < 2; ++index) {
    const void* past = brolly_input_data(call, BROLLY_ATTENTION_PAST_KEY + index);
    const brolly_tensor_t* present = call->outputs[PRESENT_KEY + index];
    if (past != present->data) BROLLY_TRY(brolly_emit_copy(emitter, past, present));
  }
  return NULL;
}

static bool is_graph_input(const brolly_value_t* value) {
  return !value || value->is_input;
}

static brolly_status_t emit_by_family(brolly_emitter_t* emitter,
                                      const brolly_attention_t* attention) {
  if (brolly_emits_for_cpu(emitter)) return brolly_attention_cpu.emit(emitter, attention);
  if (brolly_attention_nvidia.accepts(emitter->target, attention)) {
    return brolly_attention_nvidia.emit(emitter, attention);
  }
  return brolly_attention_portable.emit(emitter, attention);
}

// The families see an ordinary cache that starts at the oldest position still held.
static brolly_status_t emit_with_window_cache(brolly_emitter_t* emitter, brolly_attention_t a) {
  int64_t row_bytes = (int64_t)a.head_size * brolly_type_size(a.type);
  int64_t heads = (int64_t)a.batch * a.kv_heads;
  int64_t unit =
      brolly_unit_bytes(emitter, (uintptr_t)a.present_key | (uintptr_t)a.present_value, row_bytes);
  brolly_window_cache_t cache = {.last_positions = a.last_positions,
                                 .present = {a.present_key, a.present_value},
                                 .fault = a.fault,
                                 .heads = a.kv_heads,
                                 .capacity = a.capacity,
                                 .eviction = a.capacity - a.window + 1,
                                 .tokens = a.tokens,
                                 .row_units = row_bytes / unit,
                                 .unit_bytes = unit};
  a.capacity += a.tokens;
  BROLLY_TRY(brolly_emitter_scratch(emitter, heads * a.capacity, row_bytes, &a.present_key));
  BROLLY_TRY(brolly_emitter_scratch(emitter, heads * a.capacity, row_bytes, &a.present_value));
  BROLLY_TRY(brolly_emitter_scratch(emitter, a.batch, sizeof(int32_t), (void**)&cache.last_slots));
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, a.batch, sizeof(int64_t), (void**)&cache.first_positions));
  cache.wide[0] = a.present_key;
  cache.wide[1] = a.present_value;
  a.last_positions = cache.last_slots;
  if (a.rotary_width && !a.position_ids) {
    a.position_ids = cache.first_positions;
    a.position_stride = a.positions_count_up = 1;
  }

  brolly_item_kernel_t lengths = {BROLLY_KERNEL_cpu_window_lengths, BROLLY_KERNEL_window_lengths,
                                  .items = a.batch};
  brolly_item_kernel_t evict = {BROLLY_KERNEL_cpu_window_evict, BROLLY_KERNEL_window_evict,
                                .items = heads * cache.capacity * cache.row_units,
                                .elements = unit / 4};
  BROLLY_TRY(brolly_emit_items(emitter, lengths, &cache, sizeof(cache)));
  BROLLY_TRY(emit_by_family(emitter, &a));
  return brolly_emit_items(emitter, evict, &cache, sizeof(cache));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  if (call->outputs[RESULT]->count == 0) return emit_unchanged_cache(emitter, call);
  const brolly_node_t* node = call->node;
  const brolly_attention_params_t* params = &node->params.attention;
  const brolly_tensor_t* past = call->inputs[BROLLY_ATTENTION_PAST_KEY];
  const int64_t* cache = call->outputs[PRESENT_KEY]->shape.dims;
  brolly_attention_t attention = {
      .past_key = brolly_input_data(call, BROLLY_ATTENTION_PAST_KEY),
      .past_value = brolly_input_data(call, BROLLY_ATTENTION_PAST_VALUE),
      .present_key = call->outputs[PRESENT_KEY]->data,
      .present_value = call->outputs[PRESENT_VALUE]->data,
      .last_positions = brolly_input_data(call, BROLLY_ATTENTION_LAST_POSITIONS),
      .query_norm_weight = brolly_input_data(call, BROLLY_ATTENTION_QUERY_NORM_WEIGHT),
      .key_norm_weight = brolly_input_data(call, BROLLY_ATTENTION_KEY_NORM_WEIGHT),
      .head_sink = brolly_input_data(call, BROLLY_ATTENTION_HEAD_SINK),
      .output = call->outputs[RESULT]->data,
      .fault = call->fault,
      .type = call->outputs[RESULT]->type,
      .batch = (int32_t)cache[0],
      .tokens = (int32_t)call->outputs[RESULT]->shape.dims[1],
      .heads = params->heads,
      .kv_heads = params->kv_heads,
      .head_size = (int32_t)cache[3],
      .past_capacity = past ? (int32_t)past->shape.dims[2] : 0,
      .capacity = (int32_t)cache[2],
      .window = params->window,
      .smooth_softmax = params->smooth_softmax,
      .past_is_input = is_graph_input(node->inputs[BROLLY_ATTENTION_PAST_KEY]) &&
                       is_graph_input(node->inputs[BROLLY_ATTENTION_PAST_VALUE]),
      .scale = params->scale != 0 ? params->scale : 1.0f / sqrtf((float)cache[3]),
      .softcap = params->softcap,
      .norm_epsilon = params->norm_epsilon,
  };
  // An empty past may lie at any address, that of the present included.
  if (attention.past_capacity == 0) attention.past_key = attention.past_value = NULL;
  BROLLY_TRY(bind_tokens(emitter, call, &attention));
  bind_rotary(call, &attention);
  bind_bias(call->inputs[BROLLY_ATTENTION_BIAS], &attention);
  return params->cache_is_window ? emit_with_window_cache(emitter, attention)
                                 : emit_by_family(emitter, &attention);
}

const brolly_primitive_t brolly_primitive_attention = {.role = role, .infer = infer, .emit = emit};
