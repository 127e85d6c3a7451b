// The product for a few rows of x, which is bound by reading the weights once.
//
// A block keeps its rows of x in shared memory, normalised. Each team of lanes streams a pair of
// packed rows past them, so a gate row meets its up row, and one read of x serves two weights.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_PRODUCT_STREAMED_H_
#define BROLLY_KERNELS_GPU_PORTABLE_PRODUCT_STREAMED_H_

#include "kernels/gpu/portable/product_steps.h"
#include "kernels/gpu/portable/weights.h"

template <typename Instructions, typename T, int BITS, int ROWS>
struct StreamedProduct {
  // A run is one 16-byte load, except for unquantised fp32.
  static constexpr int PIECES = BITS ? 16 / BITS : 1;
  static constexpr int RUN = PIECES * PIECE;
  // A lane loads one batch while it multiplies the one before.
  struct Batch {
    Run<T, PIECES> runs[BROLLY_STREAMED_RUNS][2];
  };

  const brolly_row_product_t& arguments;
  Weights weights;
  int first_column;
  int runs;  // of this block's split
  int member;

  // Lanes take consecutive runs. Storing x by piece, then run, keeps them on different banks.
  DEVICE_METHOD T* staged(int row, int run, int piece) const {
    return (T*)dynamic_shared() + ((row * PIECES + piece) * runs + run) * PIECE;
  }

  DEVICE_METHOD void stage(int64_t first_row) const {
    SHARED float sums[ROWS][WAVES];
    const brolly_product_t& p = arguments.product;
    NO_UNROLL for (int row = 0; row < ROWS; ++row) {
      const T* x = (const T*)p.x + min(first_row + row, p.m - 1) * p.format.k;
      float factor = p.norm_weight ? norm_factor(p, x, sums[row]) : 1;
      for_each_input<8 / sizeof(T)>(
          p, x, first_column, runs * PIECES, factor, [&](unsigned index, Piece<T> piece) INLINED {
            store_aligned(staged(row, index / PIECES, index % PIECES), piece);
          });
    }
    block_barrier();
  }

  // Rows and runs past the end repeat the last one, which keeps branches from between the loads.
  DEVICE_METHOD void load(int pair, int first_run, Batch& batch) const {
    UNROLL for (int i = 0; i < BROLLY_STREAMED_RUNS; ++i) {
      int run = min(first_run + i * arguments.team + member, runs - 1);
      UNROLL for (int side = 0; side < 2; ++side) {
        load_run<Instructions>(weights, min(2 * pair + side, weights.layout.rows - 1),
                               first_column + run * RUN, batch.runs[i][side]);
      }
    }
  }

  DEVICE_METHOD void multiply(const Run<T, PIECES> (&pair)[2], int run,
                              float2 (&sums)[ROWS]) const {
    int column = first_column + run * RUN;
    UNROLL for (int first = 0; first < PIECES; first += BLOCK_PIECES) {
      float2 unscaled[ROWS] = {};
      UNROLL for (int piece = first; piece < min(first + BLOCK_PIECES, PIECES); ++piece) {
        Piece<Decoded<T>> even = unscaled_piece(weights, pair[0], column, piece);
        Piece<Decoded<T>> odd = unscaled_piece(weights, pair[1], column, piece);
        UNROLL for (int row = 0; row < ROWS; ++row) {
          Piece<T> x = load_aligned(staged(row, run, piece));
          unscaled[row].x = Instructions::dot(even, x, unscaled[row].x);
          unscaled[row].y = Instructions::dot(odd, x, unscaled[row].y);
        }
      }
      float2 scales = 1;
      if (BITS) {
        scales = {(float)run_scale(weights, pair[0], column, first),
                  (float)run_scale(weights, pair[1], column, first)};
      }
      UNROLL for (int row = 0; row < ROWS; ++row) sums[row] += unscaled[row] * scales;
    }
  }

  // Lane 2 * row + side of a team stores that sum.
  DEVICE_METHOD void store(int64_t first_row, int pair, const float2 (&sums)[ROWS]) const {
    const brolly_product_t& p = arguments.product;
    float2 own = 0;
    UNROLL for (int row = 0; row < ROWS; ++row) {
      float2 total = {Instructions::sum_team(sums[row].x, arguments.team),
                      Instructions::sum_team(sums[row].y, arguments.team)};
      if (member / 2 == row) own = total * (BITS ? DIVISOR<T> : 1);
    }
    int64_t row = first_row + member / 2;
    int side = member % 2;
    if (member >= 2 * ROWS || row >= p.m || 2 * pair + side >= weights.layout.rows) return;
    float sum = side ? own.y : own.x;
    int column = p.format.gated ? pair + side * p.format.n : 2 * pair + side;
    if (arguments.partials) {
      arguments.partials[partial_offset(p, block_y(), row) + column] = sum;
    } else if (column < p.format.n) {
      store_output<T>(p, row, column, sum, own.y);
    }
  }

  DEVICE_METHOD void compute() const {
    int teams = THREADS / arguments.team;
    int team = thread_index() / arguments.team;
    int pairs = divide_up(weights.layout.rows, 2);
    int first_pair = block_x() / arguments.x_tiles * teams;
    int pair_step = arguments.blocks * teams;
    int run_step = BROLLY_STREAMED_RUNS * arguments.team;
    int64_t first_row = (int64_t)(block_x() % arguments.x_tiles) * ROWS;

    // The weights are constants, so their first loads overlap the previous kernel and the norm.
    Batch next = {};
    allow_next_kernel();
    load(first_pair + team, 0, next);
    wait_for_previous_kernel();
    stage(first_row);

    NO_UNROLL for (; first_pair < pairs; first_pair += pair_step) {
      float2 sums[ROWS] = {};
      NO_UNROLL for (int first_run = 0; first_run < runs; first_run += run_step) {
        Batch batch = next;
        bool ends_row = first_run + run_step >= runs;
        int next_pair = ends_row ? first_pair + pair_step : first_pair;
        if (next_pair < pairs) load(next_pair + team, ends_row ? 0 : first_run + run_step, next);
        UNROLL for (int i = 0; i < BROLLY_STREAMED_RUNS; ++i) {
          int run = first_run + i * arguments.team + member;
          if (run < runs) multiply(batch.runs[i], run, sums);
        }
      }
      store(first_row, first_pair + team, sums);
    }
  }
};

template <typename Instructions, typename T, int BITS, int ROWS>
DEVICE void multiply_streamed(const brolly_row_product_t& arguments) {
  using Product = StreamedProduct<Instructions, T, BITS, ROWS>;
  int first_column = block_y() * arguments.split_columns;
  int columns = min(arguments.split_columns, arguments.layout.columns - first_column);
  Product product = {arguments,
                     {(const uint8_t*)arguments.product.packed, arguments.layout, BITS},
                     first_column,
                     columns / Product::RUN,
                     thread_index() & (arguments.team - 1)};
  product.compute();
}

#define STREAMED_KERNEL(name, Instructions, T, bits, rows)         \
  KERNEL(name, THREADS, 2, const brolly_row_product_t arguments) { \
    multiply_streamed<Instructions, T, bits, rows>(arguments);     \
  }

#endif  // BROLLY_KERNELS_GPU_PORTABLE_PRODUCT_STREAMED_H_
