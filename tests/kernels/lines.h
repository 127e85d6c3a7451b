// What the cases of the kernels that work along lines share: a problem that reaches one given row.
#ifndef BROLLY_TESTS_KERNELS_LINES_H_
#define BROLLY_TESTS_KERNELS_LINES_H_

#include "src/prims/reduce/units.h"
#include "tests/kernels/drawn.h"

// A case has this many rounds for each row of its unit, with ever longer lines.
#define ROUNDS_A_ROW 6

typedef struct problem_t {
  const brolly_line_row_t* row;
  brolly_type_t type;
  brolly_shape_t shape;  // [outer, length, inner]
  int64_t lines;
  int64_t length;
  int64_t inner;
  bool is_misaligned;
} problem_t;

// Draws a problem that the round's row can take, and hides the unit's other rows.
problem_t draw_problem(trial_t* trial, const brolly_line_unit_t* unit, int round);
void hide_unit(trial_t* trial, const brolly_line_unit_t* unit);
// Of a set of types, as BROLLY_TYPE_SET_ gives them, but never one that no operator takes.
brolly_type_t draw_type(trial_t* trial, uint32_t types);

static inline int64_t index_of(const problem_t* problem, int64_t line, int64_t position) {
  return line + (line / problem->inner * (problem->length - 1) + position) * problem->inner;
}

// Uniform in [low, high), which for integers is cut to the type's range.
operand_t draw_values(trial_t* trial, brolly_type_t type, brolly_shape_t shape, bool is_misaligned,
                      double low, double high);

typedef struct node_run_t {
  brolly_node_t node;
  const brolly_tensor_t* inputs[BROLLY_MAX_NODE_INPUTS];
  brolly_type_t types[BROLLY_MAX_NODE_OUTPUTS];  // of the outputs that the node has
  bool has_constants;                            // after the first input
  tensor_t* outputs[BROLLY_MAX_NODE_OUTPUTS];
} node_run_t;

// Runs the node and fetches its outputs. On a GPU it fails unless `kernel` was launched.
bool run_reaching(trial_t* trial, node_run_t* run, brolly_kernel_id_t kernel);

// What an integer becomes when it is stored as `type`.
double wrapped(brolly_type_t type, uint64_t bits);

#endif  // BROLLY_TESTS_KERNELS_LINES_H_
