// The second pass of a run: gives tensors their addresses, brings the launch list up to date, and
// sends it to the queue.
#include <string.h>

#include "src/base/trace.h"
#include "src/plan/state.h"

typedef struct pass_t {
  brolly_state_t* state;
  brolly_segment_t steps;
  brolly_segment_state_t* segment;
  bool appending;  // the list has been cut short, and each further step adds to its end
  bool outgrown;   // something does not fit its block, so the launches are only a measurement
} pass_t;

static void fit(pass_t* pass, brolly_block_t* block, int64_t bytes) {
  block->bytes = bytes;
  if (bytes <= block->capacity) return;
  brolly_block_grow(block, bytes);
  pass->outgrown = true;
}

// In the arena that the segment had last, which it will most likely get again.
static void* address_of(const pass_t* pass, const brolly_block_t* block) {
  void* arena = pass->segment->arena.memory;
  return brolly_offset(arena ? arena : BROLLY_PLACEHOLDER, block->offset);
}

// Other segments and models use the arena in between, so a value that a later segment reads gets
// memory of its own.
static brolly_status_t give_memory(pass_t* pass, const brolly_value_t* value) {
  brolly_state_t* state = pass->state;
  brolly_tensor_t* tensor = &state->tensors[value->index];
  int32_t last_step = state->program->usages[value->index].last_step;
  if (last_step < pass->steps.end) {
    fit(pass, &state->value_blocks[value->index], brolly_tensor_bytes(tensor));
    tensor->data = address_of(pass, &state->value_blocks[value->index]);
    return NULL;
  }
  brolly_held_t* held = &state->carried[value->index];
  held->result = value;
  BROLLY_TRY(brolly_state_hold(state, held, brolly_tensor_bytes(tensor), last_step));
  tensor->data = held->lease.memory;
  return NULL;
}

// Sets `computes` if the step has anything to compute.
static brolly_status_t place_outputs(pass_t* pass, int32_t index, bool* computes) {
  brolly_state_t* state = pass->state;
  const brolly_primitive_t* primitive = state->program->steps[index].primitive;
  const brolly_call_t* call = &state->steps[index].call;
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && call->outputs[slot]; ++slot) {
    const brolly_value_t* value = call->node->outputs[slot];
    brolly_tensor_t* tensor = call->outputs[slot];
    if (value->is_output) {
      *computes |= tensor->count > 0;
      continue;
    }
    const void* data_before = tensor->data;
    brolly_layout_t layout_before = tensor->layout;
    tensor->layout = (brolly_layout_t){0};
    bool may_be_strided = state->program->usages[value->index].may_be_strided;
    if (!primitive->view || !primitive->view(call, may_be_strided)) {
      BROLLY_TRY(give_memory(pass, value));
      *computes |= tensor->count > 0;
      if (slot == 0 && may_be_strided && primitive->arrange) primitive->arrange(call);
    }
    if (tensor->data != data_before ||
        memcmp(&tensor->layout, &layout_before, sizeof(layout_before)) != 0) {
      brolly_state_address_changed(state, value);
    }
  }
  return NULL;
}

static void start_appending(pass_t* pass, int32_t from_step, size_t from_launch) {
  pass->appending = true;
  pass->segment->list.count = from_launch;
  for (int32_t index = from_step; index < pass->steps.end; ++index) {
    brolly_mark(pass->state->to_emit, index);
  }
}

static size_t launch_bytes(const brolly_launch_t* launch) {
  return offsetof(brolly_launch_t, arguments) + launch->argument_bytes;
}

// Moves what the step has emitted into the segment's list.
static brolly_status_t commit(pass_t* pass, int32_t index) {
  brolly_state_t* state = pass->state;
  brolly_step_state_t* step = &state->steps[index];
  brolly_launch_list_t* list = &pass->segment->list;
  if (!pass->appending && state->emitted.count != step->launch_count) {
    start_appending(pass, index + 1, step->first_launch);
  }
  if (pass->appending) {
    BROLLY_TRY(brolly_launch_list_reserve(list, list->count + state->emitted.count));
    step->first_launch = (uint32_t)list->count;
    step->launch_count = (uint32_t)state->emitted.count;
    list->count += state->emitted.count;
  }
  for (uint32_t offset = 0; offset < step->launch_count; ++offset) {
    const brolly_launch_t* fresh = &state->emitted.launches[offset];
    brolly_launch_t* listed = &list->launches[step->first_launch + offset];
    if (!pass->appending && memcmp(listed, fresh, launch_bytes(fresh)) == 0) continue;
    memcpy(listed, fresh, launch_bytes(fresh));
    if (state->changed_count < BROLLY_MAX_CHANGED_LAUNCHES) {
      state->changed[state->changed_count] = step->first_launch + offset;
    }
    ++state->changed_count;
  }
  return NULL;
}

static brolly_status_t emit_step(pass_t* pass, int32_t index) {
  brolly_state_t* state = pass->state;
  state->emitted.count = 0;
  const brolly_step_t* step = &state->program->steps[index];
  state->scratch_blocks[index].bytes = 0;
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && step->node->outputs[slot]; ++slot) {
    state->value_blocks[step->node->outputs[slot]->index].bytes = 0;
  }
  bool computes = false;
  if (!step->is_only_shaped && !brolly_state_skips(state, step)) {
    BROLLY_TRY(place_outputs(pass, index, &computes));
  }
  if (computes) {
    brolly_emitter_t emitter = {.target = &state->program->target,
                                .list = &state->emitted,
                                .counters = state->counters,
                                .scratch = address_of(pass, &state->scratch_blocks[index])};
    BROLLY_TRY(step->primitive->emit(&emitter, &state->steps[index].call));
    fit(pass, &state->scratch_blocks[index], (int64_t)emitter.scratch_bytes);
  }
  return commit(pass, index);
}

static brolly_status_t emit_marked_steps(pass_t* pass) {
  uint64_t* marks = pass->state->to_emit;
  int32_t end = pass->steps.end;
  for (int32_t index = brolly_take_mark(marks, pass->steps.first, end); index < end;
       index = brolly_take_mark(marks, index + 1, end)) {
    const brolly_step_t* step = &pass->state->program->steps[index];
    brolly_status_t status = step->on_host ? NULL : emit_step(pass, index);
    if (status) return brolly_status_prefix(status, "%s", step->node->name);
  }
  return NULL;
}

static brolly_status_t launch(brolly_state_t* state, int32_t segment) {
  pass_t pass = {state, state->program->segments[segment], &state->segments[segment]};
  state->changed_count = 0;
  if (!pass.segment->list_is_valid) start_appending(&pass, pass.steps.first, 0);
  BROLLY_TRY(emit_marked_steps(&pass));
  do {
    bool moved;
    BROLLY_TRY(brolly_state_lease_arena(state, segment, pass.outgrown, &moved));
    if (!moved) break;
    pass.outgrown = false;
    start_appending(&pass, pass.steps.first, 0);
    BROLLY_TRY(emit_marked_steps(&pass));
  } while (pass.outgrown);
  pass.segment->list_is_valid = true;
  if (brolly_is_tracing()) {
    if (pass.appending) brolly_state_trace_memory(state, segment);
    return brolly_state_launch_traced(state, segment);
  }

  const brolly_launch_list_t* list = &pass.segment->list;
  bool changes_are_listed = !pass.appending && state->changed_count <= BROLLY_MAX_CHANGED_LAUNCHES;
  return brolly_replay_run(pass.segment->replay, state->request->queue, list->launches, list->count,
                           changes_are_listed ? state->changed : NULL,
                           changes_are_listed ? state->changed_count : 0);
}

brolly_status_t brolly_state_launch(brolly_state_t* state, int32_t segment) {
  brolly_status_t status = launch(state, segment);
  brolly_workspace_end_lease(state->program->workspace, &state->segments[segment].arena);
  brolly_state_let_go(state, state->program->segments[segment].end);
  return status;
}
