// Takes in the caller's tensors, and notes which differ from the last run's.
#include <string.h>

#include "src/plan/state.h"
#include "src/runtime/direct.h"

// Token ids and masks up to this size are read where they lie in pinned memory, which costs a
// kernel less time than a transfer before it would.
#define MAX_MAPPED_BYTES (128 << 10)
#define MAX_MAPPED_READERS 2

static bool has_shape(const brolly_tensor_t* tensor, const brolly_run_input_t* input) {
  if (tensor->shape.rank < 0 || (size_t)tensor->shape.rank != input->rank) return false;
  for (size_t axis = 0; axis < input->rank; ++axis) {
    if (tensor->shape.dims[axis] != input->dims[axis]) return false;
  }
  return true;
}

static brolly_status_t set_shape(brolly_tensor_t* tensor, const brolly_run_input_t* input) {
  if (input->rank > BROLLY_MAX_RANK) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "the rank is above the limit of %d", BROLLY_MAX_RANK);
  }
  tensor->shape.rank = (int32_t)input->rank;
  for (size_t axis = 0; axis < input->rank; ++axis) tensor->shape.dims[axis] = input->dims[axis];
  tensor->count = brolly_shape_count(&tensor->shape);
  if (tensor->count >= 0) return NULL;
  return brolly_error(BROLLY_OUT_OF_RANGE, "shape %s is too large",
                      BROLLY_SHAPE_TEXT(&tensor->shape));
}

// Device memory until the end of the run.
static brolly_status_t reserve(brolly_state_t* state, brolly_staged_t* staged, int64_t bytes,
                               void** out_address) {
  BROLLY_TRY(brolly_state_hold(state, &staged->held, bytes, state->program->step_count));
  *out_address = staged->held.lease.memory;
  return NULL;
}

static brolly_status_t stage(brolly_state_t* state, size_t index, const brolly_usage_info_t* usage,
                             void** out_address) {
  const brolly_tensor_t* tensor = &state->tensors[usage->value->index];
  const void* source = state->request->inputs[index].data;
  brolly_staged_t* staged = &state->staged[index];
  int64_t bytes = brolly_tensor_bytes(tensor);
  bool mapped = !brolly_type_is_float(tensor->type) && bytes <= MAX_MAPPED_BYTES &&
                usage->device_readers <= MAX_MAPPED_READERS;
  if (!mapped) {
    BROLLY_TRY(reserve(state, staged, bytes, out_address));
    return brolly_direct_copy(state->request->queue, BROLLY_HOST_TO_DEVICE, *out_address, source,
                              (size_t)bytes);
  }
  if (!staged->mapped) {
    BROLLY_TRY(brolly_direct_pool_allocate(state->program->device, BROLLY_MEMORY_SHARED,
                                           MAX_MAPPED_BYTES, &staged->mapped));
  }
  *out_address = staged->mapped;
  state->reads_host_memory = true;
  if (bytes) memcpy(staged->mapped, source, (size_t)bytes);
  return NULL;
}

static brolly_status_t bind_input(brolly_state_t* state, size_t index) {
  const brolly_program_t* program = state->program;
  const brolly_value_t* value = program->graph->inputs[index];
  const brolly_run_input_t* input = &state->request->inputs[index];
  brolly_tensor_t* tensor = &state->tensors[value->index];
  if (!has_shape(tensor, input)) {
    BROLLY_TRY(set_shape(tensor, input));
    brolly_state_shape_changed(state, value);
  }
  // Only the body of a loop has such inputs.
  if (value->on_host) brolly_state_host_value_changed(state, value);
  void* address = (void*)input->data;
  if (input->on_host && program->target.kind != BROLLY_TARGET_CPU) {
    const brolly_usage_info_t* usage = &program->usages[value->index];
    if (usage->device_readers) BROLLY_TRY(stage(state, index, usage, &address));
  }
  if (tensor->data != address) {
    tensor->data = address;
    brolly_state_address_changed(state, value);
  }
  return NULL;
}

brolly_status_t brolly_state_bind_inputs(brolly_state_t* state) {
  const brolly_graph_t* graph = state->program->graph;
  state->reads_host_memory = false;
  for (size_t index = 0; index < graph->input_count; ++index) {
    brolly_status_t status = bind_input(state, index);
    if (status) return brolly_status_prefix(status, "input '%s'", graph->inputs[index]->name);
  }
  brolly_state_locate_inputs(state);
  return NULL;
}

brolly_status_t brolly_state_bind_outputs(brolly_state_t* state, int32_t segment) {
  const brolly_program_t* program = state->program;
  const brolly_run_request_t* request = state->request;
  brolly_segment_t steps = program->segments[segment];
  for (size_t index = 0; index < program->graph->output_count; ++index) {
    const brolly_value_t* value = program->graph->outputs[index];
    int32_t producer = program->usages[value->index].producer;
    if (producer < steps.first || producer >= steps.end) continue;
    brolly_tensor_t* tensor = &state->tensors[value->index];
    BROLLY_TRY(request->allocate_output(request->context, index, tensor->shape.dims,
                                        (size_t)tensor->shape.rank,
                                        &state->output_addresses[index]));
    void* address = state->output_addresses[index];
    if (brolly_state_clobbers_input(state, value, address)) {
      brolly_staged_t* staged = &state->staged[program->graph->input_count + index];
      BROLLY_TRY(reserve(state, staged, brolly_tensor_bytes(tensor), &address));
    }
    if (tensor->data == address) continue;
    tensor->data = address;
    brolly_mark(state->to_emit, producer);
    brolly_state_address_changed(state, value);
  }
  return NULL;
}

brolly_status_t brolly_state_deliver_outputs(brolly_state_t* state) {
  const brolly_graph_t* graph = state->program->graph;
  for (size_t index = 0; index < graph->output_count; ++index) {
    const brolly_tensor_t* tensor = &state->tensors[graph->outputs[index]->index];
    void* address = state->output_addresses[index];
    if (tensor->data == address) continue;
    BROLLY_TRY(brolly_direct_copy(state->request->queue, BROLLY_DEVICE_TO_DEVICE, address,
                                  tensor->data, (size_t)brolly_tensor_bytes(tensor)));
  }
  return NULL;
}
