// The first pass of a run: works out shapes, and the small values that they depend on.
#include <stdlib.h>
#include <string.h>

#include "src/plan/state.h"
#include "src/prims/core/simple.h"
#include "src/runtime/direct.h"

brolly_status_t brolly_state_infer_shapes(brolly_state_t* state, int32_t index) {
  const brolly_call_t* call = &state->steps[index].call;
  brolly_shape_t before[BROLLY_MAX_NODE_OUTPUTS];
  int count = 0;
  for (; count < BROLLY_MAX_NODE_OUTPUTS && call->outputs[count]; ++count) {
    before[count] = call->outputs[count]->shape;
  }
  BROLLY_TRY(state->program->steps[index].primitive->infer(call));
  for (int slot = 0; slot < count; ++slot) {
    brolly_tensor_t* output = call->outputs[slot];
    if (brolly_shape_equal(&output->shape, &before[slot])) continue;
    output->count = brolly_shape_count(&output->shape);
    if (output->count < 0) {
      return brolly_error(BROLLY_OUT_OF_MEMORY, "out of memory: a result of shape %s is too large",
                          BROLLY_SHAPE_TEXT(&output->shape));
    }
    brolly_mark(state->to_emit, index);
    brolly_state_shape_changed(state, call->node->outputs[slot]);
  }
  return NULL;
}

static brolly_status_t reserve_result(brolly_step_state_t* step) {
  size_t bytes = (size_t)brolly_tensor_bytes(step->call.outputs[0]);
  if (!step->host_memory || bytes > step->host_capacity) {
    free(step->host_memory);
    step->host_capacity = bytes + sizeof(brolly_shape_t);
    step->host_memory = malloc(step->host_capacity);
    if (!step->host_memory) return brolly_out_of_host_memory();
  }
  step->call.outputs[0]->data = step->host_memory;
  return NULL;
}

static brolly_status_t fetch(brolly_state_t* state, const brolly_call_t* call) {
  const brolly_run_request_t* request = state->request;
  int32_t input = state->program->usages[call->node->inputs[0]->index].input_index;
  void* target = call->outputs[0]->data;
  size_t bytes = (size_t)brolly_tensor_bytes(call->outputs[0]);
  if (input != BROLLY_NONE && request->inputs[input].on_host) {
    memcpy(target, request->inputs[input].data, bytes);
    return NULL;
  }
  return brolly_direct_download(request->queue, target, call->inputs[0]->data, bytes);
}

// With the CPU's kernels, so that an operator means the same here as on a device.
brolly_status_t brolly_state_evaluate_on_host(brolly_state_t* state, int32_t index) {
  const brolly_primitive_t* primitive = state->program->steps[index].primitive;
  const brolly_call_t* call = &state->steps[index].call;
  if (call->node->op == BROLLY_OP_LOOP) return brolly_state_run_loop(state, index);
  if (primitive->view && primitive->view(call, false)) return NULL;
  BROLLY_TRY(reserve_result(&state->steps[index]));
  if (call->outputs[0]->count == 0) return NULL;
  if (call->node->op == BROLLY_OP_FETCH) return fetch(state, call);
  if (call->node->op == BROLLY_OP_DRAW) {
    *(int64_t*)call->outputs[0]->data =
        __atomic_fetch_add(call->node->params.draws, 1, __ATOMIC_RELAXED);
    return NULL;
  }
  state->emitted.count = 0;
  brolly_emitter_t emitter = {.target = &brolly_host_target, .list = &state->emitted};
  BROLLY_TRY(primitive->emit(&emitter, call));
  brolly_run_on_host(&state->emitted);
  return NULL;
}

// Skipped steps lose their marks, so on a change of sides all the If's steps start afresh.
static void take_branch(brolly_state_t* state, int32_t index) {
  int32_t pair = state->program->steps[index].decides;
  int32_t side = *(const uint8_t*)state->steps[index].call.outputs[0]->data != 0;
  if (state->taken[pair + side]) return;
  state->taken[pair + side] = true;
  state->taken[pair + !side] = false;
  for (int32_t step = index + 1; step < state->program->branches[pair].end; ++step) {
    brolly_mark(state->to_infer, step);
    brolly_mark(state->to_emit, step);
  }
}

brolly_status_t brolly_state_infer(brolly_state_t* state, int32_t segment) {
  const brolly_program_t* program = state->program;
  int32_t end = program->segments[segment].end;
  for (int32_t index = brolly_take_mark(state->to_infer, program->segments[segment].first, end);
       index < end; index = brolly_take_mark(state->to_infer, index + 1, end)) {
    const brolly_step_t* step = &program->steps[index];
    if (brolly_state_skips(state, step)) continue;
    brolly_status_t status = brolly_state_infer_shapes(state, index);
    if (!status && step->on_host) status = brolly_state_evaluate_on_host(state, index);
    if (status) return brolly_status_prefix(status, "%s", step->node->name);
    if (!step->on_host) continue;
    BROLLY_TRY(brolly_state_take_fault(state, &state->host_fault));
    brolly_state_host_value_changed(state, step->node->outputs[0]);
    if (step->decides != BROLLY_NONE) take_branch(state, index);
  }
  return NULL;
}
