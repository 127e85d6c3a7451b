// Convolution over a Matrix of tiles.h. The filter is the left side, so a lane ends up with eight
// neighbouring channels of a pixel. The next tiles wait in registers while these are multiplied.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_CONV_TILED_H_
#define BROLLY_KERNELS_GPU_PORTABLE_CONV_TILED_H_

#include "kernels/gpu/portable/conv.h"
#include "kernels/gpu/portable/tiles.h"

template <typename Matrix, int PIXELS, int CHANNELS, int DEPTH>
DEVICE void convolve_tiled(const brolly_conv_t& a) {
  using T = typename Matrix::Element;
  constexpr int ROW_PIECES = DEPTH / PIECE;
  constexpr int ROWS_AT_ONCE = THREADS / ROW_PIECES;
  constexpr int X_LOADS = PIXELS / ROWS_AT_ONCE;
  constexpr int FILTER_LOADS = CHANNELS / ROWS_AT_ONCE;
  // A wave takes half of the pixels.
  constexpr int WAVE_COLUMNS = WAVES / 2;
  constexpr int SPANS = CHANNELS / WAVE_COLUMNS / SPAN;
  constexpr int RIGHTS = PIXELS / 2 / RIGHT_ROWS;
  SHARED Piece<T> x_pieces[PIXELS * ROW_PIECES];
  SHARED Piece<T> filter_pieces[CHANNELS * ROW_PIECES];
  SHARED uint32_t spare;
  Tile<T, DEPTH> x_tile = {(T*)x_pieces};
  Tile<T, DEPTH> filter_tile = {(T*)filter_pieces};

  begin_kernel();
  ConvJob<T> job = find_conv_job<T, PIXELS, CHANNELS>(a);
  int own_row = (int)((unsigned)thread_index() / ROW_PIECES);
  int own_piece = (int)((unsigned)thread_index() % ROW_PIECES);
  brolly_corner_t corners[X_LOADS];
  UNROLL for (int i = 0; i < X_LOADS; ++i) {
    corners[i] = brolly_find_corner(&a, job.first_pixel + own_row + i * ROWS_AT_ONCE);
  }
  Piece<T> x_loads[X_LOADS];
  Piece<T> filter_loads[FILTER_LOADS];
  auto load = [&](int column) INLINED {
    UNROLL for (int i = 0; i < FILTER_LOADS; ++i) {
      filter_loads[i] =
          load_aligned(filter_row(a, job, own_row + i * ROWS_AT_ONCE) + column + own_piece * PIECE);
    }
    brolly_tap_t tap = brolly_find_tap(&a, column / PIECE + own_piece);
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      x_loads[i] = 0;
      if (!brolly_tap_is_inside(&a, corners[i], tap)) continue;
      x_loads[i] = load_aligned(job.x + brolly_tap_offset(&a, corners[i], tap));
    }
  };

  int wave_channel = wave_index() % WAVE_COLUMNS * SPANS * SPAN;
  int lane_pixel = wave_index() / WAVE_COLUMNS * RIGHTS * RIGHT_ROWS + lane_row();
  float8 sums[SPANS][RIGHTS] = {};
  load(job.first_column);
  NO_UNROLL for (int column = job.first_column; column < job.end_column; column += DEPTH) {
    UNROLL for (int i = 0; i < FILTER_LOADS; ++i) {
      store_aligned(filter_tile.at(own_row + i * ROWS_AT_ONCE, own_piece), filter_loads[i]);
    }
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      store_aligned(x_tile.at(own_row + i * ROWS_AT_ONCE, own_piece), x_loads[i]);
    }
    block_barrier();  // the tiles are whole
    if (column + DEPTH < job.end_column) load(column + DEPTH);
    for_each_depth<Matrix, DEPTH>([&](int within) INLINED {
      typename Matrix::Right rights[RIGHTS];
      UNROLL for (int i = 0; i < RIGHTS; ++i) {
        rights[i] = Matrix::right([&](int piece) INLINED {
          return x_tile.load(lane_pixel + i * RIGHT_ROWS, within / PIECE + piece);
        });
      }
      UNROLL for (int span = 0; span < SPANS; ++span) {
        Matrix::multiply(filter_tile, wave_channel + span * SPAN, within, rights, sums[span]);
      }
    });
    block_barrier();  // the tiles may be overwritten
  }
  if (a.splits > 1 && !join_splits<THREADS>(a, sums, &spare)) return;
  UNROLL for (int span = 0; span < SPANS; ++span) {
    store_conv_pieces<RIGHT_ROWS>(a, job, lane_pixel,
                                  wave_channel + span * SPAN + lane_piece() * PIECE, sums[span]);
  }
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_CONV_TILED_H_
