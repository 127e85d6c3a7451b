// The sequences and the rows of a batch.
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"
#include "src/prims/state/state.h"

brolly_status_t brolly_describe_sequences(const brolly_call_t* call, int64_t batch, int64_t tokens,
                                          brolly_sequences_t* out_sequences) {
  const brolly_tensor_t* offsets = call->inputs[BROLLY_STATEFUL_OFFSETS];
  *out_sequences = (brolly_sequences_t){0};
  if (offsets && (offsets->shape.rank != 1 || offsets->count < 1 + (tokens > 0))) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the sequences' offsets have shape %s, but must be [batch + 1]",
                        BROLLY_SHAPE_TEXT(&offsets->shape));
  }
  if (offsets) batch = offsets->count - 1;
  if (tokens > BROLLY_MAX_BATCH_TOKENS || batch > BROLLY_MAX_BATCH_TOKENS) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "more than %d tokens or sequences are not supported",
                        BROLLY_MAX_BATCH_TOKENS);
  }
  if (!offsets && (batch ? tokens % batch : tokens) != 0) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "%d tokens do not make %d equally long sequences; pass their offsets",
                        (int)tokens, (int)batch);
  }
  *out_sequences = (brolly_sequences_t){offsets ? offsets->data : NULL, call->fault, (int32_t)batch,
                                        (int32_t)tokens};
  return NULL;
}

brolly_status_t brolly_bind_rows(brolly_emitter_t* emitter, const brolly_tensor_t* tensor,
                                 int64_t count, brolly_float_rows_t* out_rows) {
  *out_rows = (brolly_float_rows_t){0};
  if (!tensor || count == 0) return NULL;
  brolly_tensor_t rows = *tensor;
  rows.shape = (brolly_shape_t){2, {count, tensor->count / count}};
  BROLLY_TRY(brolly_make_rows(emitter, &rows, &out_rows->stride));
  out_rows->data = rows.data;
  return NULL;
}
