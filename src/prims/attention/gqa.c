// Grouped-query attention over a contiguous KV cache.
#include <inttypes.h>

#include "src/base/checked.h"
#include "src/prims/attention/cached.h"
#include "src/prims/attention/operands.h"
#include "src/prims/core/simple.h"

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

// Empty keys and values say that the past holds them already, as an earlier layer's present does.
static bool shares_cache(const brolly_call_t* call) {
  const brolly_tensor_t* key = call->inputs[BROLLY_ATTENTION_KEY];
  return key && key->shape.rank == 3 && key->shape.dims[1] == 0 &&
         call->inputs[BROLLY_ATTENTION_QUERY]->shape.dims[1] > 0;
}

static brolly_status_t check_sharing(const brolly_call_t* call) {
  const brolly_tensor_t* value = call->inputs[BROLLY_ATTENTION_VALUE];
  if (value->count != 0) return brolly_misshapen(value, "value", "empty, as key is");
  if (call->inputs[BROLLY_ATTENTION_PAST_KEY] && !call->inputs[BROLLY_ATTENTION_QUERY_COUNTS] &&
      !call->node->params.attention.cache_is_window) {
    return NULL;
  }
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "key is empty, which needs a past that holds the keys, and rules out "
                      "query_seqlens and sliding_window_cache");
}

static brolly_status_t check_tokens(const brolly_call_t* call, sizes_t* sizes) {
  const brolly_tensor_t* query = call->inputs[BROLLY_ATTENTION_QUERY];
  if (query->shape.rank != 3) return brolly_misshapen(query, "query", "[batch, tokens, width]");
  *sizes = (sizes_t){query->shape.dims[0], query->shape.dims[1]};
  BROLLY_TRY(brolly_find_head_size(call, &sizes->head_size));
  return shares_cache(call) ? check_sharing(call) : brolly_check_new_keys(call, sizes->head_size);
}

// Gives the shape of the present keys and values.
static brolly_status_t check_cache(const brolly_call_t* call, sizes_t* sizes,
                                   brolly_shape_t* shape) {
  const brolly_attention_params_t* params = &call->node->params.attention;
  const brolly_tensor_t* past = call->inputs[BROLLY_ATTENTION_PAST_KEY];
  const brolly_tensor_t* lengths = call->inputs[BROLLY_ATTENTION_LAST_POSITIONS];
  const brolly_tensor_t* total_length = call->inputs[BROLLY_ATTENTION_TOTAL_LENGTH];
  sizes->past_capacity = past && past->shape.rank == 4 ? past->shape.dims[2] : 0;
  *shape = (brolly_shape_t){4,
                            {sizes->batch, params->kv_heads, sizes->past_capacity,
                             brolly_cached_head_size(call, sizes->head_size)}};
  BROLLY_TRY(brolly_expect_shape(past, "past_key", *shape));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_ATTENTION_PAST_VALUE], "past_value", *shape));
  if (lengths->count != sizes->batch) return brolly_misshapen(lengths, "seqlens_k", "[batch]");
  const brolly_tensor_t* counts = call->inputs[BROLLY_ATTENTION_QUERY_COUNTS];
  if (counts && counts->count != sizes->batch)
    return brolly_misshapen(counts, "query_seqlens", "[batch]");
  if (total_length->count != 1)
    return brolly_misshapen(total_length, "total_sequence_length", "a scalar");

  int64_t total = brolly_host_integer(total_length, 0);
  if (!params->cache_is_window) {
    shape->dims[2] = brolly_max(sizes->past_capacity, total);
  } else if (sizes->past_capacity < params->window ||
             sizes->past_capacity + sizes->tokens > BROLLY_MAX_SEQUENCE_LENGTH) {
    return brolly_misshapen(
        past, "past_key",
        "a buffer of local_window_size slots or more, since sliding_window_cache is set");
  }
  // A padded chunk may be longer than all that a window has seen.
  int64_t least = params->cache_is_window && counts ? 0 : sizes->tokens;
  if (total < least || shape->dims[2] > BROLLY_MAX_SEQUENCE_LENGTH) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "total_sequence_length %" PRId64
                        " is out of range: it must cover the %" PRId64
                        " new tokens, and the cache holds at most %d",
                        total, sizes->tokens, BROLLY_MAX_SEQUENCE_LENGTH);
  }
  bool appends = sizes->tokens > 0 && !shares_cache(call);
  if (!appends && sizes->batch > 0 && shape->dims[2] > sizes->past_capacity) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "total_sequence_length %" PRId64
                        " is out of range: there are no new keys, so the cache cannot grow",
                        total);
  }
  return NULL;
}

static brolly_status_t check_extras(const brolly_call_t* call, const sizes_t* sizes) {
  const brolly_tensor_t* positions = call->inputs[BROLLY_ATTENTION_POSITIONS];
  if (positions && (positions->shape.rank != 2 || positions->shape.dims[0] != sizes->batch ||
                    positions->shape.dims[1] < sizes->tokens)) {
    return brolly_misshapen(positions, "position_ids", "[batch, tokens]");
  }
  const brolly_tensor_t* bias = call->inputs[BROLLY_ATTENTION_BIAS];
  if (!bias) return NULL;
  const int64_t* dims = bias->shape.dims;
  if (bias->shape.rank != 4 || (dims[0] != 1 && dims[0] != sizes->batch) ||
      (dims[1] != 1 && dims[1] != call->node->params.attention.heads) || dims[2] != sizes->tokens ||
      dims[3] < sizes->tokens || dims[3] > BROLLY_MAX_SEQUENCE_LENGTH) {
    return brolly_misshapen(bias, "attention_bias",
                            "[batch or 1, heads or 1, tokens, total length]");
  }
  return NULL;
}

static brolly_status_t infer(const brolly_call_t* call) {
  sizes_t sizes = {0};
  brolly_shape_t present = {0};
  BROLLY_TRY(check_tokens(call, &sizes));
  BROLLY_TRY(check_cache(call, &sizes, &present));
  BROLLY_TRY(brolly_check_head_operands(call, sizes.head_size));
  BROLLY_TRY(check_extras(call, &sizes));
  for (int slot = BROLLY_ATTENTION_PRESENT_KEY; slot <= BROLLY_ATTENTION_PRESENT_VALUE; ++slot) {
    // A shared cache is read where it is, and copied only for those who ask.
    bool is_needed = !shares_cache(call) || call->node->outputs[slot]->uses > 0;
    call->outputs[slot]->shape = is_needed ? present : (brolly_shape_t){1, {0}};
  }
  int64_t width = call->node->params.attention.heads * sizes.head_size;
  call->outputs[BROLLY_ATTENTION_RESULT]->shape =
      (brolly_shape_t){3, {sizes.batch, sizes.tokens, width}};
  return NULL;
}

static void bind_positions(const brolly_call_t* call, int32_t tokens, brolly_kv_update_t* u) {
  const brolly_tensor_t* positions = call->inputs[BROLLY_ATTENTION_POSITIONS];
  if (!positions) return;
  u->position_ids = positions->data;
  u->position_stride = positions->shape.dims[1];
  u->positions_count_up =
      !call->node->params.attention.every_position_counts &&
      brolly_host_integer(call->inputs[BROLLY_ATTENTION_TOTAL_LENGTH], 0) == tokens;
}

static void bind_cache(const brolly_call_t* call, brolly_attention_t* attention) {
  const brolly_tensor_t* past_key = call->inputs[BROLLY_ATTENTION_PAST_KEY];
  const brolly_tensor_t* past_value = call->inputs[BROLLY_ATTENTION_PAST_VALUE];
  // An empty past may lie at any address, that of the present included.
  if (past_key && past_key->count) {
    attention->update.past_capacity = (int32_t)past_key->shape.dims[2];
    attention->update.past_key = past_key->data;
    attention->update.past_value = past_value->data;
  }
  bool is_shared = past_key && shares_cache(call);
  const brolly_tensor_t* keys = is_shared ? past_key : call->outputs[BROLLY_ATTENTION_PRESENT_KEY];
  const brolly_tensor_t* values =
      is_shared ? past_value : call->outputs[BROLLY_ATTENTION_PRESENT_VALUE];
  brolly_bind_kv_cache(attention, keys->data, values->data, (int32_t)keys->shape.dims[2],
                       call->node->params.attention.window);
}

// Without new keys, an update is needed only to change the queries or to clear padding.
static void drop_idle_update(brolly_attention_t* attention) {
  brolly_sdpa_t* a = &attention->sdpa;
  const brolly_kv_update_t* u = &attention->update;
  if (u->key || u->rotary_width || u->query_norm_weight || brolly_is_ragged(a)) return;
  a->query = (brolly_heads_t){(void*)u->query, a->queries * u->query_stride, a->head_size,
                              u->query_stride};
  attention->update = (brolly_kv_update_t){0};
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_attention_params_t* params = &call->node->params.attention;
  const brolly_tensor_t* y = call->outputs[BROLLY_ATTENTION_RESULT];
  if (y->count == 0 || shares_cache(call)) BROLLY_TRY(brolly_emit_unchanged_cache(emitter, call));
  if (y->count == 0) return NULL;
  brolly_attention_t attention;
  BROLLY_TRY(brolly_bind_head_operands(emitter, call, &attention));
  brolly_sdpa_t* a = &attention.sdpa;
  a->batch = (int32_t)y->shape.dims[0];
  a->queries = (int32_t)y->shape.dims[1];
  a->output = brolly_token_major_heads(y->data, a->queries, a->heads, a->head_size);
  a->masks[0] = brolly_dense_bias(call->inputs[BROLLY_ATTENTION_BIAS]);
  a->lengths = brolly_input_data(call, BROLLY_ATTENTION_LAST_POSITIONS);
  a->query_counts = brolly_input_data(call, BROLLY_ATTENTION_QUERY_COUNTS);
  bind_cache(call, &attention);
  bind_positions(call, a->queries, &attention.update);
  if (params->is_bidirectional && a->queries > 1) {
    // Tokens would see the padding of a short first prompt, were it taken for tokens.
    a->lengths_kind = BROLLY_LENGTHS_PADDED;
    a->after = BROLLY_UNBOUNDED;
  }
  drop_idle_update(&attention);
  return params->cache_is_window ? brolly_emit_windowed_attention(emitter, attention)
                                 : brolly_emit_attention(emitter, &attention);
}

const brolly_primitive_t brolly_primitive_attention = {.role = role, .infer = infer, .emit = emit};
