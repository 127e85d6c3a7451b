// How a loop joins the graph, whose nodes have few inputs and outputs. The plan runs the loop
// itself; see src/plan/loop.c.
#include "src/prims/core/simple.h"

static brolly_status_t infer_empty(const brolly_call_t* call) {
  call->outputs[0]->shape = (brolly_shape_t){1, {0}};
  return NULL;
}

// What the body only reads may stay on the host, where the body then finds it too.
static brolly_role_t operand_role(const brolly_node_t* node, int slot) {
  return node->params.is_captured && node->inputs[slot]->on_host ? BROLLY_ROLE_HOST
                                                                 : BROLLY_ROLE_DATA;
}

// As a view of its inputs, the last operand keeps all the others alive until the loop.
static bool view_nothing(const brolly_call_t* call, bool may_be_strided) {
  (void)call, (void)may_be_strided;
  return true;
}

const brolly_primitive_t brolly_primitive_loop_operand = {
    .role = operand_role, .infer = infer_empty, .view = view_nothing};

static brolly_status_t infer_loop(const brolly_call_t* call) {
  BROLLY_TRY(brolly_expect_one(call->inputs[BROLLY_LOOP_TRIPS], "the trip count"));
  BROLLY_TRY(brolly_expect_one(call->inputs[BROLLY_LOOP_CONDITION], "the condition"));
  return infer_empty(call);
}

// Since the host reads the list of operands, a loop starts a segment, and runs in every run. The
// address of its output is that of its results' tensors.
const brolly_primitive_t brolly_primitive_loop = {
    .role = brolly_role_all_on_host, .infer = infer_loop, .runs_on_host = true};

static const brolly_tensor_t* result_of(const brolly_call_t* call) {
  return (const brolly_tensor_t*)call->inputs[0]->data + call->node->params.result_index;
}

static brolly_status_t infer_result(const brolly_call_t* call) {
  call->outputs[0]->shape = result_of(call)->shape;
  return NULL;
}

static bool view_result(const brolly_call_t* call, bool may_be_strided) {
  (void)may_be_strided;
  call->outputs[0]->data = result_of(call)->data;
  return true;
}

static brolly_status_t emit_result(brolly_emitter_t* emitter, const brolly_call_t* call) {
  return brolly_emit_copy(emitter, result_of(call)->data, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_loop_result = {.role = brolly_role_all_on_host,
                                                         .infer = infer_result,
                                                         .view = view_result,
                                                         .emit = emit_result};
