// The GEMM main loop for any GPU. A step's operands wait in registers while the step before is
// multiplied, so they can be converted, dequantised or transposed on their way to shared memory.
#ifndef BROLLY_KERNELS_GEMM_STAGED_H_
#define BROLLY_KERNELS_GEMM_STAGED_H_

#include "kernels/gemm/loaders.h"
#include "kernels/gemm/mma.h"
#include "kernels/gemm/row_major_codec.h"

template <typename T, brolly_loader_t LOADER, Operand OPERAND, typename Mma, int LINES>
struct StagedOperand {
  static constexpr int DEPTH = Mma::DEPTH;
  static constexpr int LINE_PIECES = DEPTH / PIECE;
  static constexpr int LOADS = (LINES * LINE_PIECES + THREADS - 1) / THREADS;
  static constexpr int LINE_STEP = THREADS / LINE_PIECES;

  bool is_transposed;
  // Of the thread's first piece. If the operand is transposed, it takes one piece of lines at LOADS
  // adjacent k.
  int line;
  int k;
  Loader<T, LOADER, OPERAND, LOADS, DEPTH> loader;
  Piece<T> pieces[LOADS];

  DEVICE_METHOD StagedOperand(const brolly_gemm_t& g, const Job& job, bool may_transpose = true)
      : is_transposed(LOADER == BROLLY_LOADER_STRIDED && may_transpose &&
                      (OPERAND == OPERAND_A ? g.a.is_transposed : g.b.is_transposed)),
        line(is_transposed ? (unsigned)thread_index() * LOADS / DEPTH * PIECE
                           : (unsigned)thread_index() / LINE_PIECES),
        k(is_transposed ? (unsigned)thread_index() * LOADS % DEPTH
                        : (unsigned)thread_index() % LINE_PIECES * PIECE),
        loader(make_loader<T, LOADER, OPERAND, LOADS, DEPTH>(g, job, is_transposed, line, k,
                                                             is_transposed ? 1 : LINE_STEP)),
        pieces() {}

  DEVICE bool is_idle() {
    return LINES < LINE_STEP && thread_index() >= LINES * LINE_PIECES;
  }

  // A step that is not wanted may lie past the operand's end.
  DEVICE_METHOD void load(bool is_wanted = true) {
    loader.step([&](int i, const T* at, bool exists)
                    INLINED { pieces[i] = load_if_exists(at, exists && !is_idle() && is_wanted); });
  }

  DEVICE_METHOD void put(typename Mma::Operand tile) const {
    if (is_idle()) return;
    if (!is_transposed) {
      UNROLL for (int i = 0; i < LOADS; ++i) Mma::put(tile, line + i * LINE_STEP, k, pieces[i]);
      return;
    }
    UNROLL for (int j = 0; j < PIECE; ++j) {
      Vector<T, LOADS> along;
      UNROLL for (int i = 0; i < LOADS; ++i) along[i] = pieces[i][j];
      Mma::put(tile, line + j, k, along);
    }
  }
};

// A thread takes one run of a quantised row. Rows past the end repeat the last one.
template <typename T, typename Mma, int LINES>
struct StagedOperand<T, BROLLY_LOADER_QUANTISED, OPERAND_B, Mma, LINES> {
  static constexpr unsigned RUN = RUN_PIECES * PIECE;
  static constexpr unsigned LINE_RUNS = Mma::DEPTH / RUN;
  static_assert(LINES * LINE_RUNS <= THREADS);

  Weights weights;
  bool ignores_zero_points;
  int row;
  int column;  // of the run that was loaded last
  Run<T, RUN_PIECES> run;

  DEVICE unsigned line() {
    return (unsigned)thread_index() / LINE_RUNS;
  }

  DEVICE bool is_idle() {
    return LINES * LINE_RUNS < THREADS && line() >= LINES;
  }

  DEVICE unsigned k() {
    return (unsigned)thread_index() % LINE_RUNS * RUN;
  }

  DEVICE_METHOD StagedOperand(const brolly_gemm_t& g, const Job& job, bool = false)
      : weights{(const uint8_t*)g.b.data, g.rows, g.rows.bits == 4 ? 4 : 8},
        ignores_zero_points(IS_AMD && !g.rows.row_zero_point_bytes),
        row(min<int>(job.column + line(), g.n - 1)),
        column(job.first_k + k() - Mma::DEPTH),
        run() {
    // On AMD a branch costs more than the load that it saves. So where there are no zero points,
    // scales are loaded in their place, and idle threads load too.
    if (ignores_zero_points) weights.layout.zero_points_offset = g.rows.scales_offset;
    if (IS_AMD) weights.layout.row_zero_point_bytes = 1;
  }

  DEVICE_METHOD void load(bool is_wanted = true) {
    column += is_wanted ? Mma::DEPTH : 0;
    if (IS_AMD || !is_idle()) load_run<PlainInstructions>(weights, row, column, run);
  }

  template <int BITS>
  DEVICE_METHOD void decode_into(typename Mma::Operand tile) const {
    Run<T, RUN_PIECES> own = run;
    if (ignores_zero_points) own.zero_points = middle_zero_points(BITS);
    UNROLL for (int i = 0; i < RUN_PIECES; ++i) {
      Mma::put(tile, line(), k() + i * PIECE,
               weight_piece({weights.packed, weights.layout, BITS}, own, column, i));
    }
  }

  DEVICE_METHOD void put(typename Mma::Operand tile) const {
    if (is_idle()) return;
    if (weights.bits == 4) {
      decode_into<4>(tile);
    } else {
      decode_into<8>(tile);
    }
  }
};

// The block's sums. b is the instructions' left side, so a lane holds pieces of y's rows.
template <typename Mma, int M, int N>
struct StagedSums {
  using Matrix = typename Mma::Matrix;
  using Lane = Lanes<Matrix>;
  using Pattern = RowPattern<1, Lane::RIGHTS>;
  static constexpr int MOST_ACROSS = M == Lane::RIGHTS ? WAVES : WAVES / 2;
  static constexpr int ACROSS = N / Lane::LEFTS < MOST_ACROSS ? N / Lane::LEFTS : MOST_ACROSS;
  static constexpr int COLUMNS = N / ACROSS / Lane::LEFTS;
  static constexpr int ROWS = M / (WAVES / ACROSS) / Lane::RIGHTS;

  float8 sums[COLUMNS][ROWS];

  DEVICE int wave_column() {
    return wave_index() % ACROSS * COLUMNS * Lane::LEFTS;
  }

  DEVICE int first_row() {
    return wave_index() / ACROSS * ROWS * Lane::RIGHTS + Lane::row();
  }

  DEVICE_METHOD void multiply(typename Mma::Operand a, typename Mma::Operand b) {
    multiply(a, b, [](int) INLINED {});
  }

  // Calls after_term(index) as each term has been issued.
  template <typename AfterTerm>
  DEVICE_METHOD void multiply(typename Mma::Operand a, typename Mma::Operand b,
                              AfterTerm after_term) {
    int index = 0;
    Mma::for_each_term([&](int b_column, int a_column) INLINED {
      typename Matrix::Right rights[ROWS];
      UNROLL for (int i = 0; i < ROWS; ++i) {
        rights[i] = Matrix::right([&](int piece) INLINED {
          return a.load(first_row() + Pattern::row(i), a_column / PIECE + piece);
        });
      }
      UNROLL for (int j = 0; j < COLUMNS; ++j) {
        Matrix::multiply(b, wave_column() + j * Lane::LEFTS, b_column, rights, sums[j]);
      }
      after_term(index++);
      // RDNA 3's operands take twice the registers, and clang would hoist their loads until it
      // spills.
      if constexpr (sizeof(rights[0]) > sizeof(Piece<typename Matrix::Element>) &&
                    M * N >= 128 * 128)
        end_region();
    });
  }

  DEVICE_METHOD bool join(const brolly_schedule_t& schedule, const Job& job) {
    float4 halves[2 * COLUMNS * ROWS];
    UNROLL for (int i = 0; i < COLUMNS * ROWS; ++i) {
      halves[2 * i] = sums[i / ROWS][i % ROWS].lo;
      halves[2 * i + 1] = sums[i / ROWS][i % ROWS].hi;
    }
    bool is_last = join_splits<THREADS>(schedule, job, halves, (uint32_t*)dynamic_shared());
    UNROLL for (int i = 0; i < COLUMNS * ROWS; ++i) {
      sums[i / ROWS][i % ROWS].lo = halves[2 * i];
      sums[i / ROWS][i % ROWS].hi = halves[2 * i + 1];
    }
    return is_last;
  }

  // The columns move down a place each turn, so that the epilogue's code exists once.
  template <typename T, brolly_loader_t LOADER, typename Problem>
  DEVICE_METHOD void store(const Problem& g, const Job& job) {
    NO_UNROLL for (int j = 0; j < COLUMNS; ++j) {
      store_sums<T, LOADER, Pattern>(
          g, job, first_row(), wave_column() + j * Lane::LEFTS + Lane::piece() * PIECE, sums[0]);
      UNROLL for (int i = ROWS; i < COLUMNS * ROWS; ++i) {
        sums[i / ROWS - 1][i % ROWS] = sums[i / ROWS][i % ROWS];
      }
    }
  }
};

template <typename T, brolly_loader_t LOADER, typename Mma, int M, int N, int DEPTH, int STAGES,
          typename Problem>
DEVICE void staged_gemm(const Problem& g) {
  static_assert(DEPTH == Mma::DEPTH && STAGES <= 2);
  using Element = typename Mma::Matrix::Element;
  allow_next_kernel();
  Job job = find_job<LOADER, M, N, DEPTH>(g, block_x());
  StagedOperand<T, LOADER, OPERAND_A, Mma, M> a(g, job);
  StagedOperand<T, LOADER, OPERAND_B, Mma, N> b(g, job);
  StagedSums<Mma, M, N> sums = {};
  wait_for_previous_kernel();
  a.load();
  b.load();
  NO_UNROLL for (int step = 0; step < job.steps; ++step) {
    unsigned char* stage = dynamic_shared() + step % STAGES * (M + N) * 128;
    typename Mma::Operand a_tile = {(Element*)stage};
    typename Mma::Operand b_tile = {(Element*)(stage + M * 128)};
    a.put(a_tile);
    b.put(b_tile);
    block_barrier();  // this stage is whole, and nobody still reads another
    if (step + 1 < job.steps) {
      a.load();
      b.load();
    }
    sums.multiply(a_tile, b_tile);
    if (STAGES == 1) block_barrier();
  }
  if (g.schedule.counters && !sums.join(g.schedule, job)) return;
  sums.template store<T, LOADER>(g, job);
}

#define INSTANCE(name, type, loader, Mma, m, n, depth, stages, blocks, rate)         \
  KERNEL(name, THREADS, blocks, const brolly_gemm_t g) {                             \
    staged_gemm<ELEMENT(type), BROLLY_LOADER_##loader, Mma, m, n, depth, stages>(g); \
  }

#endif  // BROLLY_KERNELS_GEMM_STAGED_H_
