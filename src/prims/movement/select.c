// One of two whole tensors, by a condition that the host knows.
#include "src/prims/core/simple.h"

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  return slot == 0 ? BROLLY_ROLE_HOST : BROLLY_ROLE_DATA;
}

static const brolly_tensor_t* chosen(const brolly_call_t* call) {
  return call->inputs[*(const uint8_t*)call->inputs[0]->data ? 1 : 2];
}

static brolly_status_t infer(const brolly_call_t* call) {
  BROLLY_TRY(brolly_expect_one(call->inputs[0], "the condition"));
  call->outputs[0]->shape = chosen(call)->shape;
  return NULL;
}

static bool view(const brolly_call_t* call, bool may_be_strided) {
  (void)may_be_strided;
  call->outputs[0]->data = chosen(call)->data;
  return true;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  return brolly_emit_copy(emitter, chosen(call)->data, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_select = {role, infer, view, emit, .runs_on_host = true};
