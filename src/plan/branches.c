// Finds the steps that only one side of a selection needs. It goes by who reads each result, and
// not by where a node stood in the model, so no pass has to know of branches.
#include "src/plan/program.h"

static int32_t depth_of(const brolly_program_t* program, int32_t branch) {
  return branch == BROLLY_NONE ? 0 : program->branches[branch].depth;
}

// The innermost branch that holds both.
static int32_t common_branch(const brolly_program_t* program, int32_t a, int32_t b) {
  while (a != b) {
    int32_t* deeper = depth_of(program, a) > depth_of(program, b) ? &a : &b;
    *deeper = program->branches[*deeper].parent;
  }
  return a;
}

// The step that gives a selection's condition, or BROLLY_NONE.
static int32_t decider_of(const brolly_program_t* program, const brolly_step_t* step) {
  if (step->node->op != BROLLY_OP_SELECT) return BROLLY_NONE;
  return program->usages[step->node->inputs[0]->index].producer;
}

// The last selection of an If comes here first, and makes its branches.
static void add_branches(brolly_program_t* program, int32_t index) {
  int32_t decider = decider_of(program, &program->steps[index]);
  if (decider == BROLLY_NONE || program->steps[decider].decides != BROLLY_NONE) return;
  int32_t parent = program->steps[index].branch;
  program->steps[decider].decides = program->branch_count;
  for (int side = 0; side < 2; ++side) {
    program->branches[program->branch_count++] =
        (brolly_branch_t){decider, index, parent, depth_of(program, parent) + 1};
  }
}

// The branch in which a step needs a value that it reads.
static int32_t branch_of_need(const brolly_program_t* program, const brolly_step_t* reader,
                              const brolly_value_t* value) {
  int32_t decider = decider_of(program, reader);
  brolly_value_t* const* inputs = reader->node->inputs;
  if (decider == BROLLY_NONE || value == inputs[0] || inputs[1] == inputs[2]) return reader->branch;
  int32_t side = program->steps[decider].decides + (value == inputs[1]);
  return program->branches[side].parent == reader->branch ? side : reader->branch;
}

static int32_t find_branch(const brolly_program_t* program, int32_t index) {
  brolly_value_t* const* outputs = program->steps[index].node->outputs;
  int32_t branch = BROLLY_NONE;
  bool is_read = false;
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && outputs[slot]; ++slot) {
    if (outputs[slot]->is_output) return BROLLY_NONE;
    const brolly_usage_info_t* usage = &program->usages[outputs[slot]->index];
    for (int32_t at = 0; at < usage->reader_count; ++at) {
      int32_t need =
          branch_of_need(program, &program->steps[usage->readers[at].step], outputs[slot]);
      branch = is_read ? common_branch(program, branch, need) : need;
      is_read = true;
    }
  }
  // A step cannot wait for a condition that comes after it.
  while (branch != BROLLY_NONE && program->branches[branch].decider >= index) {
    branch = program->branches[branch].parent;
  }
  return branch;
}

brolly_status_t brolly_program_find_branches(brolly_program_t* program) {
  size_t selections = 0;
  for (int32_t index = 0; index < program->step_count; ++index) {
    selections += program->steps[index].node->op == BROLLY_OP_SELECT;
  }
  if (selections == 0) return NULL;
  program->branches =
      brolly_graph_allocate(program->graph, 2 * selections, sizeof(*program->branches));
  if (!program->branches) return brolly_out_of_host_memory();
  for (int32_t index = program->step_count - 1; index >= 0; --index) {
    program->steps[index].branch = find_branch(program, index);
    add_branches(program, index);
  }
  return NULL;
}
