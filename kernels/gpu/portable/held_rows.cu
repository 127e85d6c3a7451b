// Layer norm and softmax of dense rows that one wave can hold in registers, and so reads once.
#include "kernels/args/general.h"
#include "kernels/gpu/portable/pieces.h"

constexpr int HELD_THREADS = BROLLY_HELD_ROW_THREADS;

DEVICE int64_t wave_item(void) {
  return (int64_t)block_x() * (HELD_THREADS / WAVE_SIZE) + wave_index();
}

template <typename T>
struct HeldRow {
  static constexpr int PIECES = BROLLY_HELD_ROW_WIDTH / (WAVE_SIZE * PIECE);
  Piece<T> pieces[PIECES];

  DEVICE int column(int index) {
    return (index * WAVE_SIZE + lane_index()) * PIECE;
  }

  // Columns from `width` on, and all of an absent row, hold `fill`.
  DEVICE_METHOD HeldRow(const T* row, int width, T fill) {
    UNROLL for (int i = 0; i < PIECES; ++i) {
      pieces[i] = fill;
      if (row && column(i) < width) pieces[i] = load_aligned(row + column(i));
    }
  }
};

// Rows are whole, aligned pieces. The weight and the bias are constants, and arrive while the
// previous kernel ends.
template <typename T>
DEVICE void normalise(const brolly_rows_t& a) {
  using Row = HeldRow<T>;
  allow_next_kernel();
  int width = (int)a.width;
  Row weight((const T*)a.weight, width, 1);
  Row bias((const T*)a.bias, width, 0);
  wait_for_previous_kernel();
  int64_t item = wave_item();
  if (item >= a.work.items) return;
  Row x((const T*)a.x + item * width, width, 0);

  float8 values[Row::PIECES];
  float8 sums = 0;
  UNROLL for (int i = 0; i < Row::PIECES; ++i) sums += values[i] = CONVERT(float8, x.pieces[i]);
  float mean = a.is_centred ? wave_sum(add_up(sums)) / (float)width : 0;
  sums = 0;
  UNROLL for (int i = 0; i < Row::PIECES; ++i) {
    values[i] -= mean;
    if (Row::column(i) < width) sums += values[i] * values[i];
  }
  float factor = 1.0f / __builtin_sqrtf(wave_sum(add_up(sums)) / (float)width + a.epsilon);
  UNROLL for (int i = 0; i < Row::PIECES; ++i) {
    if (Row::column(i) >= width) continue;
    float8 y =
        values[i] * factor * CONVERT(float8, weight.pieces[i]) + CONVERT(float8, bias.pieces[i]);
    store_aligned((T*)a.y + item * width + Row::column(i), CONVERT(Piece<T>, y));
  }
  if (lane_index() != 0) return;
  a.means[item] = mean;
  a.factors[item] = factor;
}

KERNEL(layer_norm_held_f16, HELD_THREADS, 4, const brolly_rows_t a) {
  normalise<half>(a);
}

KERNEL(layer_norm_held_f32, HELD_THREADS, 2, const brolly_rows_t a) {
  normalise<float>(a);
}

// Lanes take single elements in turn, since rows of scores have any length and alignment.
template <typename T>
DEVICE void soften(const brolly_rows_t& a) {
  constexpr int COUNT = BROLLY_HELD_ROW_WIDTH / WAVE_SIZE;
  begin_kernel();
  int64_t item = wave_item();
  if (item >= a.work.items) return;
  int64_t start = item * a.width + lane_index();
  int left = (int)a.width - lane_index();
  float values[COUNT];
  float largest = NEGATIVE_INFINITY;
  UNROLL for (int i = 0; i < COUNT; ++i) {
    values[i] = i * WAVE_SIZE < left ? (float)((const T*)a.x)[start + i * WAVE_SIZE] : largest;
  }
  UNROLL for (int i = 0; i < COUNT; ++i) largest = __builtin_fmaxf(largest, values[i]);
  largest = wave_max(largest);
  float sum = 0;
  UNROLL for (int i = 0; i < COUNT; ++i) {
    if (i * WAVE_SIZE < left) sum += values[i] = fast_exp(values[i] - largest);
  }
  float factor = 1.0f / wave_sum(sum);
  UNROLL for (int i = 0; i < COUNT; ++i) {
    if (i * WAVE_SIZE < left) ((T*)a.y)[start + i * WAVE_SIZE] = (T)(values[i] * factor);
  }
}

KERNEL(softmax_held_f16, HELD_THREADS, 4, const brolly_rows_t a) {
  soften<half>(a);
}

KERNEL(softmax_held_f32, HELD_THREADS, 4, const brolly_rows_t a) {
  soften<float>(a);
}
