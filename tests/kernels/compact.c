// The kernels behind NonZero, Unique and NonMaxSuppression.
#include <math.h>

#include "kernels/compact/args.h"
#include "tests/kernels/drawn.h"

static void check_nonzero(trial_t* trial, int round) {
  brolly_shape_t shape = draw_shape(trial, 1 + round % 3);
  operand_t mask = draw_operand(trial, BROLLY_TYPE_BOOL, shape, 0, round % 2 ? 1.1 : 256);
  brolly_shape_t list = {1, {brolly_ceil_div(mask.tensor.count, BROLLY_WORD_BITS)}};
  operand_t counts = draw_operand(trial, BROLLY_TYPE_I64, list, 0, 0);
  operand_t words = draw_operand(trial, BROLLY_TYPE_I32, list, 0, 0);
  brolly_call_t tally = {.outputs = {&counts.tensor, &words.tensor}, .inputs = {&mask.tensor}};
  if (!trial_run(trial, brolly_primitive(BROLLY_OP_TALLY)->emit(trial->emitter, &tally))) return;
  tensor_download(trial, counts.memory);
  operand_t ends = draw_operand(trial, BROLLY_TYPE_I64, list, 0, 0);
  int64_t total = 0;
  for (int64_t word = 0; word < list.dims[0]; ++word) {
    total += (int64_t)tensor_get(counts.memory, word);
    tensor_set(ends.memory, word, (double)total);
  }
  brolly_tensor_t length = host_list(BROLLY_TYPE_I64, &total, 1);
  const brolly_tensor_t* inputs[] = {&words.tensor, &ends.tensor, &length, &mask.tensor};
  operand_t y =
      run_node(trial, (brolly_node_t){.op = BROLLY_OP_POSITIONS}, inputs, 4, BROLLY_TYPE_I64);
  int64_t found = 0;
  FOR_ELEMENTS (mask) {
    if (tensor_get(mask.memory, index) == 0) continue;
    for (int axis = 0; axis < shape.rank && found < total && y.memory; ++axis) {
      trial_compare_exactly(trial, y.memory, axis * total + found, (double)at[axis]);
    }
    ++found;
  }
  if (found != total) trial_fail(trial, "the tally is wrong");
}

// Of the slices along the middle axis.
static double compare_slices(const operand_t* x, int64_t left, int64_t right) {
  const int64_t* dims = x->tensor.shape.dims;
  for (int64_t at = 0; at < dims[0] * dims[2]; ++at) {
    double difference = element_at(x, (int64_t[]){at / dims[2], left, at % dims[2]}) -
                        element_at(x, (int64_t[]){at / dims[2], right, at % dims[2]});
    if (difference != 0) return difference;
  }
  return 0;
}

// The elements are mostly zero, so that wide slices agree for long, or are equal.
static void check_slices(trial_t* trial, int round) {
  static const int64_t counts[] = {300, 13, 5};
  static const int64_t lengths[] = {2, 130, 1100};
  brolly_shape_t shape = {3, {2, counts[round % 3] + round / 3, lengths[round % 3]}};
  double reach = 1 + 0.6 / (double)shape.dims[2];
  operand_t x = draw_operand(trial, BROLLY_TYPE_I32, shape, -reach, reach);
  brolly_node_t node = {.op = BROLLY_OP_SORT_SLICES, .params.axis = 1};
  operand_t order =
      run_node(trial, node, (const brolly_tensor_t*[]){&x.tensor}, 1, BROLLY_TYPE_I64);
  FOR_ELEMENTS (order) {
    int64_t place = 0;
    for (int64_t other = 0; other < shape.dims[1]; ++other) {
      double sign = compare_slices(&x, other, index);
      place += sign < 0 || (sign == 0 && other < index);
    }
    trial_compare_exactly(trial, order.memory, place, (double)index);
  }
  if (trial->failure[0]) return;
  node.op = BROLLY_OP_MARK_CHANGES;
  operand_t marks = run_node(trial, node, (const brolly_tensor_t*[]){&x.tensor, &order.tensor}, 2,
                             BROLLY_TYPE_BOOL);
  FOR_ELEMENTS (marks) {
    bool differs = index == 0 || compare_slices(&x, (int64_t)tensor_get(order.memory, index - 1),
                                                (int64_t)tensor_get(order.memory, index)) != 0;
    trial_compare_exactly(trial, marks.memory, index, differs);
  }
}

// The boxes are 4 by 4 and have whole centres, so two overlap too much if they share more than 8.
static void check_nms(trial_t* trial, int round) {
  int64_t length = round ? BROLLY_NMS_ROUND + 200 : 70;
  int64_t most = round == 2 ? 150 : length;
  operand_t boxes = draw_operand(trial, BROLLY_TYPE_F32, (brolly_shape_t){3, {1, length, 4}}, 0, 0);
  brolly_shape_t lists = {3, {1, round ? 1 : 3, length}};
  operand_t scores = draw_operand(trial, BROLLY_TYPE_F32, lists, -0.1, 1);
  operand_t order = draw_operand(trial, BROLLY_TYPE_I64, lists, 0, (double)length);
  FOR_ELEMENTS (boxes) {
    tensor_set(boxes.memory, index,
               at[2] < 2 ? (double)trial_random_below(trial, round ? 50 : 12) : 4);
  }
  brolly_tensor_t limit = host_list(BROLLY_TYPE_I64, &most, 1);
  brolly_tensor_t iou = host_list(BROLLY_TYPE_F32, &(float){0.35f}, 1);
  brolly_tensor_t least = host_list(BROLLY_TYPE_F32, &(float){0}, 1);
  const brolly_tensor_t* inputs[] = {&boxes.tensor, &scores.tensor, &limit,
                                     &iou,          &least,         &order.tensor};
  brolly_node_t node = {.op = BROLLY_OP_NMS, .params.boxes_have_centres = true};
  operand_t y = run_node(trial, node, inputs, BROLLY_COUNT_OF(inputs), BROLLY_TYPE_BOOL);
  FOR_ELEMENTS (y) {
    int64_t box = (int64_t)tensor_get(order.memory, index);
    bool stays = element_at(&scores, (int64_t[]){0, at[1], box}) > 0;
    int64_t kept = 0;
    // The earlier flags have been checked by now.
    for (int64_t earlier = index - at[2]; earlier < index && stays; ++earlier) {
      if (tensor_get(y.memory, earlier) == 0) continue;
      int64_t rival = (int64_t)tensor_get(order.memory, earlier);
      double common = 1;
      for (int axis = 0; axis < 2; ++axis) {
        common *= fmax(4 - fabs(tensor_get(boxes.memory, 4 * box + axis) -
                                tensor_get(boxes.memory, 4 * rival + axis)),
                       0);
      }
      stays = common <= 8 && ++kept < most;
    }
    trial_compare_exactly(trial, y.memory, index, stays);
  }
}

const drawn_case_t compact_cases[] = {
    {"compact/nonzero", check_nonzero, 12},
    {"compact/slices", check_slices, 6},
    {"compact/nms", check_nms, 3},
    {0},
};
