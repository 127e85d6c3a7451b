// Runs a loop: issues its body, a program with a state of its own, once for each iteration.
//
// Iterations follow each other on the queue. The host waits only for a condition that the body
// computes, and at the end.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/plan/state.h"
#include "src/prims/core/simple.h"
#include "src/runtime/direct.h"

// Where the number of iterations is not known, a stack starts with room for so many, and doubles.
#define FIRST_STACK_SLICES 16

// An output of the body. A carried value is written to the buffer that the iteration does not read.
// A stack moves to its other buffer when it grows.
typedef struct output_t {
  brolly_held_t buffers[2];
  int side;                // of the buffer that was written last
  brolly_tensor_t latest;  // what the latest iteration gave
  int64_t room;            // of a stack, in slices
} output_t;

typedef struct brolly_loop_state_t {
  brolly_state_t body;
  brolly_state_t* outer;  // holds the buffers
  const brolly_step_t* step;
  const brolly_loop_t* loop;
  brolly_run_input_t* inputs;
  output_t* outputs;
  brolly_tensor_t* results;
  int64_t iteration;
  int64_t most_iterations;
} loop_state_t;

void brolly_loop_state_destroy(loop_state_t* run) {
  if (!run) return;
  brolly_state_release(&run->body);
  free(run);
}

static brolly_status_t create(brolly_state_t* outer, int32_t index) {
  const brolly_step_t* step = &outer->program->steps[index];
  const brolly_graph_t* graph = step->body->program.graph;
  loop_state_t* run = malloc(sizeof(*run));
  if (!run) return brolly_out_of_host_memory();
  *run = (loop_state_t){.outer = outer, .step = step, .loop = step->node->params.loop};
  brolly_status_t status =
      brolly_state_initialise(&run->body, &step->body->program, outer->request->queue);
  brolly_arena_t* arena = &run->body.arrays;
  run->inputs = brolly_arena_allocate(arena, graph->input_count, sizeof(*run->inputs));
  run->outputs = brolly_arena_allocate(arena, graph->output_count, sizeof(*run->outputs));
  run->results = brolly_arena_allocate(arena, graph->output_count, sizeof(*run->results));
  if (!status && !(run->inputs && run->outputs && run->results))
    status = brolly_out_of_host_memory();
  if (status) {
    brolly_loop_state_destroy(run);
    return status;
  }
  outer->steps[index].loop = run;
  return NULL;
}

static const brolly_tensor_t* operand(const loop_state_t* run, int32_t index) {
  return &run->outer->tensors[run->step->body->operands[index]->index];
}

static brolly_queue_t* queue_of(const loop_state_t* run) {
  return run->outer->request->queue;
}

static brolly_status_t switch_sides(loop_state_t* run, output_t* output, int64_t bytes,
                                    void** out_memory) {
  output->side = !output->side;
  brolly_held_t* buffer = &output->buffers[output->side];
  BROLLY_TRY(brolly_state_hold(run->outer, buffer, bytes, run->outer->program->step_count));
  *out_memory = buffer->lease.memory;
  return NULL;
}

static void release_other_side(loop_state_t* run, output_t* output) {
  output->buffers[!output->side].last_step = BROLLY_NONE;
  brolly_state_let_go(run->outer, 0);
}

static brolly_status_t grow_stack(loop_state_t* run, output_t* output, int64_t slice_bytes) {
  int64_t room = run->most_iterations;
  if (run->loop->has_condition) {
    room = brolly_min(room, brolly_max(2 * output->room, FIRST_STACK_SLICES));
  }
  if (slice_bytes && room > BROLLY_MAX_ELEMENTS / slice_bytes) {
    return brolly_error(BROLLY_OUT_OF_MEMORY,
                        "out of memory: %" PRId64 " slices of shape %s are too many to stack", room,
                        BROLLY_SHAPE_TEXT(&output->latest.shape));
  }
  const void* before = output->buffers[output->side].lease.memory;
  void* memory;
  BROLLY_TRY(switch_sides(run, output, room * slice_bytes, &memory));
  BROLLY_TRY(brolly_direct_copy(queue_of(run), BROLLY_DEVICE_TO_DEVICE, memory, before,
                                (size_t)(run->iteration * slice_bytes)));
  release_other_side(run, output);
  output->room = room;
  return NULL;
}

static brolly_status_t allocate_output(void* context, size_t index, const int64_t* dims,
                                       size_t rank, void** out_data) {
  loop_state_t* run = context;
  output_t* output = &run->outputs[index];
  brolly_tensor_t* tensor = &output->latest;
  brolly_shape_t shape = {.rank = (int32_t)rank};
  memcpy(shape.dims, dims, rank * sizeof(*dims));
  int32_t among_stacks = (int32_t)index - run->loop->carried_count;
  bool is_stacked = among_stacks >= 0 && among_stacks < run->loop->stacked_count;
  if (is_stacked && run->iteration && !brolly_shape_equal(&shape, &tensor->shape)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "scan output %d has shape %s, but had shape %s before", among_stacks,
                        BROLLY_SHAPE_TEXT(&shape), BROLLY_SHAPE_TEXT(&tensor->shape));
  }
  *tensor = (brolly_tensor_t){.count = brolly_shape_count(&shape),
                              .type = run->loop->body->outputs[index]->type,
                              .shape = shape};
  int64_t bytes = brolly_tensor_bytes(tensor);
  if (is_stacked) {
    if (run->iteration == output->room) BROLLY_TRY(grow_stack(run, output, bytes));
    tensor->data =
        brolly_offset(output->buffers[output->side].lease.memory, run->iteration * bytes);
  } else {
    BROLLY_TRY(switch_sides(run, output, bytes, &tensor->data));
  }
  *out_data = tensor->data;
  return NULL;
}

static brolly_status_t count_iterations(loop_state_t* run, const brolly_call_t* call) {
  const brolly_tensor_t* trips = call->inputs[BROLLY_LOOP_TRIPS];
  const brolly_tensor_t* condition = call->inputs[BROLLY_LOOP_CONDITION];
  run->most_iterations = trips ? brolly_host_integer(trips, 0) : INT64_MAX;
  if (condition && !*(const uint8_t*)condition->data) run->most_iterations = 0;
  for (int32_t index = 0; index < run->loop->sliced_count; ++index) {
    const brolly_shape_t* shape = &operand(run, run->loop->carried_count + index)->shape;
    if (shape->rank == 0 || (index && shape->dims[0] != run->most_iterations)) {
      return brolly_error(BROLLY_INVALID_ARGUMENT,
                          "scan input %d has shape %s, but all must have a scan axis of one length",
                          index, BROLLY_SHAPE_TEXT(shape));
    }
    run->most_iterations = shape->dims[0];
  }
  return NULL;
}

static void bind_operands(loop_state_t* run) {
  static const int64_t one = 1;
  const brolly_loop_t* loop = run->loop;
  brolly_value_t* const* values = loop->body->inputs;
  run->inputs[0] = (brolly_run_input_t){&run->iteration, &one, values[0]->shape.rank == 1, true};
  for (int32_t index = 0; index + 1 < (int32_t)loop->body->input_count; ++index) {
    const brolly_tensor_t* tensor = operand(run, index);
    if (index < loop->carried_count && run->iteration) tensor = &run->outputs[index].latest;
    brolly_run_input_t* input = &run->inputs[index + 1];
    *input = (brolly_run_input_t){tensor->data, tensor->shape.dims, (size_t)tensor->shape.rank,
                                  values[index + 1]->on_host};
    if (index < loop->carried_count || index >= loop->carried_count + loop->sliced_count) continue;
    int64_t slice_bytes = brolly_tensor_bytes(tensor) / run->most_iterations;
    *input = (brolly_run_input_t){brolly_offset(tensor->data, run->iteration * slice_bytes),
                                  input->dims + 1, input->rank - 1};
  }
}

static brolly_status_t iterate(loop_state_t* run, uint8_t* out_goes_on) {
  brolly_run_request_t request = {queue_of(run), run->inputs, allocate_output, run};
  bind_operands(run);
  BROLLY_TRY(brolly_state_issue(&run->body, &request));
  if (!run->loop->has_condition) return NULL;
  const brolly_tensor_t* condition = &run->outputs[run->loop->body->output_count - 1].latest;
  BROLLY_TRY(brolly_expect_one(condition, "the body's condition"));
  BROLLY_TRY(brolly_direct_download(request.queue, out_goes_on, condition->data, 1));
  // Bad data could keep the condition true for ever.
  return brolly_state_take_fault(&run->body, run->body.fault);
}

static brolly_status_t iterate_all(loop_state_t* run) {
  brolly_status_t status = NULL;
  uint8_t goes_on = true;
  for (run->iteration = 0; !status && goes_on && run->iteration < run->most_iterations;
       ++run->iteration) {
    status = brolly_status_prefix(iterate(run, &goes_on), "iteration %" PRId64, run->iteration);
  }
  status = brolly_status_join(status, brolly_direct_finish(queue_of(run)));
  status = brolly_status_join(brolly_state_take_fault(&run->body, run->body.fault), status);
  if (status) brolly_state_invalidate(&run->body);
  return status;
}

// With no iteration a carried value stays as it came, and a slice has the declared shape.
static brolly_status_t make_up_output(loop_state_t* run, int32_t index) {
  output_t* output = &run->outputs[index];
  brolly_tensor_t* tensor = &output->latest;
  if (index < run->loop->carried_count) {
    *tensor = *operand(run, index);
    int64_t bytes = brolly_tensor_bytes(tensor);
    BROLLY_TRY(switch_sides(run, output, bytes, &tensor->data));
    return brolly_direct_copy(queue_of(run), BROLLY_DEVICE_TO_DEVICE, tensor->data,
                              operand(run, index)->data, (size_t)bytes);
  }
  const brolly_shape_t* declared = &run->loop->slice_shapes[index - run->loop->carried_count];
  tensor->shape.rank = (int32_t)brolly_max(declared->rank, 0);
  for (int axis = 0; axis < declared->rank; ++axis) {
    tensor->shape.dims[axis] = brolly_max(declared->dims[axis], 0);
  }
  return switch_sides(run, output, 0, &tensor->data);
}

static brolly_status_t give_result(loop_state_t* run, int32_t index) {
  if (run->iteration == 0) BROLLY_TRY(make_up_output(run, index));
  const output_t* output = &run->outputs[index];
  const brolly_shape_t* shape = &output->latest.shape;
  brolly_tensor_t* result = &run->results[index];
  *result = (brolly_tensor_t){output->buffers[output->side].lease.memory, .shape = *shape};
  if (index < run->loop->carried_count) return NULL;
  if (shape->rank == BROLLY_MAX_RANK) return brolly_rank_error(shape->rank + 1);
  result->shape = (brolly_shape_t){shape->rank + 1, {run->iteration}};
  memcpy(result->shape.dims + 1, shape->dims, (size_t)shape->rank * sizeof(*shape->dims));
  return NULL;
}

brolly_status_t brolly_state_run_loop(brolly_state_t* state, int32_t index) {
  if (!state->steps[index].loop) BROLLY_TRY(create(state, index));
  loop_state_t* run = state->steps[index].loop;
  const brolly_call_t* call = &state->steps[index].call;
  int32_t output_count = (int32_t)run->loop->body->output_count;
  // A run that repeats the last then finds its buffers in the same roles.
  for (int32_t at = 0; at < output_count; ++at) run->outputs[at].room = run->outputs[at].side = 0;
  BROLLY_TRY(count_iterations(run, call));
  BROLLY_TRY(iterate_all(run));

  int32_t last_step = state->program->usages[call->node->outputs[0]->index].last_step;
  for (int32_t at = 0; at < output_count; ++at) {
    output_t* output = &run->outputs[at];
    if (at < output_count - run->loop->has_condition) BROLLY_TRY(give_result(run, at));
    output->buffers[output->side].last_step = last_step;
    release_other_side(run, output);
  }
  call->outputs[0]->data = run->results;
  return NULL;
}
