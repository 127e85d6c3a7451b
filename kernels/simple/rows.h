// Softmax and layer norm of one row, which `threads` threads share as they do in norm.h.
#ifndef BROLLY_KERNELS_SIMPLE_ROWS_H_
#define BROLLY_KERNELS_SIMPLE_ROWS_H_

#include "kernels/args/general.h"
#include "kernels/simple/functions.h"

// Runs `statement` on each of the thread's sets of lanes, as `values`, `count` and `at`. Lanes are
// neighbours in memory, so a strided row fills one at a time.
#define FOR_ROW(a, item, thread, threads, statement)                                           \
  for (int64_t lanes_ = (a)->stride == 1 ? LANES : 1, column = (thread) * lanes_,              \
               start_ = (item) + quotient(item, (a)->stride) * ((a)->width - 1) * (a)->stride; \
       column < (a)->width; column += (threads) * lanes_) {                                    \
    int count = (a)->stride == 1 ? lanes_within((a)->width - column) : 1;                      \
    int64_t at = start_ + column * (a)->stride;                                                \
    float values[LANES];                                                                       \
    load_floats(values, count, (a)->x, (a)->type, at);                                         \
    statement;                                                                                 \
  }

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE float largest_lane(const float* values, int count, float largest) {
  FOR_LANES(i, count) largest = i < count && values[i] > largest ? values[i] : largest;
  return largest;
}

DEVICE float sum_of_lanes(const float* values, int count) {
  float sum = 0.0f;
  FOR_LANES(i, count) sum += i < count ? values[i] : 0.0f;
  return sum;
}

DEVICE void softmax_row(const brolly_rows_t* a, int64_t item, int thread, int threads) {
  float largest = -__builtin_inff();
  FOR_ROW(a, item, thread, threads, largest = largest_lane(values, count, largest));
  largest = max_over_threads(largest, threads);
  // An fp32 sum would stop growing on a very long row.
  double partial = 0;
  FOR_ROW(a, item, thread, threads, {
    FOR_LANES(i, count) values[i] = fast_exp(values[i] - largest);
    partial += sum_of_lanes(values, count);
  });
  float sum = sum_over_threads((float)partial, threads);
  float scale = a->is_log ? logarithm(sum) : 1.0f / sum;
  FOR_ROW(a, item, thread, threads, {
    FOR_LANES(i, count) {
      values[i] = a->is_log ? values[i] - largest - scale : fast_exp(values[i] - largest) * scale;
    }
    store_floats(values, count, a->y, a->type, at);
  });
}

DEVICE void layer_norm_row(const brolly_rows_t* a, int64_t item, int thread, int threads) {
  float sum = 0.0f;
  if (a->is_centred) FOR_ROW(a, item, thread, threads, sum += sum_of_lanes(values, count));
  float mean = sum_over_threads(sum, threads) / (float)a->width;
  float squares = 0.0f;
  FOR_ROW(a, item, thread, threads, {
    FOR_LANES(i, count) values[i] -= mean;
    squares += sum_of_squares(values, count);
  });
  float factor =
      1.0f / __builtin_sqrtf(sum_over_threads(squares, threads) / (float)a->width + a->epsilon);
  FOR_ROW(a, item, thread, threads, {
    float operands[LANES];
    FOR_LANES(i, count) values[i] = (values[i] - mean) * factor;
    if (a->weight) {
      load_floats(operands, count, a->weight, a->type, column);
      FOR_LANES(i, count) values[i] *= operands[i];
    }
    if (a->bias) {
      load_floats(operands, count, a->bias, a->type, column);
      FOR_LANES(i, count) values[i] += operands[i];
    }
    store_floats(values, count, a->y, a->type, at);
  });
  if (thread != 0) return;
  a->means[item] = mean;
  a->factors[item] = factor;
}

// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_SIMPLE_ROWS_H_
