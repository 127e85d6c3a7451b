// The GEMV of a row-major weight with a few rows of x, which is bound by reading the weight once.
//
// A block keeps its rows of x in shared memory, normalised. Each team of lanes streams a pair of
// packed rows past them, so a gate row meets its up row, and one read of x serves two weights.
#ifndef BROLLY_KERNELS_GEMM_GEMV_H_
#define BROLLY_KERNELS_GEMM_GEMV_H_

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/gemm_args.h"
#include "kernels/gemm/gemv_dots.h"
#include "kernels/gemm/prologue.h"

template <typename Dots, typename T, int BITS, int ROWS>
struct RowMajorGemv {
  using Instructions = typename Dots::Instructions;
  // A run is one 16-byte load, except for unquantised fp32.
  static constexpr int PIECES = Dots::PIECES;
  static constexpr int RUN = PIECES * PIECE;
  using Pair = Run<T, PIECES>[2];

  const brolly_row_gemv_t& arguments;
  Weights weights;
  int first_column;
  int runs;   // of this block's split
  int block;  // among those that share the weight's rows
  int teams;
  int team;
  int member;

  DEVICE_METHOD T* slot(int row, int run) const {
    constexpr unsigned BYTES = BROLLY_GEMV_SLOT_BYTES(BITS, sizeof(T));
    return (T*)(dynamic_shared() + row * runs * BYTES + small_product(run, BYTES));
  }

  DEVICE_METHOD void stage(int64_t first_row) const {
    SHARED float sums[ROWS][WAVES];
    const brolly_product_t& p = arguments.product;
    NO_UNROLL for (int row = 0; row < ROWS; ++row) {
      const T* x = (const T*)p.x + min<int64_t>(first_row + row, p.m - 1) * p.format.k;
      float factor = p.norm_weight ? norm_factor(p, x, sums[row]) : 1;
      for_each_input<8 / sizeof(T)>(
          p, x, first_column, runs * PIECES, factor, [&](unsigned index, Piece<T> piece) INLINED {
            store_aligned(slot(row, index / PIECES) + index % PIECES * PIECE, piece);
          });
    }
    shared_barrier();
    if constexpr (Dots::PREPARES) {
      NO_UNROLL for (int i = thread_index(); i < ROWS * runs; i += THREADS) {
        Dots::prepare(slot(0, i));
      }
      shared_barrier();
    }
  }

  // The lane's run number `index` of the step that starts at `first_run`.
  DEVICE_METHOD int own_run(int first_run, int index) const {
    return first_run + (index * arguments.team + member);
  }

  // Rows and runs past the end repeat the last one, which keeps branches from between the loads. A
  // block that has no more pairs reads a single run instead.
  DEVICE_METHOD void load(int first_pair, int first_run, int index, Pair& pair) const {
    const brolly_row_layout_t& layout = weights.layout;
    bool exists = 2 * first_pair < layout.rows;
    int first_row = exists ? 2 * first_pair : block;
    uint32_t last_row = (min(layout.rows - first_row, 2 * teams) - 1) * exists;
    uint32_t run = min(own_run(first_run, index), (runs - 1) * exists);
    UNROLL for (int side = 0; side < 2; ++side) {
      auto rows_after = [&](uint32_t pitch)
                            INLINED { return min((2 * team + side) * pitch, last_row * pitch); };
      load_nearby_run<Instructions, Dots::IN_ONE_BLOCK>(weights, first_row, rows_after,
                                                        first_column + run * RUN, pair[side]);
    }
  }

  DEVICE_METHOD void multiply(const Pair& pair, int wanted_run, float2 (&sums)[ROWS]) const {
    int run = min(wanted_run, runs - 1);
    const T* slots[ROWS];
    float2 added[ROWS];
    UNROLL for (int row = 0; row < ROWS; ++row) {
      slots[row] = slot(row, run);
      added[row] = sums[row];
    }
    Dots::multiply(weights, pair, first_column + run * RUN, slots, added);
    UNROLL for (int i = 0; i < 2 * ROWS; ++i) {
      sums[i / 2][i % 2] = settle(run == wanted_run ? added[i / 2][i % 2] : sums[i / 2][i % 2]);
    }
  }

  // Lane 2 * row + side of a team stores that sum.
  DEVICE_METHOD void store(int64_t first_row, int pair, const float2 (&sums)[ROWS]) const {
    const brolly_product_t& p = arguments.product;
    float2 own = 0;
    UNROLL for (int row = 0; row < ROWS; ++row) {
      float2 total = {Instructions::sum_team(sums[row].x, arguments.team),
                      Instructions::sum_team(sums[row].y, arguments.team)};
      if (member / 2 == row) own = total;
    }
    int64_t row = first_row + member / 2;
    int side = member % 2;
    if (member >= 2 * ROWS || row >= p.m || 2 * pair + side >= weights.layout.rows) return;
    float sum = side ? own.y : own.x;
    if (arguments.partials) {
      int64_t line = (int64_t)block_y() * p.m + row;
      arguments.partials[line * brolly_partial_pitch(weights.layout.rows) + 2 * pair + side] = sum;
    } else if (!p.format.gated || !side) {
      int column = p.format.gated ? pair : 2 * pair + side;
      int64_t at = row * p.format.n + column;
      store_output<T>(p.epilogue, at, column, sum, own.y);
    }
  }

  // `loaded` holds the first step's runs. Each next step's take their registers as those come free.
  DEVICE_METHOD void stream(int64_t first_row, Pair (&loaded)[BROLLY_GEMV_RUNS]) const {
    int pair_step = arguments.blocks * teams;
    int run_step = BROLLY_GEMV_RUNS * arguments.team;
    NO_UNROLL for (int pair = block * teams; 2 * pair < weights.layout.rows; pair += pair_step) {
      float2 sums[ROWS] = {};
      NO_UNROLL for (int run = 0; run < runs; run += run_step) {
        bool ends_row = run + run_step >= runs;
        UNROLL for (int i = 0; i < BROLLY_GEMV_RUNS; ++i) {
          multiply(loaded[i], own_run(run, i), sums);
          end_region();
          load(ends_row ? pair + pair_step : pair, ends_row ? 0 : run + run_step, i, loaded[i]);
          end_region();
        }
      }
      store(first_row, pair + team, sums);
    }
  }

  DEVICE_METHOD void compute() const {
    int64_t first_row = (int64_t)(block_x() % arguments.x_tiles) * ROWS;
    // The weights are constants, so their first loads overlap the previous kernel and the norm.
    Pair loaded[BROLLY_GEMV_RUNS] = {};
    allow_next_kernel();
    UNROLL for (int i = 0; i < BROLLY_GEMV_RUNS; ++i) load(block * teams, 0, i, loaded[i]);
    wait_for_previous_kernel();
    stage(first_row);
    specialise(Dots::IN_ONE_BLOCK && !weights.layout.row_zero_point_bytes,
               [&]() INLINED { stream(first_row, loaded); });
  }
};

template <typename Dots, typename T, int BITS, int ROWS>
DEVICE void row_major_gemv(const brolly_row_gemv_t& arguments) {
  using Product = RowMajorGemv<Dots, T, BITS, ROWS>;
  int first_column = block_y() * arguments.split_columns;
  int columns = min(arguments.split_columns, arguments.layout.columns - first_column);
  Product product = {arguments,
                     {(const uint8_t*)arguments.product.packed, arguments.layout, BITS},
                     first_column,
                     columns / Product::RUN,
                     block_x() / arguments.x_tiles,
                     THREADS / arguments.team,
                     thread_index() / arguments.team,
                     thread_index() & (arguments.team - 1)};
  product.compute();
}

// A unit names the instructions that its rows use as GemvInstructions.
#define INSTANCE(name, type, bits, Dots, rows, rate)                                          \
  KERNEL(name, THREADS, 2, const brolly_row_gemv_t arguments) {                               \
    using T = ELEMENT(type);                                                                  \
    using RowDots = Dots<GemvInstructions, T, bits>; /* NOLINT(bugprone-macro-parentheses) */ \
    row_major_gemv<RowDots, T, bits, rows>(arguments);                                        \
  }

#endif  // BROLLY_KERNELS_GEMM_GEMV_H_
