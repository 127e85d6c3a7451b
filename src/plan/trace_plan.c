// Writes to the trace what a model has become: its steps, the nodes fused into each, and where its
// tensors lie. `brolly explain` reads this.
#include <stdatomic.h>
#include <stdio.h>

#include "src/base/trace.h"
#include "src/plan/state.h"

static const char* primitive_name(brolly_op_t op) {
  static const char* const names[] = {
#define PRIMITIVE(op, name) [BROLLY_OP_##op] = #name,
#include "src/prims/core/primitives.inc"
#undef PRIMITIVE
  };
  return names[op];
}

static void trace_at(const brolly_program_t* program, int32_t index, brolly_trace_event_t event) {
  event.model = program->trace_number;
  event.step = index + 1;
  brolly_trace_now(event);
}

static int32_t producer_of(const brolly_program_t* program, const brolly_value_t* value) {
  return value && value->producer ? program->usages[value->index].producer : BROLLY_NONE;
}

// A piece of a result that a pass has made, such as of merged products, stands for no work.
static int32_t step_that_works_for(const brolly_program_t* program, const brolly_node_t* heir) {
  int32_t source =
      heir->op == BROLLY_OP_SPLIT ? producer_of(program, heir->inputs[0]) : BROLLY_NONE;
  return source != BROLLY_NONE ? source : producer_of(program, heir->outputs[0]);
}

// NOLINTNEXTLINE(misc-no-recursion): the importer bounds the nesting of loops.
void brolly_program_trace(brolly_program_t* program) {
  static atomic_int models_seen;
  program->trace_number = ++models_seen;
  if (!brolly_is_tracing()) return;
  trace_at(program, BROLLY_NONE,
           (brolly_trace_event_t){"model", "weights", .bytes = program->weight_bytes});
  for (int32_t index = 0; index < program->step_count; ++index) {
    const brolly_step_t* step = &program->steps[index];
    const brolly_node_t* node = step->node;
    trace_at(program, index,
             (brolly_trace_event_t){step->on_host ? "host step" : "step", primitive_name(node->op),
                                    node->name});
    if (!node->origin || node->origin == node->name) continue;
    trace_at(program, index, (brolly_trace_event_t){"fused", "fused", node->origin});
  }
  // A node's heir was removed later than the node, if at all, so it has come up already.
  for (brolly_node_t* node = program->graph->removed; node; node = node->previous) {
    if (node->heir && node->heir->heir) node->heir = node->heir->heir;
    if (!node->heir || !node->origin) continue;
    trace_at(program, step_that_works_for(program, node->heir),
             (brolly_trace_event_t){"fused", "fused", node->origin});
  }
  for (int32_t index = 0; index < program->step_count; ++index) {
    if (program->steps[index].body) brolly_program_trace(&program->steps[index].body->program);
  }
}

static void trace_block(const brolly_state_t* state, int32_t index, int32_t last_step,
                        const char* name, const brolly_block_t* block) {
  if (block->capacity == 0) return;
  trace_at(state->program, index,
           (brolly_trace_event_t){"memory", name, .bytes = (uint64_t)block->capacity,
                                  .last_step = last_step + 1, .offset = (uint64_t)block->offset});
}

void brolly_state_trace_memory(const brolly_state_t* state, int32_t segment) {
  const brolly_program_t* program = state->program;
  brolly_segment_t steps = program->segments[segment];
  trace_at(program, steps.first,
           (brolly_trace_event_t){"arena", "arena",
                                  .bytes = (uint64_t)state->segments[segment].arena_bytes});
  for (int32_t index = steps.first; index < steps.end; ++index) {
    brolly_value_t* const* outputs = program->steps[index].node->outputs;
    for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && outputs[slot]; ++slot) {
      int32_t value = outputs[slot]->index;
      const brolly_tensor_t* tensor = &state->tensors[value];
      char name[sizeof(brolly_shape_text_t) + 32];
      (void)snprintf(name, sizeof(name), "%s %s", brolly_type_name(tensor->type),
                     BROLLY_SHAPE_TEXT(&tensor->shape));
      trace_block(state, index, program->usages[value].last_step, name,
                  &state->value_blocks[value]);
    }
    trace_block(state, index, index, "scratch", &state->scratch_blocks[index]);
  }
}
