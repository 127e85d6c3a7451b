#include "tests/kernels/lines.h"

#include <math.h>
#include <string.h>

#define USUAL_ELEMENTS 3000

void hide_unit(trial_t* trial, const brolly_line_unit_t* unit) {
  for (size_t i = 0; i < unit->row_count; ++i) trial->target.has[unit->rows[i].kernel] = false;
}

brolly_type_t draw_type(trial_t* trial, uint32_t types) {
  for (;;) {
    brolly_type_t type = (brolly_type_t)trial_random_below(trial, BROLLY_TYPE_BF16 + 1);
    if (types >> type & 1 && type != BROLLY_TYPE_U64 && type != BROLLY_TYPE_BOOL) return type;
  }
}

// The lengths run from less than a thread holds to several steps of a whole block.
static int64_t draw_length(trial_t* trial, const brolly_line_unit_t* unit, const problem_t* problem,
                           int size) {
  static const int64_t teams[ROUNDS_A_ROW] = {1, 4, 32, 128, 512, 2048};
  const brolly_line_row_t* row = problem->row;
  int64_t held = row->slots / (row->access == BROLLY_LINE_ACROSS ? row->vector : 1);
  int64_t team = problem->inner > 1 ? brolly_ceil_div(teams[size], 4) : teams[size];
  if (unit->split == BROLLY_SPLIT_HELD) {
    team = brolly_min(team, problem->inner > 1 ? 16 : row->threads);
  }
  int64_t length = held * team - trial_random_below(trial, held * team / 2 + (size == 0));
  int64_t multiple = row->access == BROLLY_LINE_ALONG ? row->vector : 1;
  return brolly_ceil_div(brolly_max(length, 1), multiple) * multiple;
}

problem_t draw_problem(trial_t* trial, const brolly_line_unit_t* unit, int round) {
  static const int64_t inners[] = {37, 1, 10, 1, 3, 1};
  int size = round / (int)unit->row_count;
  const brolly_line_row_t* row = &unit->rows[(size_t)round % unit->row_count];
  problem_t problem = {row, draw_type(trial, row->types), .inner = 1};
  if (row->access == BROLLY_LINE_ACROSS) {
    problem.inner = row->vector * (trial_random_below(trial, 4) ? inners[size] : 2);
  }
  problem.is_misaligned = row->vector == 1 && trial_random_below(trial, 2);
  problem.length = draw_length(trial, unit, &problem, size);
  int64_t outer =
      1 + trial_random_below(trial, 2 + USUAL_ELEMENTS / problem.length / problem.inner);
  problem.shape = (brolly_shape_t){3, {outer, problem.length, problem.inner}};
  problem.lines = outer * problem.inner;

  bool has_row = brolly_target_has(&trial->target, row->kernel);
  hide_unit(trial, unit);
  trial->target.has[row->kernel] = has_row;
  // Many processors make long lines split, and one makes small teams take several steps.
  trial->target.processors = size == ROUNDS_A_ROW - 1 || trial_random_below(trial, 2) ? 132 : 1;
  return problem;
}

operand_t draw_values(trial_t* trial, brolly_type_t type, brolly_shape_t shape, bool is_misaligned,
                      double low, double high) {
  if (!brolly_type_is_float(type) && type != BROLLY_TYPE_F64) {
    uint64_t sign = brolly_key_order(type, false).sign;
    low = fmax(low, wrapped(type, sign));
    high = fmin(high, wrapped(type, sign - 1) + 1);
  }
  tensor_t* memory =
      tensor_make_uniform(trial, "x", type, brolly_shape_count(&shape), is_misaligned, low, high);
  return (operand_t){memory, {memory->device, memory->count, type, shape}};
}

bool run_reaching(trial_t* trial, node_run_t* run, brolly_kernel_id_t kernel) {
  brolly_value_t input = {.is_constant = run->has_constants};
  brolly_value_t output = {.uses = 1};
  brolly_tensor_t results[BROLLY_MAX_NODE_OUTPUTS] = {0};
  brolly_node_t node = run->node;
  brolly_call_t call = {.node = &node, .fault = trial_fault_sink(trial)};
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    call.inputs[slot] = run->inputs[slot];
    node.inputs[slot] = run->inputs[slot] ? &input : NULL;
  }
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && run->types[slot]; ++slot) {
    results[slot].type = run->types[slot];
    call.outputs[slot] = &results[slot];
    node.outputs[slot] = &output;
  }
  const brolly_primitive_t* primitive = brolly_primitive(node.op);
  if (!trial_run(trial, primitive->infer(&call))) return false;
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && run->types[slot]; ++slot) {
    results[slot].count = brolly_shape_count(&results[slot].shape);
    run->outputs[slot] = tensor_make(trial, "y", run->types[slot], results[slot].count, false);
    results[slot].data = run->outputs[slot]->device;
  }
  if (!trial_run(trial, primitive->emit(trial->emitter, &call))) return false;
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && run->types[slot]; ++slot) {
    tensor_download(trial, run->outputs[slot]);
  }
  trial_expect_fault(trial, BROLLY_FAULT_NONE, 0, 0);
  if (trial->target.kind != BROLLY_TARGET_CPU && !strstr(trial->kernels, kernel_name(kernel))) {
    trial_fail(trial, "%s was not launched", kernel_name(kernel));
  }
  return true;
}

double wrapped(brolly_type_t type, uint64_t bits) {
  int unused = (64 - 8 * brolly_type_size(type)) % 64;
  if (!brolly_key_order(type, false).sign) return (double)(bits << unused >> unused);
  return (double)((int64_t)(bits << unused) >> unused);
}
