// Attention for a packed batch over a paged KV cache. Launches depend only on shapes and on the
// host's bounds, never on the lengths or the block table, which the kernels check as they go.
#include <inttypes.h>

#include "src/base/checked.h"
#include "src/prims/attention/cached.h"
#include "src/prims/attention/operands.h"
#include "src/prims/core/simple.h"

// Bounds on the keys below this would change the launches and gain nothing.
enum { LEAST_KEY_BOUND = 256 };

static brolly_role_t bounds_role(const brolly_node_t* node, int slot) {
  (void)node, (void)slot;
  return BROLLY_ROLE_HOST_SIZE;
}

// Callers may give the exact lengths of each step. As a shape, and rounded up to powers of two,
// they seldom change, and nor do the launches. A bound of 0 is unknown.
static brolly_status_t infer_bounds(const brolly_call_t* call) {
  const brolly_tensor_t* bounds = call->inputs[0];
  if (bounds->shape.rank != 1 || bounds->count < 2 || bounds->count > 3) {
    return brolly_misshapen(bounds, "attention_metadata", "[2] or [3]");
  }
  brolly_shape_t shape = {3, {1, LEAST_KEY_BOUND, 0}};
  for (int axis = 0; axis < 2; ++axis) {
    int64_t bound = brolly_host_integer(bounds, axis);
    if (bound < 0) {
      return brolly_error(BROLLY_OUT_OF_RANGE,
                          "attention_metadata holds %" PRId64 ", but a bound cannot be negative",
                          bound);
    }
    if (bound == 0 || bound > BROLLY_MAX_SEQUENCE_LENGTH) bound = BROLLY_MAX_SEQUENCE_LENGTH;
    while (shape.dims[axis] < bound) shape.dims[axis] *= 2;
  }
  call->outputs[0]->shape = shape;
  return NULL;
}

// Its result is always empty, so it is never emitted.
const brolly_primitive_t brolly_primitive_length_bounds = {.role = bounds_role,
                                                           .infer = infer_bounds};

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  if (slot <= BROLLY_ATTENTION_VALUE) return BROLLY_ROLE_STRIDED;
  return slot == BROLLY_PAGED_BOUNDS ? BROLLY_ROLE_SHAPE : BROLLY_ROLE_DATA;
}

static brolly_status_t check_caches(const brolly_call_t* call, int64_t head_size) {
  const brolly_tensor_t* keys = call->inputs[BROLLY_ATTENTION_PAST_KEY];
  int64_t kv_heads = call->node->params.attention.kv_heads;
  const int64_t* dims = keys->shape.dims;
  if (keys->shape.rank != 4 || keys->count == 0 || (dims[1] & (dims[1] - 1)) != 0 ||
      dims[2] != kv_heads || dims[3] != brolly_cached_head_size(call, head_size)) {
    return brolly_misshapen(keys, "key_cache",
                            "[blocks, a power of two, kv_num_heads, head size], and not empty");
  }
  if (dims[0] * dims[1] > BROLLY_MAX_SEQUENCE_LENGTH ||
      kv_heads * head_size > BROLLY_MAX_KV_ROW_STRIDE) {
    return brolly_error(
        BROLLY_OUT_OF_RANGE, "key_cache has shape %s: more than %d slots, or %d elements in each",
        BROLLY_SHAPE_TEXT(&keys->shape), BROLLY_MAX_SEQUENCE_LENGTH, BROLLY_MAX_KV_ROW_STRIDE);
  }
  return brolly_expect_shape(call->inputs[BROLLY_ATTENTION_PAST_VALUE], "value_cache", keys->shape);
}

static brolly_status_t check_batch(const brolly_call_t* call, int64_t tokens) {
  const brolly_tensor_t* table = call->inputs[BROLLY_PAGED_BLOCK_TABLE];
  if (table->shape.rank != 2 || (tokens > 0 && table->count == 0) ||
      table->shape.dims[1] > INT32_MAX) {
    return brolly_misshapen(table, "block_table", "[batch, blocks of a sequence], and not empty");
  }
  int64_t batch = table->shape.dims[0];
  BROLLY_TRY(brolly_check_packed_batch(call->inputs[BROLLY_PAGED_OFFSETS], batch,
                                       call->node->params.attention.heads));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_PAGED_PAST_LENGTHS], "past_seqlens",
                                 (brolly_shape_t){1, {batch}}));
  return brolly_expect_shape(call->inputs[BROLLY_PAGED_SLOTS], "slot_mapping",
                             (brolly_shape_t){1, {tokens}});
}

// The operator updates its caches in place, so a model need not name them as outputs. Then the
// caller's own memory is the only place where the update can be of use.
static bool updates_input(const brolly_node_t* node, int side) {
  return node->outputs[BROLLY_ATTENTION_PRESENT_KEY + side]->uses == 0 &&
         brolly_is_run_input(node, BROLLY_ATTENTION_PAST_KEY + side);
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_tensor_t* query = call->inputs[BROLLY_ATTENTION_QUERY];
  if (query->shape.rank != 2) return brolly_misshapen(query, "query", "[tokens, width]");
  int64_t tokens = query->shape.dims[0];
  int64_t head_size = 0;
  BROLLY_TRY(brolly_find_head_size(call, &head_size));
  BROLLY_TRY(brolly_check_new_keys(call, head_size));
  BROLLY_TRY(check_caches(call, head_size));
  BROLLY_TRY(check_batch(call, tokens));
  BROLLY_TRY(brolly_check_head_operands(call, head_size));
  call->outputs[BROLLY_ATTENTION_RESULT]->shape =
      (brolly_shape_t){2, {tokens, call->node->params.attention.heads * head_size}};
  for (int side = 0; side < 2; ++side) {
    call->outputs[BROLLY_ATTENTION_PRESENT_KEY + side]->shape =
        updates_input(call->node, side) ? (brolly_shape_t){1, {0}}
                                        : call->inputs[BROLLY_ATTENTION_PAST_KEY]->shape;
  }
  return NULL;
}

static void bind_batch(const brolly_call_t* call, brolly_sdpa_t* a) {
  const brolly_tensor_t* y = call->outputs[BROLLY_ATTENTION_RESULT];
  const brolly_tensor_t* table = call->inputs[BROLLY_PAGED_BLOCK_TABLE];
  const brolly_tensor_t* bounds = call->inputs[BROLLY_PAGED_BOUNDS];
  const int64_t* cache = call->inputs[BROLLY_ATTENTION_PAST_KEY]->shape.dims;
  a->output = brolly_packed_heads(y->data, a->heads, a->head_size);
  a->lengths = brolly_input_data(call, BROLLY_PAGED_PAST_LENGTHS);
  a->query_counts = brolly_input_data(call, BROLLY_PAGED_OFFSETS);
  a->storage.block_table = table->data;
  a->storage.table_stride = (int32_t)table->shape.dims[1];
  a->storage.block_shift = __builtin_ctzll((uint64_t)cache[1]);
  a->storage.blocks = (int32_t)cache[0];
  a->batch = (int32_t)table->shape.dims[0];
  a->tokens = (int32_t)y->shape.dims[0];
  a->keys = (int32_t)brolly_min(table->shape.dims[1] * cache[1],
                                bounds ? bounds->shape.dims[1] : BROLLY_MAX_SEQUENCE_LENGTH);
  a->queries = (int32_t)brolly_min(a->tokens, bounds ? bounds->shape.dims[0] : a->tokens);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_node_t* node = call->node;
  BROLLY_TRY(brolly_emit_unchanged_cache(emitter, call));
  if (call->outputs[BROLLY_ATTENTION_RESULT]->count == 0) return NULL;
  brolly_attention_t attention;
  BROLLY_TRY(brolly_bind_head_operands(emitter, call, &attention));
  bind_batch(call, &attention.sdpa);
  brolly_kv_update_t* u = &attention.update;
  u->slots = brolly_input_data(call, BROLLY_PAGED_SLOTS);
  u->past_is_input &= brolly_is_run_input(node, BROLLY_PAGED_BLOCK_TABLE) &&
                      brolly_is_run_input(node, BROLLY_PAGED_OFFSETS) &&
                      brolly_is_run_input(node, BROLLY_PAGED_PAST_LENGTHS);
  void* caches[2];
  for (int side = 0; side < 2; ++side) {
    void* past = call->inputs[BROLLY_ATTENTION_PAST_KEY + side]->data;
    caches[side] =
        updates_input(node, side) ? past : call->outputs[BROLLY_ATTENTION_PRESENT_KEY + side]->data;
    u->past_is_input &= caches[side] == past;
  }
  brolly_bind_paged_cache(&attention, caches[0], caches[1], node->params.attention.window);
  if (node->params.attention.is_bidirectional && attention.sdpa.queries > 1) {
    attention.sdpa.after = BROLLY_UNBOUNDED;
  }
  return brolly_emit_attention(emitter, &attention);
}

const brolly_primitive_t brolly_primitive_paged_attention = {
    .role = role, .infer = infer, .emit = emit};
