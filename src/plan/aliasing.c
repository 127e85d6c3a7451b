// Finds the outputs that the caller has bound to the memory of an input that is still needed.
//
// A run behaves as if it read all its inputs before it wrote any output. Views and fusion move
// reads later and writes earlier, so only the finished program can tell where that takes care.
#include <stdlib.h>

#include "src/plan/state.h"

static int compare_starts(const void* a, const void* b) {
  uintptr_t left = ((const brolly_input_span_t*)a)->start;
  uintptr_t right = ((const brolly_input_span_t*)b)->start;
  return (left > right) - (left < right);
}

void brolly_state_locate_inputs(brolly_state_t* state) {
  const brolly_graph_t* graph = state->program->graph;
  brolly_input_span_t* spans = state->input_spans;
  bool is_sorted = true;
  for (size_t index = 0; index < graph->input_count; ++index) {
    brolly_input_span_t* span = &spans[index];
    if (!span->value) span->value = graph->inputs[index];
    const brolly_tensor_t* tensor = &state->tensors[span->value->index];
    span->start = (uintptr_t)tensor->data;
    span->end = span->start + (uintptr_t)brolly_tensor_bytes(tensor);
    is_sorted &= index == 0 || span[-1].start <= span->start;
  }
  if (!is_sorted) qsort(spans, graph->input_count, sizeof(*spans), compare_starts);
  uintptr_t reach = 0;
  for (size_t index = 0; index < graph->input_count; ++index) {
    if (spans[index].end > reach) reach = spans[index].end;
    spans[index].reach = reach;
  }
}

// Whether the step that makes `output` is the last to read `input`, and is made to update it where
// it lies.
static bool is_updated_in_place(const brolly_state_t* state, const brolly_value_t* input,
                                const brolly_value_t* output, const void* address) {
  const brolly_usage_info_t* usage = &state->program->usages[input->index];
  const brolly_tensor_t* tensor = &state->tensors[input->index];
  if (brolly_updated_input(output) != input || tensor->data != address ||
      usage->last_step != state->program->usages[output->index].producer ||
      !brolly_shape_equal(&tensor->shape, &state->tensors[output->index].shape)) {
    return false;
  }
  // The step must not read the input as another operand too, or through a view.
  int readings = 0;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    readings += output->producer->inputs[slot] == input;
  }
  return readings == 1 && usage->last_view_step < usage->last_step;
}

bool brolly_state_clobbers_input(const brolly_state_t* state, const brolly_value_t* output,
                                 const void* address) {
  const brolly_program_t* program = state->program;
  const brolly_input_span_t* spans = state->input_spans;
  uintptr_t start = (uintptr_t)address;
  uintptr_t end = start + (uintptr_t)brolly_tensor_bytes(&state->tensors[output->index]);
  if (start == end) return false;

  size_t count = 0;  // of the inputs that start before the output ends
  for (size_t limit = program->graph->input_count; count < limit;) {
    size_t middle = count + (limit - count) / 2;
    if (spans[middle].start < end) {
      count = middle + 1;
    } else {
      limit = middle;
    }
  }
  for (; count > 0 && spans[count - 1].reach > start; --count) {
    const brolly_input_span_t* span = &spans[count - 1];
    bool overlaps = span->end > start && span->end > span->start;
    bool is_needed =
        program->usages[span->value->index].last_step >= program->usages[output->index].producer;
    if (overlaps && is_needed && !is_updated_in_place(state, span->value, output, address)) {
      return true;
    }
  }
  return false;
}
