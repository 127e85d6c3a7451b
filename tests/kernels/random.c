// The generator against its published answers, and the choice of classes against a linear search.
#include <math.h>

#include "tests/kernels/drawn.h"

static void check_generator(trial_t* trial, int round) {
  // Philox4x32-10 of a key and a counter that are zero.
  static const uint32_t words[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  bool is_normal = round % 2;
  const int64_t count = 4 + 1001L * round;
  const int64_t draw = 0;
  brolly_tensor_t lists[] = {host_list(BROLLY_TYPE_I64, &count, 1),
                             host_list(BROLLY_TYPE_I64, &draw, 1)};
  brolly_node_t node = {.op = BROLLY_OP_RANDOM, .params.random = {0, {1, 3}, is_normal}};
  operand_t y = run_node(trial, node, (const brolly_tensor_t*[]){&lists[0], &lists[1]}, 2,
                         round < 2 ? BROLLY_TYPE_F32 : draw_float_type(trial));
  if (!y.memory) return;
  trial_expect_written(trial, y.memory);
  for (int index = 0; index < 4; ++index) {
    double radius = sqrt(-2 * log(words[index & 2] * 0x1p-32));
    double angle = 6.283185307179586 * words[index | 1] * 0x1p-32;
    double normal = radius * (index % 2 ? cos(angle) : sin(angle));
    trial_compare(trial, y.memory, index,
                  1 + (is_normal ? 3 * normal : 2 * (words[index] * 0x1p-32)));
  }
}

static void check_classes(trial_t* trial, int round) {
  brolly_shape_t shape = {2, {3, 1 + 37L * round}};
  operand_t fractions = draw_operand(trial, BROLLY_TYPE_F32, (brolly_shape_t){2, {3, 100}}, 0, 1);
  operand_t weights = draw_operand(trial, BROLLY_TYPE_F32, shape, 0, 1);
  operand_t sums = draw_operand(trial, BROLLY_TYPE_F32, shape, 0, 1);
  FOR_ELEMENTS (weights) {
    double weight = at[1] % 3 == 1 ? 0 : (double)(1 + trial_random_below(trial, 9));
    tensor_set(weights.memory, index, weight);
    tensor_set(sums.memory, index, weight + (at[1] ? tensor_get(sums.memory, index - 1) : 0));
  }
  const brolly_tensor_t* inputs[] = {&fractions.tensor, &weights.tensor, &sums.tensor};
  operand_t y = run_node(trial, (brolly_node_t){.op = BROLLY_OP_CHOOSE_CLASS}, inputs, 3,
                         round % 2 ? BROLLY_TYPE_I64 : BROLLY_TYPE_I32);
  FOR_ELEMENTS (y) {
    double total = element_at(&sums, (int64_t[]){at[0], shape.dims[1] - 1});
    double target = (float)(tensor_get(fractions.memory, index) * total);
    int64_t chosen = 0;
    while (element_at(&sums, (int64_t[]){at[0], chosen}) <= target) ++chosen;
    trial_compare_exactly(trial, y.memory, index, (double)chosen);
  }
}

const drawn_case_t random_cases[] = {
    {"random/generator", check_generator, 6},
    {"random/classes", check_classes, 4},
    {0},
};
