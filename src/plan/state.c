#include "src/plan/state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/runtime/direct.h"

static size_t mark_words(const brolly_program_t* program) {
  return (size_t)program->step_count / 64 + 1;
}

static size_t staged_count(const brolly_program_t* program) {
  return program->graph->input_count + program->graph->output_count;
}

static bool allocate_arrays(brolly_state_t* state) {
  const brolly_program_t* program = state->program;
  brolly_arena_t* arena = &state->arrays;
  size_t values = (size_t)program->graph->value_count;
  size_t steps = (size_t)program->step_count;
#define ALLOCATE(array, count) \
  (state->array = brolly_arena_allocate(arena, count, sizeof(*state->array)))
  return ALLOCATE(tensors, values) && ALLOCATE(value_blocks, values) && ALLOCATE(steps, steps) &&
         ALLOCATE(scratch_blocks, steps) && ALLOCATE(segments, program->segment_count) &&
         ALLOCATE(staged, staged_count(program)) &&
         ALLOCATE(input_spans, program->graph->input_count) &&
         ALLOCATE(output_addresses, program->graph->output_count) &&
         ALLOCATE(taken, program->branch_count) && ALLOCATE(to_infer, mark_words(program)) &&
         ALLOCATE(to_emit, mark_words(program)) &&
         (program->segment_count == 1 || ALLOCATE(carried, values));
#undef ALLOCATE
}

static void initialise_tensor(const brolly_usage_info_t* usage, brolly_tensor_t* tensor) {
  const brolly_value_t* value = usage->value;
  *tensor = (brolly_tensor_t){.type = value->type, .shape.rank = BROLLY_UNKNOWN};
  if (!value->is_constant) return;
  tensor->shape = value->shape;
  tensor->count = brolly_shape_count(&value->shape);
  tensor->data = value->on_host ? (void*)value->constant.data : usage->constant_address;
}

static void initialise_call(brolly_state_t* state, int32_t index) {
  const brolly_step_t* step = &state->program->steps[index];
  brolly_call_t* call = &state->steps[index].call;
  call->node = step->node;
  call->fault = (brolly_fault_sink_t){step->on_host ? &state->host_fault : NULL, index};
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    const brolly_value_t* input = step->node->inputs[slot];
    call->inputs[slot] = input ? &state->tensors[input->index] : NULL;
  }
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    const brolly_value_t* output = step->node->outputs[slot];
    call->outputs[slot] = output ? &state->tensors[output->index] : NULL;
  }
}

brolly_status_t brolly_state_initialise_on_host(brolly_state_t* state,
                                                const brolly_program_t* program) {
  *state = (brolly_state_t){.program = program};
  if (!allocate_arrays(state)) return brolly_out_of_host_memory();
  for (int32_t index = 0; index < program->graph->value_count; ++index) {
    if (program->usages[index].value)
      initialise_tensor(&program->usages[index], &state->tensors[index]);
  }
  for (int32_t index = 0; index < program->step_count; ++index) initialise_call(state, index);
  brolly_state_invalidate(state);
  return NULL;
}

brolly_status_t brolly_state_initialise(brolly_state_t* state, const brolly_program_t* program,
                                        brolly_queue_t* queue) {
  BROLLY_TRY(brolly_state_initialise_on_host(state, program));
  for (int32_t index = 0; index < program->segment_count; ++index) {
    BROLLY_TRY(brolly_replay_create(program->device, &state->segments[index].replay));
  }
  size_t counter_bytes = BROLLY_EMITTER_COUNTERS * sizeof(*state->counters);
  BROLLY_TRY(brolly_workspace_allocate(program->workspace, (int64_t)counter_bytes,
                                       (void**)&state->counters));
  BROLLY_TRY(brolly_direct_allocate(program->device, BROLLY_MEMORY_SHARED, sizeof(*state->fault),
                                    (void**)&state->fault));
  *state->fault = (brolly_fault_t){0};
  for (int32_t index = 0; index < program->step_count; ++index) {
    if (!program->steps[index].on_host) state->steps[index].call.fault.record = state->fault;
  }
  return brolly_direct_fill(queue, state->counters, 0, counter_bytes);
}

void brolly_state_release(brolly_state_t* state) {
  const brolly_program_t* program = state->program;
  for (int32_t index = 0; state->segments && index < program->segment_count; ++index) {
    brolly_replay_destroy(state->segments[index].replay);
    free(state->segments[index].list.launches);
  }
  for (size_t index = 0; state->staged && index < staged_count(program); ++index) {
    brolly_direct_pool_free(program->device, BROLLY_MEMORY_SHARED, state->staged[index].mapped);
  }
  for (int32_t index = 0; state->steps && index < program->step_count; ++index) {
    free(state->steps[index].host_memory);
    brolly_loop_state_destroy(state->steps[index].loop);
  }
  brolly_workspace_free(program->workspace, state->counters);
  brolly_direct_free(program->device, BROLLY_MEMORY_SHARED, state->fault);
  free(state->emitted.launches);
  brolly_arena_clear(&state->arrays);
}

void brolly_state_invalidate(brolly_state_t* state) {
  const brolly_program_t* program = state->program;
  memset(state->to_infer, 0xff, mark_words(program) * sizeof(uint64_t));
  for (int32_t index = 0; index < program->segment_count; ++index) {
    state->segments[index].list_is_valid = false;
    state->segments[index].arena_bytes = 0;
  }
  // A request that was too large must not weigh on the next.
  memset(state->value_blocks, 0, (size_t)program->graph->value_count * sizeof(brolly_block_t));
  memset(state->scratch_blocks, 0, (size_t)program->step_count * sizeof(brolly_block_t));
  for (int32_t index = 0; index < program->graph->value_count; ++index) {
    const brolly_value_t* value = program->usages[index].value;
    if (value && !value->is_constant) state->tensors[index].shape.rank = BROLLY_UNKNOWN;
  }
}

static brolly_status_t issue(brolly_state_t* state) {
  const brolly_program_t* program = state->program;
  BROLLY_TRY(brolly_state_bind_inputs(state));
  for (int32_t index = 0; index < program->fetch_count; ++index) {
    brolly_mark(state->to_infer, program->fetches[index]);
  }
  for (int32_t segment = 0; segment < program->segment_count; ++segment) {
    BROLLY_TRY(brolly_state_infer(state, segment));
    BROLLY_TRY(brolly_state_bind_outputs(state, segment));
    BROLLY_TRY(brolly_state_launch(state, segment));
  }
  return brolly_state_deliver_outputs(state);
}

brolly_status_t brolly_state_issue(brolly_state_t* state, const brolly_run_request_t* request) {
  state->request = request;
  brolly_status_t status = issue(state);
  brolly_state_let_go(state, INT32_MAX);
  return status;
}

brolly_status_t brolly_state_take_fault(const brolly_state_t* state, brolly_fault_t* fault) {
  if (fault->kind == BROLLY_FAULT_NONE) return NULL;
  brolly_fault_t taken = *fault;
  fault->kind = BROLLY_FAULT_NONE;
  const char* name = state->program->steps[taken.site].node->name;
  switch (taken.kind) {
    case BROLLY_FAULT_INDEX:
      return brolly_error(BROLLY_OUT_OF_RANGE,
                          "%s: index %" PRId64 " is out of range for %" PRId64 " entries", name,
                          taken.value, taken.limit);
    case BROLLY_FAULT_SEQUENCE_LENGTH:
      if (brolly_is_stateful(state->program->steps[taken.site].node)) {
        return brolly_error(BROLLY_OUT_OF_RANGE,
                            "%s: the sequences' offsets hold %" PRId64
                            ", but must rise from 0 to the %" PRId64 " tokens",
                            name, taken.value, taken.limit);
      }
      if (state->program->steps[taken.site].node->op == BROLLY_OP_RECURRENCE) {
        return brolly_error(BROLLY_OUT_OF_RANGE,
                            "%s: sequence_lens holds %" PRId64 ", but X has %" PRId64 " steps",
                            name, taken.value, taken.limit);
      }
      return brolly_error(BROLLY_OUT_OF_RANGE,
                          "%s: a sequence length (seqlens_k + 1) of %" PRId64
                          " is out of range: the cache and the new tokens allow %" PRId64,
                          name, taken.value, taken.limit);
    case BROLLY_FAULT_PAST_LENGTH:
      return brolly_error(BROLLY_OUT_OF_RANGE,
                          "%s: a past length of %" PRId64
                          " is out of range: beside the new tokens, the cache and any bound on "
                          "lengths allow %" PRId64,
                          name, taken.value, taken.limit);
    case BROLLY_FAULT_QUERY_COUNT:
      return brolly_error(
          BROLLY_OUT_OF_RANGE,
          "%s: a sequence has %" PRId64
          " new tokens, but the shapes, its length and any bound allow 0 to %" PRId64,
          name, taken.value, taken.limit);
    case BROLLY_FAULT_OFFSET:
      return brolly_error(BROLLY_OUT_OF_RANGE,
                          "%s: cumulative_sequence_length holds %" PRId64
                          " out of place: it must rise from 0 to the number of tokens, %" PRId64,
                          name, taken.value, taken.limit);
    case BROLLY_FAULT_BLOCK:
      return brolly_error(BROLLY_OUT_OF_RANGE,
                          "%s: block_table holds %" PRId64
                          " for keys that a token sees, but the cache has %" PRId64 " blocks",
                          name, taken.value, taken.limit);
    case BROLLY_FAULT_SLOT:
      return brolly_error(BROLLY_OUT_OF_RANGE,
                          "%s: slot_mapping holds %" PRId64 ", but the cache has %" PRId64 " slots",
                          name, taken.value, taken.limit);
    default:
      return brolly_error(BROLLY_OUT_OF_RANGE,
                          "%s: position %" PRId64 " is out of range for the %" PRId64
                          " rows of cos_cache; the sequence may be longer than the model's context",
                          name, taken.value, taken.limit);
  }
}

void brolly_state_shape_changed(brolly_state_t* state, const brolly_value_t* value) {
  const brolly_usage_info_t* usage = &state->program->usages[value->index];
  for (int32_t index = 0; index < usage->reader_count; ++index) {
    brolly_mark(state->to_infer, usage->readers[index].step);
    brolly_mark(state->to_emit, usage->readers[index].step);
  }
}

void brolly_state_address_changed(brolly_state_t* state, const brolly_value_t* value) {
  const brolly_usage_info_t* usage = &state->program->usages[value->index];
  for (int32_t index = 0; index < usage->reader_count; ++index) {
    brolly_mark(state->to_emit, usage->readers[index].step);
  }
}

void brolly_state_host_value_changed(brolly_state_t* state, const brolly_value_t* value) {
  const brolly_usage_info_t* usage = &state->program->usages[value->index];
  for (int32_t index = 0; index < usage->reader_count; ++index) {
    brolly_reader_t reader = usage->readers[index];
    brolly_mark(state->to_infer, reader.step);
    if (reader.role != BROLLY_ROLE_HOST_SIZE) brolly_mark(state->to_emit, reader.step);
  }
}
