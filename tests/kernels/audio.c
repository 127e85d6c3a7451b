// The FFT against sums in double precision, and the mel matrix against its definition.
#include <math.h>

#include "tests/kernels/drawn.h"

#define TURN 6.283185307179586
#define SAMPLED_BINS 24

static void check_dft(trial_t* trial, int round) {
  // One stage and many, several passes, and Bluestein's algorithm in one pass and in two.
  static const int64_t lengths[] = {1, 2, 20, 127, 400, 1458, 2048, 4096, 6930, 131, 1031};
  int64_t length = lengths[round % BROLLY_COUNT_OF(lengths)];
  int64_t parts = 1 + round / BROLLY_COUNT_OF(lengths);
  int64_t axis = 1;
  brolly_shape_t shape = {4, {length < 500 ? 7 : 1, length, 1 + round % 3, parts}};
  double bound = 2 / sqrt((double)length);
  operand_t x = draw_operand(trial, draw_float_type(trial), shape, -bound, bound);
  brolly_tensor_t axes = host_list(BROLLY_TYPE_I64, &axis, 1);
  const brolly_tensor_t* inputs[] = {[BROLLY_DFT_X] = &x.tensor, [BROLLY_DFT_AXIS] = &axes};
  operand_t y = run_node(trial, (brolly_node_t){.op = BROLLY_OP_DFT}, inputs,
                         BROLLY_COUNT_OF(inputs), x.tensor.type);
  if (!y.memory) return;
  trial_expect_written(trial, y.memory);
  int64_t count = y.tensor.count / 2;
  for (int64_t sample = 0; sample < brolly_min(SAMPLED_BINS, count); ++sample) {
    int64_t index = 2 * trial_sample(trial, sample, brolly_min(SAMPLED_BINS, count), count);
    int64_t at[BROLLY_MAX_RANK];
    find_coordinates(&y.tensor.shape, index, at);
    double sums[2] = {0};
    for (int64_t point = 0; point < length; ++point) {
      double angle = -TURN * (double)(point * at[1] % length) / (double)length;
      double real = element_at(&x, (int64_t[]){at[0], point, at[2], 0});
      double imaginary = parts == 2 ? element_at(&x, (int64_t[]){at[0], point, at[2], 1}) : 0;
      sums[0] += real * cos(angle) - imaginary * sin(angle);
      sums[1] += real * sin(angle) + imaginary * cos(angle);
    }
    for (int part = 0; part < 2; ++part) trial_compare(trial, y.memory, index + part, sums[part]);
  }
}

static void check_mel(trial_t* trial, int round) {
  const int64_t counts[] = {8 + 36L * round, 64L << round, 16000};
  const float edges[] = {20.0f * (float)round, 7600};
  brolly_tensor_t lists[5];
  const brolly_tensor_t* inputs[5];
  for (int slot = 0; slot < 5; ++slot) {
    lists[slot] = slot < 3 ? host_list(BROLLY_TYPE_I64, &counts[slot], 1)
                           : host_list(BROLLY_TYPE_F32, &edges[slot - 3], 1);
    inputs[slot] = &lists[slot];
  }
  operand_t y = run_node(trial, (brolly_node_t){.op = BROLLY_OP_MEL}, inputs, 5, BROLLY_TYPE_F32);
  double low = log10(1 + edges[0] / 700.0);
  double step = (log10(1 + edges[1] / 700.0) - low) / (double)(counts[0] + 2);
  FOR_ELEMENTS (y) {
    double bins[3];
    for (int edge = 0; edge < 3; ++edge) {
      double hertz = 700 * (pow(10, low + step * (double)(at[1] + edge)) - 1);
      bins[edge] = floor((double)(counts[1] + 1) * hertz / (double)counts[2]);
    }
    double bin = (double)at[0];
    double height = bin == bins[1];
    if (bin > bins[0] && bin < bins[1]) height = (bin - bins[0]) / (bins[1] - bins[0]);
    if (bin > bins[1] && bin < bins[2]) height = (bins[2] - bin) / (bins[2] - bins[1]);
    trial_compare(trial, y.memory, index, height);
  }
}

const drawn_case_t audio_cases[] = {
    {"audio/dft", check_dft, 22},
    {"audio/mel", check_mel, 3},
    {0},
};
