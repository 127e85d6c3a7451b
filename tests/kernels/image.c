// Pools and resizing in both layouts, against double precision.
#include <math.h>

#include "tests/kernels/drawn.h"

typedef struct pool_case_t {
  int64_t channels;
  int64_t sides[2];
  int32_t sizes[2];
  int32_t stride;
} pool_case_t;

static void check_pool(trial_t* trial, int round) {
  static const pool_case_t cases[] = {
      {16, {23, 30}, {3, 3}, 2},   {37, {12, 11}, {2, 3}, 1},        {8, {14, 15}, {9, 9}, 1},
      {3, {4, 600}, {1, 100}, 50}, {1, {1, 20000}, {1, 9000}, 9000},
  };
  const pool_case_t* test = &cases[round % BROLLY_COUNT_OF(cases)];
  bool is_first = round % 2;
  int rows = 1 + is_first;
  brolly_pool_params_t params = {{.rank = 2}, (brolly_pooling_t)(round / 10), is_first};
  params.stencil.axes[0] = (brolly_stencil_axis_t){.size = 1, .stride = 1, .dilation = 1};
  brolly_shape_t shape = {4, {1 + round % 3, test->channels, 0, test->channels}};
  for (int side = 0; side < 2; ++side) {
    shape.dims[rows + side] = test->sides[side];
    int32_t pad = test->sizes[side] > 1;
    params.stencil.axes[1 + side] = (brolly_stencil_axis_t){.size = test->sizes[side],
                                                            .stride = test->stride,
                                                            .dilation = 1,
                                                            .before = pad,
                                                            .after = pad};
  }
  operand_t x = draw_operand(trial, draw_float_type(trial), shape, -1, 1);
  operand_t y = run_node(trial, (brolly_node_t){.op = BROLLY_OP_POOL, .params.pool = params},
                         (const brolly_tensor_t*[]){&x.tensor}, 1, x.tensor.type);
  FOR_ELEMENTS (y) {
    int64_t top = at[rows] * test->stride - params.stencil.axes[1].before;
    int64_t left = at[rows + 1] * test->stride - params.stencil.axes[2].before;
    int taps = test->sizes[0] * test->sizes[1];
    double largest = -INFINITY;
    double sum = 0;
    int inside = 0;
    for (int tap = 0; tap < taps; ++tap) {
      at[rows] = top + tap / test->sizes[1];
      at[rows + 1] = left + tap % test->sizes[1];
      if (at[rows] < 0 || at[rows] >= test->sides[0]) continue;
      if (at[rows + 1] < 0 || at[rows + 1] >= test->sides[1]) continue;
      largest = fmax(largest, element_at(&x, at));
      sum += element_at(&x, at);
      ++inside;
    }
    const double results[] = {largest, sum, sum / inside, sum / taps};
    trial_compare(trial, y.memory, index, results[params.pooling]);
  }
}

// Of a tap that lies `distance` past an output.
static double weigh(brolly_sampling_t sampling, double sharpness, double distance) {
  double d = fabs(distance) * sharpness;
  if (sampling == BROLLY_SAMPLE_HALF_UP) return distance > 1e-9 - 0.5 && distance < 1e-9 + 0.5;
  if (sampling == BROLLY_SAMPLE_LINEAR) return fmax(1 - d, 0);
  return d < 1 ? 1.5 * d * d * d - 2.5 * d * d + 1
               : (d < 2) * (-0.5 * d * d * d + 2.5 * d * d - 4 * d + 2);
}

// Long enough for its taps to be summed in parts.
enum { LONGEST_RESIZED = 300 };

static void check_resizing(trial_t* trial, int round) {
  static const brolly_sampling_t samplings[] = {BROLLY_SAMPLE_HALF_UP, BROLLY_SAMPLE_LINEAR,
                                                BROLLY_SAMPLE_CUBIC};
  brolly_resize_params_t params = {.sampling = samplings[round % 3],
                                   .cubic_coefficient = -0.5f,
                                   .antialiases = round % 3 && round % 5 < 2};
  int rows = 1 + round % 2;
  brolly_shape_t shape = {4, {2, 3 + round, 0, 3 + round}};
  brolly_shape_t result = shape;
  for (int axis = rows; axis < rows + 2; ++axis) {
    shape.dims[axis] = 1 + trial_random_below(trial, 12);
    result.dims[axis] = (round % 4 ? 1 : 8) + trial_random_below(trial, 12);
  }
  if (params.antialiases && round < 6) shape.dims[rows] = LONGEST_RESIZED, result.dims[rows] = 2;
  operand_t x = draw_operand(trial, draw_float_type(trial), shape, -1, 1);
  brolly_tensor_t sizes = host_list(BROLLY_TYPE_I64, result.dims, 4);
  const brolly_tensor_t* inputs[] = {[BROLLY_RESIZE_X] = &x.tensor, [BROLLY_RESIZE_SIZES] = &sizes};
  brolly_node_t node = {.op = BROLLY_OP_RESIZE, .params.resize = params};
  operand_t y = run_node(trial, node, inputs, BROLLY_COUNT_OF(inputs), x.tensor.type);
  FOR_ELEMENTS (y) {
    // The weight of each input, along the two axes. A tap past an edge takes the edge.
    double weights[2][LONGEST_RESIZED] = {0};
    for (int side = 0; side < 2; ++side) {
      int64_t length = shape.dims[rows + side];
      double scale = (double)result.dims[rows + side] / (double)length;
      double place = ((double)at[rows + side] + 0.5) / scale - 0.5;
      for (int64_t tap = -2 * length - 2; tap < 3 * length + 2; ++tap) {
        weights[side][brolly_min(brolly_max(tap, 0), length - 1)] +=
            weigh(params.sampling, params.antialiases ? fmin(scale, 1) : 1, (double)tap - place);
      }
    }
    double sum = 0;
    double total = 0;
    for (at[rows] = 0; at[rows] < shape.dims[rows]; ++at[rows]) {
      for (at[rows + 1] = 0; at[rows + 1] < shape.dims[rows + 1]; ++at[rows + 1]) {
        double weight = weights[0][at[rows]] * weights[1][at[rows + 1]];
        sum += weight ? weight * element_at(&x, at) : 0;
        total += weight;
      }
    }
    trial_compare(trial, y.memory, index, sum / total);
  }
}

const drawn_case_t image_cases[] = {
    {"image/pool", check_pool, 40},
    {"image/resize", check_resizing, 24},
    {0},
};
