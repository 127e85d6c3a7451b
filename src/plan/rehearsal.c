// Plans a run as the model loads, and launches nothing. That loads the kernels which a first run
// would otherwise wait for. A wrong guess at a free dimension only leaves some of them to that run.
#include "src/plan/state.h"

enum { GUESSED_BATCH = 1, GUESSED_LENGTH = 256, MAX_HOST_ELEMENTS = 1 << 16 };

static void guess_input(const brolly_value_t* value, brolly_tensor_t* tensor) {
  brolly_shape_t shape = value->shape;
  if (shape.rank == BROLLY_UNKNOWN || value->on_host) return;
  for (int32_t axis = 0; axis < shape.rank; ++axis) {
    if (shape.dims[axis] < 0) shape.dims[axis] = axis ? GUESSED_LENGTH : GUESSED_BATCH;
  }
  tensor->count = brolly_shape_count(&shape);
  tensor->data = BROLLY_PLACEHOLDER;
  if (tensor->count >= 0) tensor->shape = shape;
}

// Fetches and loops need the device's data, and a draw would move the model's random numbers on.
static bool can_rehearse(const brolly_call_t* call) {
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    if (call->inputs[slot] && call->inputs[slot]->shape.rank == BROLLY_UNKNOWN) return false;
  }
  brolly_op_t op = call->node->op;
  return op != BROLLY_OP_FETCH && op != BROLLY_OP_LOOP && op != BROLLY_OP_DRAW;
}

static brolly_status_t emit_step(brolly_state_t* state, int32_t index) {
  const brolly_primitive_t* primitive = state->program->steps[index].primitive;
  const brolly_call_t* call = &state->steps[index].call;
  bool computes = false;
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && call->outputs[slot]; ++slot) {
    const brolly_value_t* value = call->node->outputs[slot];
    bool may_be_strided = state->program->usages[value->index].may_be_strided;
    if (!value->is_output && primitive->view && primitive->view(call, may_be_strided)) continue;
    call->outputs[slot]->data = BROLLY_PLACEHOLDER;
    computes |= call->outputs[slot]->count > 0;
    if (slot == 0 && !value->is_output && may_be_strided && primitive->arrange) {
      primitive->arrange(call);
    }
  }
  state->emitted.count = 0;
  brolly_emitter_t emitter = {.target = &state->program->target,
                              .list = &state->emitted,
                              .counters = BROLLY_PLACEHOLDER,
                              .scratch = BROLLY_PLACEHOLDER};
  return computes ? primitive->emit(&emitter, call) : NULL;
}

// False if the step's outputs are not known. A run that meets the same failure reports it.
static bool rehearse_step(brolly_state_t* state, int32_t index) {
  const brolly_step_t* step = &state->program->steps[index];
  const brolly_call_t* call = &state->steps[index].call;
  if (!can_rehearse(call)) return false;
  brolly_status_t status = brolly_state_infer_shapes(state, index);
  if (!status && step->on_host) {
    if (call->outputs[0]->count > MAX_HOST_ELEMENTS) return false;
    status = brolly_state_evaluate_on_host(state, index);
    status = brolly_status_join(status, brolly_state_take_fault(state, &state->host_fault));
  } else if (!status && !step->is_only_shaped) {
    status = emit_step(state, index);
  }
  bool is_known = !status;
  brolly_status_free(status);
  return is_known;
}

brolly_status_t brolly_rehearse(const brolly_program_t* program) {
  if (program->target.kind == BROLLY_TARGET_CPU) return NULL;
  brolly_state_t state;
  brolly_status_t status = brolly_state_initialise_on_host(&state, program);
  for (size_t index = 0; !status && index < program->graph->input_count; ++index) {
    const brolly_value_t* value = program->graph->inputs[index];
    guess_input(value, &state.tensors[value->index]);
  }
  for (int32_t index = 0; !status && index < program->step_count; ++index) {
    if (rehearse_step(&state, index)) continue;
    const brolly_call_t* call = &state.steps[index].call;
    for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && call->outputs[slot]; ++slot) {
      call->outputs[slot]->shape.rank = BROLLY_UNKNOWN;
    }
  }
  brolly_state_release(&state);
  return status;
}
