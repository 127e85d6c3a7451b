// Attention within each sequence of a packed batch, with no cache and no order among its tokens.
#include <math.h>

#include "src/base/checked.h"
#include "src/prims/attention/attention.h"
#include "src/prims/attention/operands.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  if (slot <= BROLLY_PACKED_VALUE) return BROLLY_ROLE_STRIDED;
  return slot == BROLLY_PACKED_PADDED ? BROLLY_ROLE_SHAPE : BROLLY_ROLE_DATA;
}

static brolly_status_t check_heads(const brolly_call_t* call) {
  const brolly_tensor_t* query = call->inputs[BROLLY_PACKED_QUERY];
  const brolly_tensor_t* value = call->inputs[BROLLY_PACKED_VALUE];
  brolly_shape_t shape = query->shape;
  if (shape.rank != 3 || shape.dims[1] != call->node->params.attention.heads || !shape.dims[2]) {
    return brolly_misshapen(query, "query, by heads,", "[tokens, num_heads, head size]");
  }
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_PACKED_KEY], "key, by heads,", shape));
  int64_t widest = brolly_max(shape.dims[2], brolly_shape_last(&value->shape));
  shape.dims[2] = brolly_shape_last(&value->shape);
  BROLLY_TRY(brolly_expect_shape(value, "value, by heads,", shape));
  if (widest > BROLLY_MAX_KV_ROW_STRIDE / shape.dims[1] ||
      shape.dims[0] * shape.dims[1] > BROLLY_MAX_SEQUENCE_LENGTH) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "attention of shape %s is too large: the limits are %d queries over all "
                        "heads, and %d channels a token",
                        BROLLY_SHAPE_TEXT(&shape), BROLLY_MAX_SEQUENCE_LENGTH,
                        BROLLY_MAX_KV_ROW_STRIDE);
  }
  return NULL;
}

static brolly_status_t infer(const brolly_call_t* call) {
  BROLLY_TRY(check_heads(call));
  const int64_t* values = call->inputs[BROLLY_PACKED_VALUE]->shape.dims;
  const brolly_tensor_t* padded = call->inputs[BROLLY_PACKED_PADDED];
  if (padded->shape.rank != 2 || padded->count < values[0]) {
    return brolly_misshapen(padded, "token_offset", "[batch, length], with room for every token");
  }
  int64_t batch = padded->shape.dims[0];
  int64_t length = padded->shape.dims[1];
  BROLLY_TRY(brolly_check_packed_batch(call->inputs[BROLLY_PACKED_OFFSETS], batch, values[1]));
  const brolly_tensor_t* bias = call->inputs[BROLLY_PACKED_BIAS];
  const int64_t* dims = bias ? bias->shape.dims : NULL;
  if (bias && (bias->shape.rank != 4 || (dims[0] != 1 && dims[0] != batch) ||
               (dims[1] != 1 && dims[1] != values[1]) || dims[2] != length || dims[3] != length)) {
    return brolly_misshapen(bias, "attention_bias", "[batch or 1, heads or 1, length, length]");
  }
  call->outputs[0]->shape = (brolly_shape_t){2, {values[0], values[1] * values[2]}};
  return NULL;
}

// A sequence's offset takes the place of its number, so the batch has the stride of the rows.
static brolly_status_t bind_tokens(brolly_emitter_t* emitter, brolly_tensor_t x,
                                   brolly_heads_t* out_heads) {
  int64_t strides[BROLLY_MAX_RANK];
  if (!brolly_axis_strides(&x, strides) || (strides[2] != 1 && x.shape.dims[2] > 1) ||
      strides[0] < 0 || strides[0] > BROLLY_MAX_KV_ROW_STRIDE) {
    BROLLY_TRY(brolly_make_dense(emitter, &x));
    brolly_dense_strides(&x.shape, strides);
  }
  *out_heads = (brolly_heads_t){x.data, strides[0], strides[1], strides[0]};
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const int64_t* dims = call->inputs[BROLLY_PACKED_QUERY]->shape.dims;
  const int64_t* padded = call->inputs[BROLLY_PACKED_PADDED]->shape.dims;
  int64_t value_size = call->inputs[BROLLY_PACKED_VALUE]->shape.dims[2];
  float scale = call->node->params.attention.scale;
  brolly_attention_t attention = {
      .sdpa = {
          .output = brolly_packed_heads(call->outputs[0]->data, dims[1], value_size),
          .masks = {brolly_dense_bias(call->inputs[BROLLY_PACKED_BIAS])},
          .query_counts = brolly_input_data(call, BROLLY_PACKED_OFFSETS),
          .fault = call->fault,
          .type = call->outputs[0]->type,
          .batch = (int32_t)padded[0],
          .heads = (int32_t)dims[1],
          .queries = (int32_t)brolly_min(padded[1], dims[0]),
          .value_size = (int32_t)value_size,
          .head_size = (int32_t)dims[2],
          .keys = (int32_t)brolly_min(padded[1], dims[0]),
          .lengths_kind = BROLLY_LENGTHS_PACKED,
          .tokens = (int32_t)dims[0],
          .before = BROLLY_UNBOUNDED,
          .after = BROLLY_UNBOUNDED,
          .scale = scale != 0 ? scale : 1.0f / sqrtf((float)dims[2]),
      }};
  brolly_sdpa_t* a = &attention.sdpa;
  brolly_group_heads(a, 1);
  BROLLY_TRY(bind_tokens(emitter, *call->inputs[BROLLY_PACKED_QUERY], &a->query));
  for (int slot = BROLLY_PACKED_KEY; slot <= BROLLY_PACKED_VALUE; ++slot) {
    brolly_heads_t x;
    BROLLY_TRY(bind_tokens(emitter, *call->inputs[slot], &x));
    *(slot == BROLLY_PACKED_KEY ? &a->key : &a->value) =
        (brolly_kv_view_t){x.data, x.batch_stride, x.head_stride, (int32_t)x.row_stride, a->group};
  }
  return brolly_emit_attention(emitter, &attention);
}

const brolly_primitive_t brolly_primitive_packed_attention = {
    .role = role, .infer = infer, .emit = emit};
