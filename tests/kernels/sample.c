// The kernels that sample images, find a pool's indices and add up windows, against double
// precision.
#include <math.h>

#include "tests/kernels/drawn.h"

enum { ROWS = 19, COLUMNS = 23 };

static operand_t draw_image(trial_t* trial, brolly_shape_t shape) {
  return draw_operand(trial, draw_float_type(trial), shape, -1, 1);
}

// Bilinear, with zeros all around. `row_axis` is followed by the columns.
static double blend(const operand_t* x, const int64_t* plane, int row_axis, double row,
                    double column) {
  double sum = 0;
  for (int corner = 0; corner < 4; ++corner) {
    int64_t at[] = {plane[0], plane[1], plane[2], plane[3]};
    int64_t top = at[row_axis] = (int64_t)floor(row) + corner / 2;
    int64_t left = at[row_axis + 1] = (int64_t)floor(column) + corner % 2;
    if (top < 0 || top >= ROWS || left < 0 || left >= COLUMNS) continue;
    sum += (1 - fabs(row - (double)top)) * (1 - fabs(column - (double)left)) * element_at(x, at);
  }
  return sum;
}

static void check_grid_sample(trial_t* trial, int round) {
  operand_t x = draw_image(trial, (brolly_shape_t){4, {2, 1 + 4 * round, ROWS, COLUMNS}});
  operand_t grid =
      draw_operand(trial, draw_float_type(trial), (brolly_shape_t){4, {2, 9, 31, 2}}, -1.2, 1.2);
  brolly_node_t node = {.op = BROLLY_OP_GRID_SAMPLE,
                        .params.interpolation = {BROLLY_INTERPOLANT_LINEAR}};
  operand_t y =
      run_node(trial, node, (const brolly_tensor_t*[]){&x.tensor, &grid.tensor}, 2, x.tensor.type);
  FOR_ELEMENTS (y) {
    double across = element_at(&grid, (int64_t[]){at[0], at[2], at[3], 0});
    double down = element_at(&grid, (int64_t[]){at[0], at[2], at[3], 1});
    trial_compare(trial, y.memory, index,
                  blend(&x, at, 2, ((down + 1) * ROWS - 1) / 2, ((across + 1) * COLUMNS - 1) / 2));
  }
}

// The regions lie inside the image. Many samples go to a wave or a block.
static void check_roi_align(trial_t* trial, int round) {
  static const int counts[] = {2, 17, 46};
  int samples = counts[round % 3];
  operand_t x = draw_image(trial, (brolly_shape_t){4, {2, 3 + 2 * round, ROWS, COLUMNS}});
  operand_t regions = draw_operand(trial, x.tensor.type, (brolly_shape_t){2, {3, 4}}, 1, ROWS - 1);
  operand_t images = draw_operand(trial, BROLLY_TYPE_I64, (brolly_shape_t){1, {3}}, 0, 2);
  brolly_node_t node = {.op = BROLLY_OP_ROI_ALIGN, .params.bins = {{2, 3}, samples, 1.0f, true}};
  const brolly_tensor_t* inputs[] = {&x.tensor, &regions.tensor, &images.tensor};
  operand_t y = run_node(trial, node, inputs, 3, x.tensor.type);
  FOR_ELEMENTS (y) {
    int64_t plane[4] = {(int64_t)element_at(&images, at), at[1]};
    double sum = 0;
    for (int sample = 0; sample < samples * samples; ++sample) {
      double place[2];
      for (int side = 0; side < 2; ++side) {
        double start = element_at(&regions, (int64_t[]){at[0], 1 - side});
        double end = element_at(&regions, (int64_t[]){at[0], 3 - side});
        int within = side ? sample % samples : sample / samples;
        double bins = (double)at[2 + side] + (within + 0.5) / samples;
        place[side] = start - 0.5 + bins * (end - start) / node.params.bins.counts[side];
      }
      sum += blend(&x, plane, 2, place[0], place[1]);
    }
    trial_compare(trial, y.memory, index, sum / (samples * samples));
  }
}

// Of `size` taps along both axes, with a stride of 2 and one pixel of padding.
static brolly_stencil_params_t square_stencil(int32_t size) {
  brolly_stencil_axis_t axis = {.size = size, .stride = 2, .dilation = 1, .before = 1, .after = 1};
  return (brolly_stencil_params_t){{{.size = 1, .stride = 1, .dilation = 1}, axis, axis}, 2};
}

static void check_deform(trial_t* trial, int round) {
  int32_t channels = 2 + 7 * round;
  operand_t x = draw_image(trial, (brolly_shape_t){4, {1, ROWS, COLUMNS, channels}});
  operand_t offsets =
      draw_operand(trial, x.tensor.type, (brolly_shape_t){4, {1, 8, 10, 12}}, -3, 3);
  operand_t mask = draw_operand(trial, x.tensor.type, (brolly_shape_t){4, {1, 4, 10, 12}}, 0, 1);
  brolly_node_t node = {.op = BROLLY_OP_DEFORM,
                        .params.deform = {square_stencil(2), channels, 1, 1}};
  const brolly_tensor_t* inputs[] = {&x.tensor, &offsets.tensor, &mask.tensor};
  operand_t y = run_node(trial, node, inputs, 3, x.tensor.type);
  FOR_ELEMENTS (y) {
    int64_t tap = at[3] / channels;
    int64_t top = 2 * at[1] - 1 + tap / 2;
    int64_t left = 2 * at[2] - 1 + tap % 2;
    double value =
        blend(&x, (int64_t[]){0, 0, 0, at[3] % channels}, 1,
              (double)top + element_at(&offsets, (int64_t[]){0, 2 * tap, at[1], at[2]}),
              (double)left + element_at(&offsets, (int64_t[]){0, 2 * tap + 1, at[1], at[2]}));
    trial_compare(trial, y.memory, index,
                  value * element_at(&mask, (int64_t[]){0, tap, at[1], at[2]}));
  }
}

// In bf16 many elements tie.
static void check_pool_indices(trial_t* trial, int round) {
  static const int32_t sizes[] = {3, 17, 46};
  int32_t size = sizes[round % 3];
  int64_t channels = size > ROWS ? 2 : 3 + 2 * round;
  int64_t rows = brolly_max(ROWS, size);
  int64_t columns = brolly_max(COLUMNS, size);
  operand_t x = draw_image(trial, (brolly_shape_t){4, {2, channels, rows, columns}});
  brolly_node_t node = {.op = BROLLY_OP_POOL_INDICES, .params.pool = {square_stencil(size)}};
  operand_t y = run_node(trial, node, (const brolly_tensor_t*[]){&x.tensor}, 1, BROLLY_TYPE_I64);
  FOR_ELEMENTS (y) {
    int64_t best = -1;
    for (int tap = 0; tap < size * size; ++tap) {
      int64_t row = 2 * at[2] - 1 + tap / size;
      int64_t column = 2 * at[3] - 1 + tap % size;
      if (row < 0 || row >= rows || column < 0 || column >= columns) continue;
      int64_t place = ((at[0] * channels + at[1]) * rows + row) * columns + column;
      if (best < 0 || tensor_get(x.memory, place) > tensor_get(x.memory, best)) best = place;
    }
    trial_compare_exactly(trial, y.memory, index, (double)best);
  }
}

static void check_fold(trial_t* trial, int round) {
  enum { SIZE = 3, WINDOW_ROWS = 10, WINDOW_COLUMNS = 12 };
  operand_t x = draw_image(trial, (brolly_shape_t){3,
                                                   {2, (int64_t)(1 + 2 * round) * SIZE * SIZE,
                                                    (int64_t)WINDOW_ROWS * WINDOW_COLUMNS}});
  brolly_tensor_t image = host_list(BROLLY_TYPE_I64, (int64_t[]){ROWS, COLUMNS}, 2);
  brolly_tensor_t block = host_list(BROLLY_TYPE_I64, (int64_t[]){SIZE, SIZE}, 2);
  brolly_node_t node = {.op = BROLLY_OP_FOLD, .params.fold = square_stencil(1)};
  operand_t y = run_node(trial, node, (const brolly_tensor_t*[]){&x.tensor, &image, &block}, 3,
                         x.tensor.type);
  FOR_ELEMENTS (y) {
    double sum = 0;
    for (int tap = 0; tap < SIZE * SIZE; ++tap) {
      int64_t top = at[2] + 1 - tap / SIZE;
      int64_t left = at[3] + 1 - tap % SIZE;
      if (top % 2 || top / 2 >= WINDOW_ROWS || left % 2 || left / 2 >= WINDOW_COLUMNS) continue;
      sum += element_at(
          &x, (int64_t[]){at[0], at[1] * SIZE * SIZE + tap, top / 2 * WINDOW_COLUMNS + left / 2});
    }
    trial_compare(trial, y.memory, index, sum);
  }
}

const drawn_case_t sample_cases[] = {
    {"sample/grid", check_grid_sample, 4}, {"sample/regions", check_roi_align, 4},
    {"sample/deform", check_deform, 3},    {"sample/pool_indices", check_pool_indices, 5},
    {"sample/fold", check_fold, 3},        {0},
};
