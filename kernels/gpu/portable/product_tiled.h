// The product for many rows of x, which is bound by arithmetic. The norm is a step before it.
//
// A block dequantises each tile of weights once, into shared memory. The weights are the left side,
// so a lane ends up with eight adjacent outputs and stores them together.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_PRODUCT_TILED_H_
#define BROLLY_KERNELS_GPU_PORTABLE_PRODUCT_TILED_H_

#include "kernels/gpu/portable/product_steps.h"
#include "kernels/gpu/portable/tiles.h"
#include "kernels/gpu/portable/weights.h"

template <typename Matrix, int X_ROWS>
struct TiledProduct {
  using T = typename Matrix::Element;
  static constexpr int WEIGHT_ROWS = BROLLY_TILE_WEIGHT_ROWS;
  static constexpr int DEPTH = BROLLY_TILE_DEPTH;
  static constexpr int ROW_PIECES = DEPTH / PIECE;
  static constexpr int X_LOADS = X_ROWS * ROW_PIECES / THREADS;
  // A wave takes two spans of the weights (gate and up, if gated) and half of x's rows.
  static constexpr int WAVE_COLUMNS = WEIGHT_ROWS / (2 * SPAN);
  static constexpr int RIGHTS = X_ROWS / 2 / RIGHT_ROWS;
  static_assert(WAVES == 2 * WAVE_COLUMNS, "the waves must cover the tile");
  static_assert(WEIGHT_ROWS * ROW_PIECES == THREADS * RUN_PIECES, "a thread must load one run");

  struct Loads {
    Run<T, RUN_PIECES> run;
    Piece<T> x[X_LOADS];
  };

  const brolly_row_product_t& arguments;
  Weights weights;
  int first_weight_row;
  int64_t first_x_row;

  DEVICE Tile<T, DEPTH> weight_tile() {
    SHARED Piece<T> pieces[WEIGHT_ROWS * ROW_PIECES];
    return {(T*)pieces};
  }

  DEVICE Tile<T, DEPTH> x_tile() {
    SHARED Piece<T> pieces[X_ROWS * ROW_PIECES];
    return {(T*)pieces};
  }

  // Rows past the end repeat the last one. Their sums are not stored.
  DEVICE_METHOD void load(int column, Loads& loads) const {
    const brolly_product_t& p = arguments.product;
    unsigned thread = thread_index();
    unsigned row = thread / 2;
    if (p.format.gated) row = row / (2 * SPAN) * (2 * SPAN) + row % SPAN * 2 + row / SPAN % 2;
    load_run<PlainInstructions>(weights, min<int>(first_weight_row + row, weights.layout.rows - 1),
                                column + thread % 2 * RUN_PIECES * PIECE, loads.run);
    int at = column + thread % ROW_PIECES * PIECE;
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      int64_t x_row = min(first_x_row + (i * THREADS + thread) / ROW_PIECES, p.m - 1);
      loads.x[i] = load_piece((const T*)p.x + x_row * p.format.k + at, p.format.k - at);
    }
  }

  template <int BITS>
  DEVICE_METHOD void stage_weights(int column, const Run<T, RUN_PIECES>& run) const {
    unsigned thread = thread_index();
    int first_piece = thread % 2 * RUN_PIECES;
    UNROLL for (int i = 0; i < RUN_PIECES; ++i) {
      store_aligned(weight_tile().at(thread / 2, first_piece + i),
                    weight_piece({weights.packed, weights.layout, BITS}, run,
                                 column + first_piece * PIECE, i));
    }
  }

  DEVICE_METHOD void stage(int column, const Loads& loads) const {
    if (weights.bits == 4) {
      stage_weights<4>(column, loads.run);
    } else if (weights.bits == 8) {
      stage_weights<8>(column, loads.run);
    } else {
      stage_weights<0>(column, loads.run);
    }
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      unsigned piece = i * THREADS + thread_index();
      store_aligned(x_tile().at(piece / ROW_PIECES, piece % ROW_PIECES), loads.x[i]);
    }
  }

  DEVICE int wave_weight_row() {
    return wave_index() % WAVE_COLUMNS * 2 * SPAN;
  }

  DEVICE int lane_x_row(int right) {
    return (wave_index() / WAVE_COLUMNS * RIGHTS + right) * RIGHT_ROWS + lane_row();
  }

  DEVICE void multiply(float8 (&sums)[2][RIGHTS]) {
    multiply_spans<Matrix>(weight_tile(), wave_weight_row(), x_tile(), lane_x_row(0), sums);
  }

  DEVICE_METHOD void store(int64_t row, float8 first, float8 second) const {
    const brolly_product_t& p = arguments.product;
    int n = p.format.n;
    bool gated = p.format.gated;
    int column = (first_weight_row + wave_weight_row()) / (gated ? 2 : 1) + lane_piece() * PIECE;
    if (arguments.partials) {
      float* partial = arguments.partials + partial_offset(p, block_y(), row) + column;
      store_piece(partial, n - column, first);
      store_piece(partial + (gated ? n : SPAN), n - column - (gated ? 0 : SPAN), second);
      return;
    }
    NO_UNROLL for (int side = 0; side < (gated ? 1 : 2); ++side) {
      store_outputs<T>(p, row, column + side * SPAN, side ? second : first, second);
    }
  }

  DEVICE_METHOD void compute() const {
    int first_column = block_y() * arguments.split_columns;
    int end = min(first_column + arguments.split_columns, weights.layout.columns);
    float8 sums[2][RIGHTS] = {};
    Loads loads = {};
    load(first_column, loads);
    NO_UNROLL for (int column = first_column; column < end; column += DEPTH) {
      stage(column, loads);
      block_barrier();  // the tiles are whole
      if (column + DEPTH < end) load(column + DEPTH, loads);
      multiply(sums);
      block_barrier();  // the tiles may be overwritten
    }
    // The sums move down a place each turn, so that the epilogue's code exists once.
    NO_UNROLL for (int right = 0; right < RIGHTS; ++right) {
      int64_t row = first_x_row + lane_x_row(right);
      if (row < arguments.product.m) store(row, sums[0][0], sums[1][0]);
      UNROLL for (int i = 1; i < RIGHTS; ++i) {
        sums[0][i - 1] = sums[0][i];
        sums[1][i - 1] = sums[1][i];
      }
    }
  }
};

template <typename Matrix, int X_ROWS>
DEVICE void multiply_tiled(const brolly_row_product_t& arguments) {
  begin_kernel();
  const brolly_product_t& p = arguments.product;
  TiledProduct<Matrix, X_ROWS> product = {
      arguments,
      {(const uint8_t*)p.packed, arguments.layout, p.format.bits},
      block_x() / arguments.x_tiles * BROLLY_TILE_WEIGHT_ROWS,
      (int64_t)(block_x() % arguments.x_tiles) * X_ROWS};
  product.compute();
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_PRODUCT_TILED_H_
