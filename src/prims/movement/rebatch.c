// The queries or keys of an attention whose scores are reshaped for a mask. Nearly always they are
// left as they are. A mask that enlarges the batch in between makes it a copy.
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  return slot == BROLLY_REBATCH_X ? BROLLY_ROLE_STRIDED : BROLLY_ROLE_SHAPE;
}

// The batch axes of the input `slot`, followed by the two axes of x's matrices.
static brolly_shape_t with_batch_of(const brolly_call_t* call, int slot) {
  const brolly_shape_t* x = &call->inputs[BROLLY_REBATCH_X]->shape;
  brolly_shape_t shape = call->inputs[slot]->shape;
  for (int back = 1; back <= 2; ++back) shape.dims[shape.rank - back] = x->dims[x->rank - back];
  return shape;
}

static bool is_enlarged(const brolly_call_t* call) {
  return call->inputs[BROLLY_REBATCH_SCORES]->count != call->inputs[BROLLY_REBATCH_MASKED]->count;
}

static brolly_status_t infer(const brolly_call_t* call) {
  if (!is_enlarged(call)) return brolly_infer_same_shape(call);
  brolly_shape_t masked = with_batch_of(call, BROLLY_REBATCH_MASKED);
  call->outputs[0]->shape = with_batch_of(call, BROLLY_REBATCH_RESTORED);
  if (brolly_shape_count(&masked) == brolly_shape_count(&call->outputs[0]->shape)) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "a mask adds queries or keys to scores of shape %s, and a reshape moves them "
                      "into the batch; BROLLY_DISABLE=fusion runs such a model",
                      BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_REBATCH_SCORES]->shape));
}

static bool view(const brolly_call_t* call, bool may_be_strided) {
  const brolly_tensor_t* x = call->inputs[BROLLY_REBATCH_X];
  return !is_enlarged(call) && brolly_view_as(x->data, x->layout, may_be_strided, call->outputs[0]);
}

static brolly_status_t emit_broadcast(brolly_emitter_t* emitter, brolly_tensor_t x,
                                      const brolly_tensor_t* y) {
  int64_t strides[BROLLY_MAX_RANK] = {0};
  BROLLY_TRY(brolly_make_strided(emitter, &x, strides + y->shape.rank - x.shape.rank));
  return brolly_emit_strided_copy(emitter, x.data, strides, &y->shape, y);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[BROLLY_REBATCH_X];
  brolly_tensor_t y = *call->outputs[0];
  if (!is_enlarged(call)) return brolly_emit_layout_copy(emitter, x->data, &x->layout, &y);
  // The queries and the keys may broadcast each other, so x first takes the scores' batch.
  brolly_tensor_t whole = {.type = x->type, .shape = with_batch_of(call, BROLLY_REBATCH_SCORES)};
  whole.count = brolly_shape_count(&whole.shape);
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, whole.count, (size_t)brolly_type_size(x->type), &whole.data));
  BROLLY_TRY(emit_broadcast(emitter, *x, &whole));
  whole.shape = with_batch_of(call, BROLLY_REBATCH_REGROUPED);
  y.shape = with_batch_of(call, BROLLY_REBATCH_MASKED);
  return emit_broadcast(emitter, whole, &y);
}

const brolly_primitive_t brolly_primitive_rebatch = {role, infer, view, emit};
