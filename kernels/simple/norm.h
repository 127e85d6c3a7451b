// The passes of an RMS norm over one row. A thread takes the lanes at columns first, first + step,
// and so on, and reads back only what it wrote itself.
#ifndef BROLLY_KERNELS_SIMPLE_NORM_H_
#define BROLLY_KERNELS_SIMPLE_NORM_H_

#include "kernels/simple/element.h"

typedef struct row_share_t {
  int64_t start;  // of the row, in elements
  int64_t width;
  int first;
  int step;
} row_share_t;

DEVICE float norm_factor(float squares, int64_t width, float epsilon) {
  return 1.0f / __builtin_sqrtf(squares / (float)width + epsilon);
}

DEVICE float norm_squares(brolly_operand_t x, row_share_t row) {
  float squares = 0.0f;
  for (int64_t column = row.first; column < row.width; column += row.step) {
    int count = lanes_within(row.width - column);
    float values[LANES];
    load_floats(values, count, x.data, x.type, row.start + column);
    squares += sum_of_squares(values, count);
  }
  return squares;
}

// Loads x, times factor * weight if there is a weight.
DEVICE void norm_load(float* values, int count, brolly_operand_t x, int64_t start, int64_t column,
                      brolly_operand_t weight, float factor) {
  load_floats(values, count, x.data, x.type, start + column);
  if (!weight.data) return;
  float weights[LANES];
  load_floats(weights, count, weight.data, weight.type, column);
  FOR_LANES(i, count) values[i] *= factor * weights[i];
}

// Writes the sum and returns its squares.
DEVICE float norm_add_skip(const brolly_norm_t* a, row_share_t row, float inner_factor) {
  float squares = 0.0f;
  for (int64_t column = row.first; column < row.width; column += row.step) {
    int count = lanes_within(row.width - column);
    float values[LANES];
    float skips[LANES];
    load_floats(skips, count, a->skip.data, a->skip.type, row.start + column);
    norm_load(values, count, a->x, row.start, column, a->inner_weight, inner_factor);
    // NOLINTNEXTLINE(clang-analyzer-core.*): it loses track of how many lanes were loaded.
    FOR_LANES(i, count) values[i] += skips[i];
    store_floats(values, count, a->sum.data, a->sum.type, row.start + column);
    squares += sum_of_squares(values, count);
  }
  return squares;
}

DEVICE void norm_scale(const brolly_norm_t* a, row_share_t row, float factor) {
  brolly_operand_t source = a->skip.data ? a->sum : a->x;
  for (int64_t column = row.first; column < row.width; column += row.step) {
    int count = lanes_within(row.width - column);
    float values[LANES];
    norm_load(values, count, source, row.start, column, a->weight, factor);
    store_floats(values, count, a->y.data, a->y.type, row.start + column);
  }
}

// `threads`, a constant, is how many share the row, and `thread` is one of them.
DEVICE void norm_row(const brolly_norm_t* a, int64_t item, int thread, int threads) {
  row_share_t row = {item * a->width, a->width, thread * LANES, threads * LANES};
  float inner_factor = 1.0f;
  if (a->inner_weight.data) {
    float squares = sum_over_threads(norm_squares(a->x, row), threads);
    inner_factor = norm_factor(squares, a->width, a->inner_epsilon);
  }
  float squares = a->skip.data ? norm_add_skip(a, row, inner_factor) : norm_squares(a->x, row);
  norm_scale(a, row, norm_factor(sum_over_threads(squares, threads), a->width, a->epsilon));
}

#endif  // BROLLY_KERNELS_SIMPLE_NORM_H_
