#include "src/plan/program.h"

#include "src/base/checked.h"
#include "src/plan/placement.h"

static brolly_status_t allocate_arrays(brolly_program_t* program) {
  brolly_graph_t* graph = program->graph;
  size_t steps = 0;
  size_t fetches = 0;
  BROLLY_FOR_NODES(node, graph) {
    ++steps;
    fetches += node->op == BROLLY_OP_FETCH || node->op == BROLLY_OP_DRAW;
  }
  program->steps = brolly_graph_allocate(graph, steps, sizeof(*program->steps));
  program->usages = brolly_graph_allocate(graph, graph->value_count, sizeof(*program->usages));
  program->segments = brolly_graph_allocate(graph, fetches + 1, sizeof(*program->segments));
  program->fetches = brolly_graph_allocate(graph, fetches, sizeof(*program->fetches));
  bool allocated = program->steps && program->usages && program->segments && program->fetches;
  return allocated ? NULL : brolly_out_of_host_memory();
}

static brolly_status_t introduce(brolly_program_t* program, const brolly_value_t* value,
                                 int32_t producer) {
  brolly_usage_info_t* usage = &program->usages[value->index];
  *usage = (brolly_usage_info_t){
      .value = value,
      .readers = brolly_graph_allocate(program->graph, value->uses, sizeof(brolly_reader_t)),
      .producer = producer,
      .last_step = producer,
      .last_view_step = BROLLY_NONE,
      .input_index = BROLLY_NONE,
      .may_be_strided = true,
  };
  return usage->readers ? NULL : brolly_out_of_host_memory();
}

static brolly_status_t add_reader(brolly_program_t* program, int32_t index, int slot) {
  const brolly_step_t* step = &program->steps[index];
  const brolly_value_t* value = step->node->inputs[slot];
  brolly_usage_info_t* usage = &program->usages[value->index];
  if (!usage->value) BROLLY_TRY(introduce(program, value, BROLLY_NONE));
  brolly_role_t role = brolly_input_role(step->node, slot);
  usage->readers[usage->reader_count++] = (brolly_reader_t){index, role};
  if (role == BROLLY_ROLE_SHAPE) return NULL;
  usage->last_step = index;
  usage->device_readers += !step->on_host && !value->on_host;
  return NULL;
}

static brolly_status_t add_step(brolly_program_t* program, const brolly_node_t* node) {
  int32_t index = program->step_count++;
  if (node->op == BROLLY_OP_DRAW) program->fetches[program->fetch_count++] = index;
  if (node->op == BROLLY_OP_FETCH) {
    program->fetches[program->fetch_count++] = index;
    int32_t source =
        node->inputs[0]->producer ? program->usages[node->inputs[0]->index].producer : BROLLY_NONE;
    if (source >= program->segments[program->segment_count - 1].first) {
      program->segments[program->segment_count++].first = index;
    }
  }
  program->segments[program->segment_count - 1].end = index + 1;
  program->steps[index] = (brolly_step_t){.node = node,
                                          .primitive = brolly_primitive(node->op),
                                          .segment = program->segment_count - 1,
                                          .branch = BROLLY_NONE,
                                          .decides = BROLLY_NONE,
                                          .first_to_expire = BROLLY_NONE,
                                          .on_host = node->outputs[0]->on_host};
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    if (node->inputs[slot]) BROLLY_TRY(add_reader(program, index, slot));
  }
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    if (node->outputs[slot]) BROLLY_TRY(introduce(program, node->outputs[slot], index));
  }
  return NULL;
}

// Returns whether anything reads the value's elements.
static bool hear_readers(const brolly_program_t* program, brolly_usage_info_t* usage) {
  bool is_read = usage->value->is_output;
  for (int32_t index = 0; index < usage->reader_count; ++index) {
    brolly_reader_t reader = usage->readers[index];
    if (reader.role == BROLLY_ROLE_SHAPE || program->steps[reader.step].is_only_shaped) continue;
    usage->may_be_strided &= reader.role == BROLLY_ROLE_STRIDED;
    is_read = true;
  }
  return is_read;
}

// Fusion leaves behind nodes whose results a model only asks for their shapes.
static void find_needs(brolly_program_t* program) {
  for (int32_t index = program->step_count - 1; index >= 0; --index) {
    brolly_step_t* step = &program->steps[index];
    bool is_read = step->on_host;
    for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && step->node->outputs[slot]; ++slot) {
      is_read |= hear_readers(program, &program->usages[step->node->outputs[slot]->index]);
    }
    step->is_only_shaped = !is_read;
  }
}

// Backwards, so that a view's life is final before it extends that of its source.
static void find_lifetimes(brolly_program_t* program) {
  for (int32_t index = program->step_count - 1; index >= 0; --index) {
    const brolly_step_t* step = &program->steps[index];
    const brolly_value_t* result = step->node->outputs[0];
    if (result->on_host) continue;
    for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && step->node->outputs[slot]; ++slot) {
      brolly_usage_info_t* usage = &program->usages[step->node->outputs[slot]->index];
      brolly_step_t* last = &program->steps[usage->last_step];
      // A value that a later segment reads is not in the arena.
      if (last->segment != step->segment) continue;
      usage->next_to_expire = last->first_to_expire;
      last->first_to_expire = usage->value->index;
    }
    if (!step->primitive->view || result->is_output) continue;
    int32_t view_ends = program->usages[result->index].last_step;
    for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS && step->node->inputs[slot]; ++slot) {
      brolly_usage_info_t* source = &program->usages[step->node->inputs[slot]->index];
      source->last_view_step = (int32_t)brolly_max(source->last_view_step, view_ends);
      source->last_step = (int32_t)brolly_max(source->last_step, view_ends);
    }
  }
}

brolly_status_t brolly_program_analyse(brolly_program_t* program) {
  const brolly_graph_t* graph = program->graph;
  BROLLY_TRY(allocate_arrays(program));
  program->segment_count = 1;
  for (size_t index = 0; index < graph->input_count; ++index) {
    BROLLY_TRY(introduce(program, graph->inputs[index], BROLLY_NONE));
    program->usages[graph->inputs[index]->index].input_index = (int32_t)index;
  }
  BROLLY_FOR_NODES(node, graph) BROLLY_TRY(add_step(program, node));
  find_needs(program);
  find_lifetimes(program);
  return brolly_program_find_branches(program);
}

// NOLINTBEGIN(misc-no-recursion): the importer bounds the nesting of loops.
static brolly_status_t build_body(const brolly_program_t* program, brolly_step_t* step) {
  brolly_graph_t* graph = step->node->params.loop->body;
  size_t count = graph->input_count - 1;
  brolly_body_t* body = step->body = brolly_graph_allocate(program->graph, 1, sizeof(*body));
  const brolly_value_t** operands = brolly_graph_allocate(program->graph, count, sizeof(*operands));
  if (!body || !operands) return brolly_out_of_host_memory();
  *body = (brolly_body_t){{.graph = graph,
                           .device = program->device,
                           .workspace = program->workspace,
                           .target = program->target},
                          operands};
  const brolly_node_t* fetch = step->node->inputs[BROLLY_LOOP_OPERANDS]->producer;
  const brolly_value_t* link = fetch->inputs[0];
  for (; count > 0; --count, link = link->producer->inputs[1]) {
    operands[count - 1] = link->producer->inputs[0];
    graph->inputs[count]->on_host = operands[count - 1]->on_host;
  }
  graph->inputs[0]->on_host = true;
  brolly_workspace_share_weights(program->workspace);
  return brolly_status_prefix(brolly_program_build(&body->program), "%s", step->node->name);
}

brolly_status_t brolly_program_build(brolly_program_t* program) {
  BROLLY_TRY(brolly_place(program->graph));
  BROLLY_TRY(brolly_program_analyse(program));
  // A body may borrow constants that this graph holds only until it is loaded.
  for (int32_t index = 0; index < program->step_count; ++index) {
    brolly_step_t* step = &program->steps[index];
    if (step->node->op == BROLLY_OP_LOOP) BROLLY_TRY(build_body(program, step));
  }
  return brolly_program_load_weights(program);
}
// NOLINTEND(misc-no-recursion)
