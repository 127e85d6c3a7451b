// Reductions, softmax, norms and scans, each row of each unit at several lengths.
#include <math.h>
#include <stdlib.h>

#include "tests/kernels/lines.h"

static double element(const operand_t* x, const problem_t* problem, int64_t line,
                      int64_t position) {
  return tensor_get(x->memory, index_of(problem, line, position));
}

static double reduce_floats(const operand_t* x, const problem_t* problem, int64_t line,
                            brolly_reduction_t reduction) {
  double total = reduction == BROLLY_REDUCTION_PRODUCT;
  for (int64_t i = 0; i < problem->length; ++i) {
    double value = element(x, problem, line, i);
    if (reduction == BROLLY_REDUCTION_MAX) total = i ? fmax(total, value) : value;
    if (reduction == BROLLY_REDUCTION_MIN) total = i ? fmin(total, value) : value;
    if (reduction == BROLLY_REDUCTION_PRODUCT) total *= value;
    if (reduction == BROLLY_REDUCTION_SUM) total += value;
    if (reduction == BROLLY_REDUCTION_SUM_OF_MAGNITUDES) total += fabs(value);
    if (reduction == BROLLY_REDUCTION_SUM_OF_SQUARES) total += value * value;
    if (reduction == BROLLY_REDUCTION_LOG_SUM_EXP) total += exp(value);
  }
  return reduction == BROLLY_REDUCTION_LOG_SUM_EXP ? log(total) : total;
}

static double reduce_integers(const operand_t* x, const problem_t* problem, int64_t line,
                              brolly_reduce_params_t params) {
  if (params.reduction == BROLLY_REDUCTION_MAX || params.reduction == BROLLY_REDUCTION_MIN) {
    return reduce_floats(x, problem, line, params.reduction);
  }
  uint64_t total = params.reduction == BROLLY_REDUCTION_PRODUCT;
  for (int64_t i = 0; i < problem->length; ++i) {
    uint64_t value = (uint64_t)(int64_t)element(x, problem, line, i);
    total = params.reduction == BROLLY_REDUCTION_PRODUCT ? total * value : total + value;
  }
  if (params.result == BROLLY_REDUCE_MEAN) total = (uint64_t)((int64_t)total / problem->length);
  return wrapped(problem->type, total);
}

static const tensor_t* run_reduction(trial_t* trial, const problem_t* problem, const operand_t* x,
                                     brolly_reduce_params_t params, brolly_type_t type) {
  brolly_tensor_t axes = host_list(BROLLY_TYPE_I64, &(int64_t){1}, 1);
  node_run_t run = {{.op = BROLLY_OP_REDUCE, .params.reduce = params}, {&x->tensor, &axes}, {type}};
  return run_reaching(trial, &run, problem->row->kernel) ? run.outputs[0] : NULL;
}

static void check_reduction(trial_t* trial, const problem_t* problem,
                            brolly_reduction_t reduction) {
  bool is_double = problem->type == BROLLY_TYPE_F64;
  bool is_float = is_double || brolly_type_is_float(problem->type);
  bool is_product = reduction == BROLLY_REDUCTION_PRODUCT;
  double reach = is_float ? 1 : 4e9;
  operand_t x =
      draw_values(trial, problem->type, problem->shape, problem->is_misaligned, -reach, reach);
  // Factors that keep a product within range, and away from zero.
  for (int64_t i = 0; is_product && i < x.tensor.count; ++i) {
    double near_one = i % 97 ? 1 : 1 + tensor_get(x.memory, i) / 16;
    tensor_set(x.memory, i, is_float ? near_one : (double)(2 * trial_random_below(trial, 60) + 1));
  }
  brolly_reduce_params_t params = {reduction};
  if (reduction == BROLLY_REDUCTION_SUM && trial_random_below(trial, 2)) {
    params.result = BROLLY_REDUCE_MEAN;
  }
  if (reduction == BROLLY_REDUCTION_SUM_OF_SQUARES) params.result = BROLLY_REDUCE_ROOT;
  if (reduction == BROLLY_REDUCTION_SUM_OF_MAGNITUDES) params.result = BROLLY_REDUCE_LOGARITHM;
  const tensor_t* y = run_reduction(trial, problem, &x, params,
                                    is_float && !is_double ? BROLLY_TYPE_F32 : problem->type);
  for (int64_t line = 0; y && line < problem->lines; ++line) {
    if (!is_float) {
      trial_compare_exactly(trial, y, line, reduce_integers(&x, problem, line, params));
      continue;
    }
    double total = reduce_floats(&x, problem, line, reduction);
    if (params.result == BROLLY_REDUCE_MEAN) total /= (double)problem->length;
    if (params.result == BROLLY_REDUCE_ROOT) total = sqrt(total);
    if (params.result == BROLLY_REDUCE_LOGARITHM) total = log(total);
    if (isfinite(total)) trial_compare(trial, y, line, total);
  }
}

static void check_reduce(trial_t* trial, int round) {
  problem_t problem = draw_problem(trial, &brolly_unit_reduce, round);
  int reductions = 1 + (brolly_type_is_float(problem.type) ? BROLLY_REDUCTION_SUM_OF_SQUARES
                                                           : BROLLY_REDUCTION_MIN);
  check_reduction(trial, &problem, BROLLY_REDUCTION_SUM);
  check_reduction(trial, &problem,
                  1 + round / (int)brolly_unit_reduce.row_count % (reductions - 1));
}

// Coarse values, so that many tie.
static operand_t draw_coarse(trial_t* trial, const problem_t* problem) {
  operand_t x = draw_values(trial, problem->type, problem->shape, problem->is_misaligned, -99, 99);
  for (int64_t i = 0; i < x.tensor.count; ++i)
    tensor_set(x.memory, i, floor(tensor_get(x.memory, i)));
  return x;
}

static void check_arg_reduce(trial_t* trial, int round) {
  problem_t problem = draw_problem(trial, &brolly_unit_arg_reduce, round);
  operand_t x = draw_coarse(trial, &problem);
  bool takes_last = trial_random_below(trial, 2);
  brolly_reduce_params_t params = {
      trial_random_below(trial, 2) ? BROLLY_REDUCTION_MAX : BROLLY_REDUCTION_MIN,
      takes_last ? BROLLY_REDUCE_LAST_INDEX : BROLLY_REDUCE_FIRST_INDEX};
  const tensor_t* y = run_reduction(trial, &problem, &x, params, BROLLY_TYPE_I64);
  for (int64_t line = 0; y && line < problem.lines; ++line) {
    double best = reduce_floats(&x, &problem, line, params.reduction);
    int64_t index = takes_last ? problem.length - 1 : 0;
    while (element(&x, &problem, line, index) != best) index += takes_last ? -1 : 1;
    trial_compare_exactly(trial, y, line, (double)index);
  }
}

static void check_softmax_of(trial_t* trial, const problem_t* problem) {
  operand_t x = draw_values(trial, problem->type, problem->shape, problem->is_misaligned, 92, 100);
  bool is_log = trial_random_below(trial, 3) == 0;
  node_run_t run = {{.op = BROLLY_OP_SOFTMAX, .params.rows = {1, .is_log = is_log}},
                    {&x.tensor},
                    {problem->type}};
  if (!run_reaching(trial, &run, problem->row->kernel)) return;
  double tolerance = problem->type == BROLLY_TYPE_F32 ? 1e-5 : 1e-2;
  double least = problem->type == BROLLY_TYPE_F16 ? 0x1p-24 : 0;
  for (int64_t line = 0; line < problem->lines; ++line) {
    double shift = reduce_floats(&x, problem, line, BROLLY_REDUCTION_LOG_SUM_EXP);
    for (int64_t i = 0; i < problem->length; ++i) {
      int64_t at = index_of(problem, line, i);
      double exponent = tensor_get(x.memory, at) - shift;
      // Probabilities are small, so they are held to their own size.
      double error = fabs(tensor_get(run.outputs[0], at) - exp(exponent));
      if (is_log) {
        trial_compare(trial, run.outputs[0], at, exponent);
      } else if (!(error <= tolerance * exp(exponent) + least)) {
        trial_compare_exactly(trial, run.outputs[0], at, exp(exponent));
      }
    }
  }
}

static void check_softmax(trial_t* trial, int round) {
  problem_t problem = draw_problem(trial, &brolly_unit_softmax, round);
  hide_unit(trial, &brolly_unit_log_sum_exp);
  check_softmax_of(trial, &problem);
}

static void check_log_sum_exp(trial_t* trial, int round) {
  problem_t problem = draw_problem(trial, &brolly_unit_log_sum_exp, round);
  hide_unit(trial, &brolly_unit_softmax);
  check_reduction(trial, &problem, BROLLY_REDUCTION_LOG_SUM_EXP);
  check_softmax_of(trial, &problem);
}

// Normalises `count` values in place, and returns their mean and their factor.
typedef struct statistics_t {
  double mean;
  double factor;
} statistics_t;

static statistics_t normalise(double* values, int64_t count, brolly_norm_kind_t kind,
                              double epsilon) {
  statistics_t statistics = {0};
  for (int64_t i = 0; kind == BROLLY_NORM_KIND_CENTRED && i < count; ++i)
    statistics.mean += values[i];
  statistics.mean /= (double)count;
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    values[i] -= statistics.mean;
    sum += kind == BROLLY_NORM_KIND_L1 ? fabs(values[i]) : values[i] * values[i];
  }
  if (kind == BROLLY_NORM_KIND_CENTRED || kind == BROLLY_NORM_KIND_RMS) {
    sum = sum / (double)count + epsilon;
  }
  statistics.factor = 1 / (kind == BROLLY_NORM_KIND_L1 ? sum : sqrt(sum));
  for (int64_t i = 0; i < count; ++i) values[i] *= statistics.factor;
  return statistics;
}

// Of a type that the row takes, which need not be that of x.
static operand_t draw_vector(trial_t* trial, const problem_t* problem, int64_t length) {
  return draw_values(trial, draw_type(trial, problem->row->types), (brolly_shape_t){1, {length}},
                     problem->is_misaligned, 0.5, 1.5);
}

// The offset is as large as leaves the type some digits for the differences.
static operand_t draw_offset(trial_t* trial, const problem_t* problem) {
  double offset = problem->type == BROLLY_TYPE_F32 ? 1e4 : 8;
  return draw_values(trial, problem->type, problem->shape, problem->is_misaligned, offset - 1,
                     offset + 1);
}

static void check_layer_norm(trial_t* trial, const problem_t* problem, brolly_norm_kind_t kind) {
  operand_t x = draw_offset(trial, problem);
  operand_t weight = draw_vector(trial, problem, problem->length);
  operand_t bias = draw_vector(trial, problem, problem->length);
  node_run_t run = {
      {.op = BROLLY_OP_LAYER_NORM, .params.rows = {1, .kind = kind, .epsilon = 0.01f}},
      {&x.tensor, &weight.tensor, &bias.tensor},
      {problem->type, BROLLY_TYPE_F32, BROLLY_TYPE_F32},
      .has_constants = trial_random_below(trial, 2)};
  if (!run_reaching(trial, &run, problem->row->kernel)) return;
  double* values = allocate_or_exit((size_t)problem->length, sizeof(double));
  for (int64_t line = 0; line < problem->lines; ++line) {
    for (int64_t i = 0; i < problem->length; ++i) values[i] = element(&x, problem, line, i);
    statistics_t statistics = normalise(values, problem->length, kind, 0.01f);
    trial_compare(trial, run.outputs[1], line, statistics.mean);
    trial_compare(trial, run.outputs[2], line, statistics.factor);
    for (int64_t i = 0; i < problem->length; ++i) {
      trial_compare(trial, run.outputs[0], index_of(problem, line, i),
                    values[i] * tensor_get(weight.memory, i) + tensor_get(bias.memory, i));
    }
  }
  free(values);
}

// Either Gemma's pair of RMS norms, or a layer norm with both biases.
static void check_norm_of_sum(trial_t* trial, const problem_t* problem) {
  int64_t length = problem->length;
  brolly_shape_t shape = {2, {problem->lines, length}};
  bool is_pair = trial_random_below(trial, 2);
  operand_t x = draw_values(trial, problem->type, shape, problem->is_misaligned, -2, 3);
  operand_t skip = draw_values(trial, draw_type(trial, problem->row->types), shape, false, -1, 1);
  operand_t weight = draw_vector(trial, problem, length);
  operand_t first = draw_vector(trial, problem, length);
  operand_t bias = draw_vector(trial, problem, length);
  brolly_norm_kind_t kind = is_pair ? BROLLY_NORM_KIND_RMS : BROLLY_NORM_KIND_CENTRED;
  node_run_t run = {{.op = BROLLY_OP_NORM, .params.norm = {0.01f, 0.5f, kind}},
                    {&x.tensor, &weight.tensor, &skip.tensor},
                    {problem->type, skip.tensor.type},
                    .has_constants = trial_random_below(trial, 2)};
  run.inputs[is_pair ? BROLLY_NORM_INNER_WEIGHT : BROLLY_NORM_SKIP_BIAS] = &first.tensor;
  if (!is_pair) run.inputs[BROLLY_NORM_BIAS] = &bias.tensor;
  if (!run_reaching(trial, &run, problem->row->kernel)) return;
  double* values = allocate_or_exit((size_t)length, sizeof(double));
  for (int64_t start = 0; start < x.tensor.count; start += length) {
    for (int64_t i = 0; i < length; ++i) values[i] = tensor_get(x.memory, start + i);
    if (is_pair) normalise(values, length, BROLLY_NORM_KIND_RMS, 0.5);
    for (int64_t i = 0; i < length; ++i) {
      double operand = tensor_get(first.memory, i);
      values[i] = is_pair ? values[i] * operand : values[i] + operand;
      values[i] += tensor_get(skip.memory, start + i);
      trial_compare(trial, run.outputs[1], start + i, values[i]);
    }
    normalise(values, length, kind, 0.01f);
    for (int64_t i = 0; i < length; ++i) {
      trial_compare(
          trial, run.outputs[0], start + i,
          values[i] * tensor_get(weight.memory, i) + (is_pair ? 0 : tensor_get(bias.memory, i)));
    }
  }
  free(values);
}

static void check_any_norm(trial_t* trial, const problem_t* problem) {
  bool is_centred = trial_random_below(trial, 2);
  check_layer_norm(trial, problem,
                   is_centred
                       ? BROLLY_NORM_KIND_CENTRED
                       : (brolly_norm_kind_t)trial_random_below(trial, BROLLY_NORM_KIND_L2 + 1));
}

static void check_norm(trial_t* trial, int round) {
  problem_t problem = draw_problem(trial, &brolly_unit_norm, round);
  hide_unit(trial, &brolly_unit_moments);
  check_any_norm(trial, &problem);
  if (problem.row->takes_skip) check_norm_of_sum(trial, &problem);
}

static void check_moments(trial_t* trial, int round) {
  problem_t problem = draw_problem(trial, &brolly_unit_moments, round);
  hide_unit(trial, &brolly_unit_norm);
  check_any_norm(trial, &problem);
  if (problem.inner == 1 && problem.length < 20000) check_norm_of_sum(trial, &problem);
}

// The problem's lines are the channels of its images, and its positions their pixels.
static void check_channel_norm(trial_t* trial, int round) {
  problem_t problem = draw_problem(trial, &brolly_unit_rescale, round);
  bool are_last = problem.inner > 1;
  int64_t channels = are_last ? problem.inner : problem.lines;
  int64_t groups = 1 + trial_random_below(trial, channels);
  while (channels % groups) --groups;
  int64_t group_channels = channels / groups;
  bool measures = trial_random_below(trial, 3);
  operand_t x = draw_offset(trial, &problem);
  if (!are_last) x.tensor.shape = (brolly_shape_t){3, {1, channels, problem.length}};
  brolly_shape_t vector = {1, {channels}};
  operand_t scale = draw_values(trial, BROLLY_TYPE_F32, vector, true, 0.5, 1.5);
  operand_t bias = draw_values(trial, BROLLY_TYPE_F32, vector, true, -1, 1);
  double near = tensor_get(x.memory, 0);
  operand_t mean = draw_values(trial, BROLLY_TYPE_F32, vector, true, near - 1, near + 1);
  node_run_t run = {{.op = BROLLY_OP_CHANNEL_NORM,
                     .params.channel_norm = {.epsilon = 0.01f,
                                             .groups = (int32_t)groups,
                                             .measures = measures,
                                             .channels_are_last = are_last}},
                    {&x.tensor, &scale.tensor, &bias.tensor, measures ? NULL : &mean.tensor},
                    {problem.type}};
  if (!run_reaching(trial, &run, problem.row->kernel)) return;
  int64_t count = group_channels * problem.length;
  double* values = allocate_or_exit((size_t)count, sizeof(double));
  for (int64_t first = 0; first < problem.lines; first += group_channels) {
    for (int64_t i = 0; i < count; ++i) {
      values[i] = element(&x, &problem, first + i / problem.length, i % problem.length);
    }
    if (measures) normalise(values, count, BROLLY_NORM_KIND_CENTRED, 0.01f);
    for (int64_t i = 0; i < count; ++i) {
      int64_t line = first + i / problem.length;
      double value = values[i] - (measures ? 0 : tensor_get(mean.memory, line % channels));
      trial_compare(trial, run.outputs[0], index_of(&problem, line, i % problem.length),
                    value * tensor_get(scale.memory, line % channels) +
                        tensor_get(bias.memory, line % channels));
    }
  }
  free(values);
}

// A product's factors are 1 and -1, so that it is exact in any type and never dies away.
static void check_scan(trial_t* trial, int round) {
  problem_t problem = draw_problem(trial, &brolly_unit_scan, round);
  operand_t x = draw_coarse(trial, &problem);
  brolly_scan_params_t params = {
      trial_random_below(trial, 2),
      problem.row->access == BROLLY_LINE_ACROSS && trial_random_below(trial, 2),
      trial_random_below(trial, 3) == 0};
  for (int64_t i = 0; params.multiplies && i < x.tensor.count; ++i)
    tensor_set(x.memory, i, trial_random_below(trial, 2) ? 1 : -1);
  brolly_tensor_t axis = host_list(BROLLY_TYPE_I64, &(int64_t){1}, 1);
  node_run_t run = {
      {.op = BROLLY_OP_SCAN, .params.scan = params}, {&x.tensor, &axis}, {problem.type}};
  if (!run_reaching(trial, &run, problem.row->kernel)) return;
  for (int64_t line = 0; line < problem.lines; ++line) {
    uint64_t total = params.multiplies;
    for (int64_t i = 0; i < problem.length; ++i) {
      int64_t at = index_of(&problem, line, params.is_reversed ? problem.length - 1 - i : i);
      uint64_t value = (uint64_t)(int64_t)tensor_get(x.memory, at);
      uint64_t before = total;
      total = params.multiplies ? total * value : total + value;
      uint64_t expected = params.is_exclusive ? before : total;
      if (brolly_type_is_float(problem.type) || problem.type == BROLLY_TYPE_F64) {
        trial_compare(trial, run.outputs[0], at, (double)(int64_t)expected);
      } else {
        trial_compare_exactly(trial, run.outputs[0], at, wrapped(problem.type, expected));
      }
    }
  }
}

#define ROW(...) +ROUNDS_A_ROW  // NOLINT(bugprone-macro-parentheses)
const drawn_case_t reduce_cases[] = {
    {
        "reduce/values",
        check_reduce,
#include "kernels/reduce/reduce.inc"
    },
    {
        "reduce/indices",
        check_arg_reduce,
#include "kernels/reduce/arg_reduce.inc"
    },
    {
        "reduce/softmax",
        check_softmax,
#include "kernels/reduce/softmax.inc"
    },
    {
        "reduce/log_sum_exp",
        check_log_sum_exp,
#include "kernels/reduce/log_sum_exp.inc"
    },
    {
        "reduce/norm",
        check_norm,
#include "kernels/reduce/norm.inc"
    },
    {
        "reduce/moments",
        check_moments,
#include "kernels/reduce/moments.inc"
    },
    {
        "reduce/channel_norm",
        check_channel_norm,
#include "kernels/reduce/rescale.inc"
    },
    {
        "reduce/scan",
        check_scan,
#include "kernels/reduce/scan.inc"
    },
    {0},
};
