// The tiled product of two activations. Either may lie transposed; both end up in shared memory
// with their lines along the summed axis.
//
// A Waves type holds the block's sums:
//   multiply(a_tile, b_tile)  adds the product of two tiles
//   drain(store)              calls store(row, column, sums) for each piece of eight columns
#ifndef BROLLY_KERNELS_GPU_PORTABLE_MATMUL_H_
#define BROLLY_KERNELS_GPU_PORTABLE_MATMUL_H_

#include "kernels/args/matmul.h"
#include "kernels/gpu/portable/tiles.h"

constexpr int MATMUL_COLUMNS = BROLLY_MATMUL_GPU_COLUMNS;
constexpr int MATMUL_DEPTH = BROLLY_TILE_DEPTH;

// A thread's share of LINES lines of a factor, on their way from memory to a tile.
template <typename T, int LINES>
struct FactorLoads {
  static constexpr int LINE_PIECES = MATMUL_DEPTH / PIECE;
  static constexpr int LOADS = LINES * LINE_PIECES / THREADS;
  Piece<T> pieces[LOADS];

  // If the factor lies transposed, a thread takes one piece of lines at LOADS adjacent depths.
  DEVICE int own_depth() {
    return (int)((unsigned)thread_index() * LOADS % MATMUL_DEPTH);
  }

  DEVICE int own_line() {
    return (int)((unsigned)thread_index() * LOADS / MATMUL_DEPTH * PIECE);
  }

  // Whatever lies past `lines` or `depths` becomes zero.
  DEVICE_METHOD void load(const brolly_factor_t& x, const T* start, int lines, int depths) {
    bool is_along = x.depth_stride == 1;
    int line = is_along ? (unsigned)thread_index() / LINE_PIECES : own_line();
    int depth = is_along ? (unsigned)thread_index() % LINE_PIECES * PIECE : own_depth();
    start += line * x.line_stride + depth * x.depth_stride;
    int count = is_along ? depths - depth : lines - line;
    int loads = is_along ? divide_up(lines - line, THREADS / LINE_PIECES) : depths - depth;
    int64_t step = is_along ? THREADS / LINE_PIECES * x.line_stride : x.depth_stride;
    UNROLL for (int i = 0; i < LOADS; ++i, start += step) {
      pieces[i] = load_piece(start, i < loads ? count : 0);
    }
  }

  DEVICE_METHOD void stage(const brolly_factor_t& x, Tile<T, MATMUL_DEPTH> tile) const {
    if (x.depth_stride == 1) {
      UNROLL for (int i = 0; i < LOADS; ++i) {
        unsigned piece = i * THREADS + thread_index();
        store_aligned(tile.at(piece / LINE_PIECES, piece % LINE_PIECES), pieces[i]);
      }
    } else {
      stage_transposed(tile, own_line(), own_depth(), pieces);
    }
  }
};

// For a Matrix of tiles.h. A wave takes two spans of the columns and half of the rows.
template <typename Matrix, int ROW_COUNT>
struct MatrixWaves {
  using T = typename Matrix::Element;
  static constexpr int ROWS = ROW_COUNT;
  static constexpr int ACROSS = MATMUL_COLUMNS / (2 * SPAN);
  static constexpr int RIGHTS = ROWS / 2 / RIGHT_ROWS;
  float8 sums[2][RIGHTS];

  DEVICE int wave_column() {
    return wave_index() % ACROSS * 2 * SPAN;
  }

  DEVICE int own_row(int right) {
    return (wave_index() / ACROSS * RIGHTS + right) * RIGHT_ROWS + lane_row();
  }

  DEVICE_METHOD void multiply(Tile<T, MATMUL_DEPTH> a, Tile<T, MATMUL_DEPTH> b) {
    multiply_spans<Matrix>(b, wave_column(), a, own_row(0), sums);
  }

  template <typename Store>
  DEVICE_METHOD void drain(Store store) const {
    UNROLL for (int i = 0; i < 2 * RIGHTS; ++i) {
      store(own_row(i / 2), wave_column() + i % 2 * SPAN + lane_piece() * PIECE,
            sums[i % 2][i / 2]);
    }
  }
};

template <typename Waves>
DEVICE void multiply_activations(const brolly_tiled_matmul_t& p) {
  using T = typename Waves::T;
  SHARED Piece<T> a_pieces[Waves::ROWS * MATMUL_DEPTH / PIECE];
  SHARED Piece<T> b_pieces[MATMUL_COLUMNS * MATMUL_DEPTH / PIECE];
  begin_kernel();
  brolly_matmul_tile_t tile = brolly_find_matmul_tile(&p, block_x(), Waves::ROWS, MATMUL_COLUMNS);
  FactorLoads<T, Waves::ROWS> a;
  FactorLoads<T, MATMUL_COLUMNS> b;
  auto load = [&](int depth) INLINED {
    a.load(p.a, (const T*)p.a.data + tile.a_start + depth * p.a.depth_stride, tile.rows,
           p.k - depth);
    b.load(p.b, (const T*)p.b.data + tile.b_start + depth * p.b.depth_stride, tile.columns,
           p.k - depth);
  };
  Waves waves = {};
  load(0);
  NO_UNROLL for (int depth = 0; depth < p.k; depth += MATMUL_DEPTH) {
    a.stage(p.a, {(T*)a_pieces});
    b.stage(p.b, {(T*)b_pieces});
    block_barrier();  // the tiles are whole
    if (depth + MATMUL_DEPTH < p.k) load(depth + MATMUL_DEPTH);
    waves.multiply({(T*)a_pieces}, {(T*)b_pieces});
    block_barrier();  // the tiles may be overwritten
  }
  waves.drain([&](int row, int column, float8 sums) INLINED {
    if (row >= tile.rows) return;
    store_floats((T*)p.y + tile.y_start + (int64_t)row * p.n + column, tile.columns - column, sums);
  });
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_MATMUL_H_
