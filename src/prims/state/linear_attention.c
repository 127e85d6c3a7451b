// The shapes and operands of linear attention, in each form that it has; see kernels/state/args.h.
#include <math.h>

#include "src/base/checked.h"
#include "src/prims/core/simple.h"
#include "src/prims/state/state.h"

typedef struct heads_t {
  brolly_shape_t tokens;  // the leading axes of every operand
  int64_t batch;
  int64_t queries;
  int64_t keys;
  int64_t values;
  int64_t key_size;
  int64_t value_size;
} heads_t;

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  bool has_rows = slot == BROLLY_LINEAR_QUERY || slot == BROLLY_LINEAR_NORM_GATE ||
                  (slot >= BROLLY_LINEAR_KEY && slot <= BROLLY_LINEAR_RATE);
  return has_rows ? BROLLY_ROLE_STRIDED : BROLLY_ROLE_DATA;
}

static bool heads_are_an_axis(const brolly_call_t* call) {
  return call->node->params.linear.value_heads == 0;
}

// The shape of an operand that has `count` heads of `size` for each token; 0 for a single number.
static brolly_shape_t operand_shape(const brolly_call_t* call, const heads_t* heads, int64_t count,
                                    int64_t size) {
  brolly_shape_t shape = heads->tokens;
  bool is_axis = size && heads_are_an_axis(call);
  shape.dims[shape.rank++] = size && !is_axis ? count * size : count;
  if (is_axis) shape.dims[shape.rank++] = size;
  return shape;
}

// Takes sizes from the shapes, which `describe` then checks against them.
static brolly_status_t read_heads(const brolly_call_t* call, heads_t* heads) {
  const brolly_linear_params_t* params = &call->node->params.linear;
  const brolly_shape_t* query = &call->inputs[BROLLY_LINEAR_QUERY]->shape;
  const brolly_tensor_t* key = call->inputs[BROLLY_LINEAR_KEY];
  const brolly_tensor_t* value = call->inputs[BROLLY_LINEAR_VALUE];
  const brolly_tensor_t* past = call->inputs[BROLLY_STATEFUL_PAST];
  bool is_ragged = call->inputs[BROLLY_STATEFUL_OFFSETS];
  *heads = (heads_t){*query};
  int axes = heads->tokens.rank -= key && heads_are_an_axis(call) ? 2 : 1;
  if ((axes != 1 || !heads_are_an_axis(call)) && (axes != 2 || is_ragged)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the query has shape %s, which has the wrong number of axes",
                        BROLLY_SHAPE_TEXT(query));
  }
  if ((!key || (axes == 1 && !is_ragged)) && (!past || past->shape.rank != 4)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "a query of shape %s needs an initial state of 4 axes",
                        BROLLY_SHAPE_TEXT(query));
  }
  heads->batch = axes == 2 || is_ragged ? query->dims[0] : past->shape.dims[0];
  int64_t width = brolly_shape_last(query);
  if (!key) {
    heads->values = past->shape.dims[1];
    heads->value_size = past->shape.dims[2];
    heads->key_size = past->shape.dims[3];
    heads->queries = heads->keys =
        (width - heads->values * heads->value_size) / brolly_max(2 * heads->key_size, 1);
  } else if (heads_are_an_axis(call)) {
    heads->queries = heads->keys = query->dims[axes];
    heads->key_size = width;
    heads->values = value->shape.rank > axes ? value->shape.dims[axes] : 0;
    heads->value_size = brolly_shape_last(&value->shape);
  } else {
    heads->queries = params->query_heads;
    heads->values = params->value_heads;
    heads->key_size = width / heads->queries;
    heads->keys = brolly_shape_last(&key->shape) / brolly_max(heads->key_size, 1);
    heads->value_size = brolly_shape_last(&value->shape) / heads->values;
  }
  return NULL;
}

static brolly_status_t check_heads(const brolly_call_t* call, const heads_t* h) {
  int64_t fewer = brolly_min(h->queries, h->values);
  int64_t more = brolly_max(h->queries, h->values);
  if (brolly_min(brolly_min(fewer, h->keys), brolly_min(h->key_size, h->value_size)) < 1 ||
      more % fewer != 0 || h->values % h->keys != 0) {
    const brolly_tensor_t* other =
        call->inputs[call->inputs[BROLLY_LINEAR_KEY] ? BROLLY_LINEAR_VALUE : BROLLY_STATEFUL_PAST];
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "shapes %s and %s leave no heads, or counts of query, key and value heads "
                        "that do not divide each other",
                        BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_LINEAR_QUERY]->shape),
                        BROLLY_SHAPE_TEXT(&other->shape));
  }
  if (h->key_size > BROLLY_MAX_STATE_KEYS ||
      more > BROLLY_MAX_STATE_WIDTH / brolly_max(h->key_size, h->value_size) ||
      brolly_shape_span(&h->tokens, 0, h->tokens.rank) >
          BROLLY_MAX_BATCH_TOKENS / (more / h->values)) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "keys of more than %d elements, rows of more than %d and more than %d "
                        "tokens are not supported",
                        BROLLY_MAX_STATE_KEYS, BROLLY_MAX_STATE_WIDTH, BROLLY_MAX_BATCH_TOKENS);
  }
  const brolly_tensor_t* query = call->inputs[BROLLY_LINEAR_QUERY];
  if (!call->inputs[BROLLY_LINEAR_KEY]) {
    return brolly_expect_shape(
        query, "the packed query",
        operand_shape(call, h, 2 * h->keys * h->key_size + h->values * h->value_size, 0));
  }
  BROLLY_TRY(brolly_expect_shape(query, "query", operand_shape(call, h, h->queries, h->key_size)));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_LINEAR_KEY], "key",
                                 operand_shape(call, h, h->keys, h->key_size)));
  return brolly_expect_shape(call->inputs[BROLLY_LINEAR_VALUE], "value",
                             operand_shape(call, h, h->values, h->value_size));
}

static brolly_status_t describe_gates(const brolly_call_t* call, const heads_t* heads,
                                      brolly_linear_attention_t* a) {
  const brolly_tensor_t* decay = call->inputs[BROLLY_LINEAR_DECAY];
  const brolly_tensor_t* rate = call->inputs[BROLLY_LINEAR_RATE];
  brolly_shape_t per_head = operand_shape(call, heads, heads->values, 0);
  brolly_shape_t per_key = operand_shape(call, heads, heads->values, heads->key_size);
  brolly_shape_t per_token = operand_shape(call, heads, 1, 0);
  a->decay_is_per_key = decay && !call->inputs[BROLLY_LINEAR_DECAY_BIAS] &&
                        brolly_shape_equal(&decay->shape, &per_key);
  a->rate_step = !rate || !brolly_shape_equal(&rate->shape, &per_token);
  a->decay_type = decay ? decay->type : a->type;
  a->rate_type = rate ? rate->type : a->type;
  BROLLY_TRY(brolly_expect_shape(decay, "decay", a->decay_is_per_key ? per_key : per_head));
  BROLLY_TRY(brolly_expect_shape(rate, "beta", a->rate_step ? per_head : per_token));
  brolly_shape_t vector = {1, {heads->values}};
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_LINEAR_DECAY_BIAS], "dt_bias", vector));
  return brolly_expect_shape(call->inputs[BROLLY_LINEAR_DECAY_SCALE], "the decay's scale", vector);
}

// All but the operands' addresses.
static brolly_status_t describe(const brolly_call_t* call, heads_t* heads,
                                brolly_linear_attention_t* a) {
  const brolly_linear_params_t* params = &call->node->params.linear;
  *a = (brolly_linear_attention_t){0};
  BROLLY_TRY(read_heads(call, heads));
  BROLLY_TRY(check_heads(call, heads));
  *a = (brolly_linear_attention_t){
      .value_heads = (int32_t)heads->values,
      .states_a_key = (int32_t)(heads->values / heads->keys),
      .states_a_query = (int32_t)brolly_ceil_div(heads->values, heads->queries),
      .readers = (int32_t)brolly_ceil_div(heads->queries, heads->values),
      .key_size = (int32_t)heads->key_size,
      .value_size = (int32_t)heads->value_size,
      .rate_is_logit = params->rate_is_logit,
      .normalises = params->normalises,
      .state_is_transposed = heads_are_an_axis(call),
      .scale = params->scale != 0 ? params->scale : 1 / sqrtf((float)heads->key_size),
      .epsilon = params->epsilon,
      .type = call->outputs[0]->type,
      .state_type = call->outputs[1]->type};
  BROLLY_TRY(describe_gates(call, heads, a));
  return brolly_describe_sequences(
      call, heads->batch, brolly_shape_span(&heads->tokens, 0, heads->tokens.rank), &a->sequences);
}

static brolly_status_t infer(const brolly_call_t* call) {
  heads_t heads;
  brolly_linear_attention_t a;
  BROLLY_TRY(describe(call, &heads, &a));
  brolly_shape_t* state = &call->outputs[1]->shape;
  *state = (brolly_shape_t){4, {a.sequences.count, a.value_heads, a.value_size, a.value_size}};
  state->dims[2 + a.state_is_transposed] = a.key_size;
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_STATEFUL_PAST], "the past state", *state));
  call->outputs[0]->shape = operand_shape(call, &heads, heads.values * a.readers, a.value_size);
  const brolly_tensor_t* gate = call->inputs[BROLLY_LINEAR_NORM_GATE];
  if (!gate) return NULL;
  return brolly_check_gated_norm(call->inputs[BROLLY_LINEAR_NORM_WEIGHT], gate,
                                 brolly_shape_count(&call->outputs[0]->shape));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* const* inputs = call->inputs;
  heads_t heads;
  brolly_linear_attention_t a;
  BROLLY_TRY(describe(call, &heads, &a));
  int64_t tokens = a.sequences.tokens;
  BROLLY_TRY(brolly_bind_rows(emitter, inputs[BROLLY_LINEAR_QUERY], tokens, &a.query));
  BROLLY_TRY(brolly_bind_rows(emitter, inputs[BROLLY_LINEAR_KEY], tokens, &a.key));
  BROLLY_TRY(brolly_bind_rows(emitter, inputs[BROLLY_LINEAR_VALUE], tokens, &a.value));
  BROLLY_TRY(brolly_bind_rows(emitter, inputs[BROLLY_LINEAR_DECAY], tokens, &a.decay));
  BROLLY_TRY(brolly_bind_rows(emitter, inputs[BROLLY_LINEAR_RATE], tokens, &a.rate));
  if (!inputs[BROLLY_LINEAR_KEY] && tokens) {
    int64_t bytes = heads.keys * a.key_size * brolly_type_size(a.type);
    a.key = (brolly_float_rows_t){(const char*)a.query.data + bytes, a.query.stride};
    a.value = (brolly_float_rows_t){(const char*)a.key.data + bytes, a.query.stride};
  }
  a.decay_bias = brolly_input_data(call, BROLLY_LINEAR_DECAY_BIAS);
  a.decay_scale = brolly_input_data(call, BROLLY_LINEAR_DECAY_SCALE);
  a.past = brolly_input_data(call, BROLLY_STATEFUL_PAST);
  a.present = call->outputs[1]->data;
  a.y = call->outputs[0]->data;
  if (inputs[BROLLY_LINEAR_NORM_GATE] && tokens) {
    BROLLY_TRY(brolly_bind_gated_norm(emitter, inputs[BROLLY_LINEAR_NORM_WEIGHT],
                                      inputs[BROLLY_LINEAR_NORM_GATE],
                                      call->node->params.linear.norm, &a.norm));
    a.norm.x = a.norm.y = a.y;
  }
  return brolly_emit_linear_attention(emitter, &a);
}

const brolly_primitive_t brolly_primitive_linear_attention = {
    .role = role, .infer = infer, .emit = emit};
