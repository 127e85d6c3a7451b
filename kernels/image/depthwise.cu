// Depthwise convolution and the maximum under a stencil, in two dimensions, where every piece of
// channels is whole and aligned. A thread takes one piece of one pixel, and keeps the loads of
// several taps in flight.
#include "kernels/gemm/epilogue.h"
#include "kernels/image/conv_args.h"

constexpr int SIDE = 3;

template <typename T, bool IS_MAX>
DEVICE void depthwise_2d(const brolly_depthwise_2d_t& d) {
  const brolly_im2col_t& a = d.image;
  int channels = d.epilogue.columns;
  // The weights and the sums leave registers for only one row.
  constexpr int ROWS = IS_MAX ? SIDE : 1;
  begin_kernel();
  int pixel = block_x() * THREADS + thread_index();
  int channel = brolly_take_digit(&pixel, a.input_pieces) * PIECE;
  if (pixel >= a.pixels) return;
  brolly_corner_t corner = brolly_find_corner(&a, pixel);
  const Piece<T> neutral = IS_MAX ? (T)NEGATIVE_INFINITY : (T)0;
  Piece<T> largest = neutral;
  float8 sums[1] = {};
  NO_UNROLL for (int first_row = 0; first_row < a.rows.size; first_row += ROWS) {
    NO_UNROLL for (int first_column = 0; first_column < a.columns.size; first_column += SIDE) {
      Piece<T> values[ROWS * SIDE];
      UNROLL for (int i = 0; i < ROWS * SIDE; ++i) {
        int row = first_row + i / SIDE;
        int column = first_column + i % SIDE;
        brolly_tap_t tap = brolly_place_tap(&a, 0, row, column, channel);
        values[i] = neutral;
        if (column >= a.columns.size || !brolly_tap_is_inside(&a, corner, tap)) continue;
        values[i] = load_aligned((const T*)d.x + brolly_tap_offset(&a, corner, tap));
      }
      UNROLL for (int i = 0; i < ROWS * SIDE; ++i) {
        if constexpr (IS_MAX) {
          largest = __builtin_elementwise_max(largest, values[i]);
        } else {
          // A tap past the end has zeros for its values, and repeats a weight.
          int tap = first_row * a.columns.size + min(first_column + i, a.columns.size - 1);
          Piece<T> weights = load_aligned((const T*)d.filter + (tap * channels + channel));
          sums[0] += CONVERT(float8, values[i]) * CONVERT(float8, weights);
        }
      }
    }
  }
  int64_t at = (int64_t)pixel * channels + channel;
  if constexpr (IS_MAX) {
    store_piece((T*)d.epilogue.y + at, PIECE, largest);
  } else {
    Outputs<T, false, PIECE, 1, RowPattern<1, 1>> outputs(d.epilogue, {at, channel, 1, PIECE});
    outputs.load();
    outputs.store(sums);
  }
}

#define INSTANCE(name, type, is_max, blocks)                     \
  KERNEL(name, THREADS, blocks, const brolly_depthwise_2d_t d) { \
    depthwise_2d<ELEMENT(type), is_max>(d);                      \
  }
#include "kernels/image/depthwise.inc"
