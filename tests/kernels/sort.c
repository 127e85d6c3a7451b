// TopK, and the scatters in both of their ways.
#include <math.h>
#include <stdlib.h>

#include "tests/kernels/lines.h"

typedef struct entry_t {
  double value;
  int64_t index;
} entry_t;

static int compare_entries(const void* left, const void* right) {
  const entry_t* a = left;
  const entry_t* b = right;
  if (a->value != b->value) return a->value > b->value ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

static void check_top_k(trial_t* trial, int round) {
  int selecting = (int)brolly_unit_select.row_count * ROUNDS_A_ROW;
  problem_t problem = draw_problem(trial, &brolly_unit_select, round % selecting);
  // A few, some hundreds, or so many that the sort does the work.
  int64_t limits[] = {8, 600, brolly_min(problem.length, 5000)};
  int64_t most = brolly_min(limits[round / selecting], problem.length);
  int64_t k = most - trial_random_below(trial, most) / 2;
  double reach = trial_random_below(trial, 2) ? 20 : 3e4;
  operand_t x =
      draw_values(trial, problem.type, problem.shape, problem.is_misaligned, -reach, reach);
  bool is_largest = trial_random_below(trial, 2);
  brolly_tensor_t count = host_list(BROLLY_TYPE_I64, &k, 1);
  node_run_t run = {{.op = BROLLY_OP_TOP_K, .params.top_k = {1, is_largest}},
                    {&x.tensor, &count},
                    {problem.type, BROLLY_TYPE_I64}};
  if (!run_reaching(trial, &run, problem.row->kernel)) return;
  problem_t result = {.length = k, .inner = problem.inner};
  entry_t* entries = allocate_or_exit((size_t)problem.length, sizeof(entry_t));
  for (int64_t line = 0; line < problem.lines; ++line) {
    for (int64_t i = 0; i < problem.length; ++i) {
      double value = tensor_get(x.memory, index_of(&problem, line, i));
      entries[i] = (entry_t){is_largest ? value : -value, i};
    }
    qsort(entries, (size_t)problem.length, sizeof(entry_t), compare_entries);
    for (int64_t i = 0; i < k; ++i) {
      int64_t at = index_of(&result, line, i);
      trial_compare_exactly(trial, run.outputs[1], at, (double)entries[i].index);
      trial_compare_exactly(trial, run.outputs[0], at, entries[i].value * (is_largest ? 1 : -1));
    }
  }
  free(entries);
}

// No reduction, and then those of brolly_reduction_t that a scatter has.
enum { SCATTER_KINDS = 2 + BROLLY_REDUCTION_MIN };

static double combine(brolly_indexed_params_t params, brolly_type_t type, double a, double b) {
  if (!params.combines) return b;
  if (params.reduction == BROLLY_REDUCTION_MAX) return fmax(a, b);
  if (params.reduction == BROLLY_REDUCTION_MIN) return fmin(a, b);
  bool adds = params.reduction == BROLLY_REDUCTION_SUM;
  if (brolly_type_is_float(type)) return adds ? a + b : a * b;
  uint64_t x = (uint64_t)(int64_t)a;
  uint64_t y = (uint64_t)(int64_t)b;
  return wrapped(type, adds ? x + y : x * y);
}

// Factors that keep a product in range, or floats of many sizes, which one fixed point cannot hold.
static void spread_updates(trial_t* trial, tensor_t* updates, brolly_indexed_params_t params) {
  bool is_float = brolly_type_is_float(updates->type);
  for (int64_t i = 0; params.combines && i < updates->count; ++i) {
    double value = tensor_get(updates, i);
    if (params.reduction == BROLLY_REDUCTION_PRODUCT) {
      double factor = is_float ? copysign(1 + value / 200, value) : 3;
      tensor_set(updates, i, trial_random_below(trial, 1 + updates->count / 30) ? 1 : factor);
    } else if (is_float) {
      tensor_set(updates, i, ldexp(value, -(int)trial_random_below(trial, 50)));
    }
  }
}

// The table is [outer, rows, width] and the updates [outer, count, width].
static void check_scatter(trial_t* trial, int round) {
  int kind = round % SCATTER_KINDS;
  brolly_indexed_params_t params = {1, round / SCATTER_KINDS % 2, kind > 0, kind ? kind - 1 : 0};
  bool is_crowded = round / SCATTER_KINDS / 4 % 2;
  trial->target.processors = 1;
  uint32_t types = trial_random_below(trial, 2) ? BROLLY_TYPE_SET_FLOATS
                                                : BROLLY_TYPE_SET_INTS | BROLLY_TYPE_SET_LONGS;
  brolly_type_t type = draw_type(trial, types);
  bool sorts = round / SCATTER_KINDS / 2 % 2 ||
               (kind == 1 + BROLLY_REDUCTION_PRODUCT && !brolly_type_is_float(type));
  trial->target.has[sorts ? BROLLY_KERNEL_scatter_gather : BROLLY_KERNEL_scatter_combine] = false;
  int64_t outer = params.by_tuples ? 1 : 2;
  int64_t rows = is_crowded ? 2 : 50;
  int64_t count = is_crowded ? 2500 : 1 + trial_random_below(trial, 70);
  int64_t width = 1 + trial_random_below(trial, is_crowded ? 2 : 16);
  int rank = params.by_tuples ? 2 : 3;
  brolly_shape_t table_shape = {3, {outer, rows, width}};
  brolly_shape_t update_shape = {3, {outer, count, width}};
  brolly_shape_t index_shape = update_shape;
  if (params.by_tuples) {
    table_shape = (brolly_shape_t){rank, {rows, width}};
    update_shape = (brolly_shape_t){rank, {count, width}};
    index_shape = (brolly_shape_t){rank, {count, 1}};
  }
  operand_t table = draw_values(trial, type, table_shape, trial_random_below(trial, 2), -20, 20);
  operand_t updates = draw_values(trial, type, update_shape, false, -20, 20);
  spread_updates(trial, updates.memory, params);
  operand_t indices = draw_values(trial, round % 3 ? BROLLY_TYPE_I64 : BROLLY_TYPE_I32, index_shape,
                                  false, -(double)rows, (double)rows);
  node_run_t run = {{.op = BROLLY_OP_SCATTER, .params.indexed = params},
                    {&table.tensor, &indices.tensor, &updates.tensor},
                    {type}};
  if (!run_reaching(trial, &run,
                    sorts ? BROLLY_KERNEL_scatter_combine : BROLLY_KERNEL_scatter_gather)) {
    return;
  }
  double* expected = allocate_or_exit((size_t)table.tensor.count, sizeof(double));
  for (int64_t i = 0; i < table.tensor.count; ++i) expected[i] = tensor_get(table.memory, i);
  for (int64_t i = 0; i < updates.tensor.count; ++i) {
    int64_t row = (int64_t)tensor_get(indices.memory, params.by_tuples ? i / width : i);
    int64_t at = (i / width / count * rows + (row + rows) % rows) * width + i % width;
    expected[at] = combine(params, type, expected[at], tensor_get(updates.memory, i));
  }
  bool rounds =
      params.combines && params.reduction <= BROLLY_REDUCTION_PRODUCT && brolly_type_is_float(type);
  for (int64_t i = 0; i < table.tensor.count; ++i) {
    (rounds ? trial_compare : trial_compare_exactly)(trial, run.outputs[0], i, expected[i]);
  }
  free(expected);
}

#define ROW(...) +3 * ROUNDS_A_ROW  // NOLINT(bugprone-macro-parentheses)
const drawn_case_t sort_cases[] = {
    {
        "reduce/top_k",
        check_top_k,
#include "kernels/reduce/select.inc"
    },
    {"reduce/scatter", check_scatter, 16 * SCATTER_KINDS},
    {0},
};
