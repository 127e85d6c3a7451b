// Runs a segment's launches one at a time, and writes how long each took to the trace.
#include "src/base/trace.h"

#include <stdlib.h>

#include "src/base/thread.h"
#include "src/plan/state.h"
#include "src/prims/core/modules.h"
#include "src/prims/gemm/product_family.h"
#include "src/runtime/direct.h"

static void note_work(const brolly_target_t* target, const brolly_call_t* call,
                      brolly_trace_event_t* event) {
  if (call->node->op != BROLLY_OP_PRODUCT) return;
  const brolly_weight_format_t* format = &call->node->weight->format;
  event->bytes = (uint64_t)call->node->weight->family->packed_bytes(target, format);
  event->operations = (uint64_t)call->outputs[0]->count * format->k * (format->gated ? 4 : 2);
}

// Of a step's launches, the longest counts as doing its work.
static uint32_t longest_launch(const brolly_step_state_t* step, const double* microseconds) {
  uint32_t longest = step->first_launch;
  for (uint32_t at = longest; at < step->first_launch + step->launch_count; ++at) {
    if (microseconds[at] > microseconds[longest]) longest = at;
  }
  return longest;
}

// Only durations are measured, so the kernels are laid end to end from `time`.
static void write_events(const brolly_state_t* state, int32_t segment, const double* microseconds,
                         uint64_t time) {
  const brolly_program_t* program = state->program;
  const brolly_launch_t* launches = state->segments[segment].list.launches;
  for (int32_t index = program->segments[segment].first; index < program->segments[segment].end;
       ++index) {
    const brolly_step_state_t* step = &state->steps[index];
    uint32_t longest = longest_launch(step, microseconds);
    for (uint32_t at = step->first_launch; at < step->first_launch + step->launch_count; ++at) {
      brolly_trace_event_t event = {.category = "kernel",
                                    .node = step->call.node->name,
                                    .model = program->trace_number,
                                    .step = index + 1};
      if (at == longest) note_work(&program->target, &step->call, &event);
      event.name =
          brolly_kernel_rows[brolly_kernel_of(&program->target, launches[at].function)].name;
      event.start = time;
      event.end = time += (uint64_t)(microseconds[at] * 1e3);
      brolly_trace(event);
    }
  }
}

brolly_status_t brolly_state_launch_traced(const brolly_state_t* state, int32_t segment) {
  const brolly_launch_list_t* list = &state->segments[segment].list;
  double* microseconds = calloc(list->count + 1, sizeof(*microseconds));
  if (!microseconds) return brolly_out_of_host_memory();
  uint64_t start = brolly_now();
  brolly_status_t status =
      brolly_direct_time(state->request->queue, list->launches, list->count, microseconds);
  if (!status) {
    brolly_trace((brolly_trace_event_t){"run", "run", .start = start, .end = brolly_now()});
    write_events(state, segment, microseconds, start);
  }
  free(microseconds);
  return status;
}
