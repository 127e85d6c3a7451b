// What the main loops of the GEMM of codes share. The sums leave through shared memory, so that one
// epilogue serves every instruction's layout, and a thread keeps the same columns in all its rows.
//
// An IntegerMatrix multiplies 16 lines of b (the left side) by 16 of a, DEPTH pieces at a time:
//   left(tile, line, piece), right(...)  a lane's share of the lines from there on
//   multiply(left, right, sums)
//   left_line(e), right_line(e)          which sum the lane's element e is
#ifndef BROLLY_KERNELS_INTEGER_GEMM_H_
#define BROLLY_KERNELS_INTEGER_GEMM_H_

#include "kernels/arch/mma.h"
#include "kernels/gemm/loaders.h"
#include "kernels/integer/outputs.h"

constexpr int PAIRS = BROLLY_CODE_DEPTH / 2;
constexpr int LINE_PIECES = BROLLY_CODE_DEPTH / BROLLY_CODE_PIECE;
constexpr int LINE_STEP = THREADS / LINE_PIECES;
constexpr int SIDE = 16;
constexpr int LANE_SUMS = SIDE * SIDE / WAVE_SIZE;

using CodeTile = Tile<half, PAIRS>;
using TileSums = Vector<int32_t, LANE_SUMS>;

DEVICE uint4 load_codes(CodeTile tile, int line, int piece) {
  return *(const uint4*)tile.at(line, piece);
}

struct CodeStage {
  CodeTile a;
  CodeTile b;
};

template <int M, int N>
DEVICE CodeStage find_stage(int index) {
  half* first = (half*)dynamic_shared() + index * (M + N) * PAIRS;
  return {{first}, {first + M * PAIRS}};
}

// A thread's pieces of an operand, LINE_STEP lines apart. One that does not exist is all `fill`.
template <brolly_loader_t LOADER, Operand OPERAND, int LINES>
struct CodePieces {
  static constexpr int LOADS = LINES / LINE_STEP;
  static constexpr bool IS_IMAGE = LOADER == BROLLY_LOADER_IM2COL && OPERAND == OPERAND_A;

  DEVICE int line() {
    return (int)((unsigned)thread_index() / LINE_PIECES);
  }

  DEVICE int piece() {
    return (int)((unsigned)thread_index() % LINE_PIECES);
  }

  DEVICE auto find(const brolly_gemm_t& g, const Job& job) {
    if constexpr (IS_IMAGE) {
      return Im2colLoader<half, LOADS, PAIRS>(g, job, line(), piece() * PIECE, LINE_STEP);
    } else {
      int own = line() + (OPERAND == OPERAND_A ? job.row : job.column);
      int k = job.first_k + piece() * PIECE;
      const half* first = (const half*)(OPERAND == OPERAND_A ? g.a.data : g.b.data) +
                          (brolly_batch_offset(&g.batches, OPERAND, job.batch) + own) * g.k + k;
      int lines = (OPERAND == OPERAND_A ? g.m : g.n) - own;
      return StridedLoader<half, LOADS, PAIRS>{first, g.k, LINE_STEP, lines, g.k - k, false};
    }
  }

  DEVICE uint4* place(CodeTile tile, int i) {
    return (uint4*)tile.at(line() + i * LINE_STEP, piece());
  }

  Loader<half, LOADER, OPERAND, LOADS, PAIRS> loader;
  uint32_t fill;

  DEVICE_METHOD CodePieces(const brolly_integer_gemm_t& p, const Job& job)
      : loader(find(p.gemm, job)), fill(0) {
    const uint8_t* zero = (const uint8_t*)p.codes.a.zeros.data;
    if (IS_IMAGE && zero) fill = *zero * EVERY_BYTE;
  }
};

template <typename Matrix, int M, int N>
struct CodeSums {
  static constexpr int ACROSS = WAVES / 2;
  static constexpr int COLUMNS = N / SIDE / ACROSS;
  static constexpr int ROWS = M / SIDE / 2;
  static constexpr int PITCH = N + BROLLY_STAGED_SUM_PADDING;

  TileSums sums[ROWS][COLUMNS];
  uint4 a_sums;  // of the signed codes in each of the thread's own pieces of a

  DEVICE int first_row(int i) {
    return (wave_index() / ACROSS * ROWS + i) * SIDE;
  }

  DEVICE int first_column(int j) {
    return (wave_index() % ACROSS * COLUMNS + j) * SIDE;
  }

  // `flip` makes a's codes signed, if they are not yet.
  DEVICE_METHOD void multiply(CodeStage stage, uint32_t flip) {
    for_each_depth<Matrix, LINE_PIECES>([&](int piece) INLINED {
      decltype(Matrix::left(stage.b, 0, 0)) lefts[COLUMNS];
      UNROLL for (int j = 0; j < COLUMNS; ++j) {
        lefts[j] = Matrix::left(stage.b, first_column(j), piece);
      }
      UNROLL for (int i = 0; i < ROWS; ++i) {
        uint4 right = Matrix::right(stage.a, first_row(i), piece) ^ flip;
        UNROLL for (int j = 0; j < COLUMNS; ++j) {
          sums[i][j] = Matrix::multiply(lefts[j], right, sums[i][j]);
        }
      }
    });
  }

  DEVICE_METHOD bool join(const brolly_schedule_t& schedule, const Job& job) {
    constexpr int COUNT = ROWS * COLUMNS * LANE_SUMS;
    uint4 vectors[COUNT / 4 + 1];
    UNROLL for (int e = 0; e < COUNT; ++e) {
      vectors[e / 4][e % 4] = sums[e / LANE_SUMS / COLUMNS][e / LANE_SUMS % COLUMNS][e % LANE_SUMS];
    }
    vectors[COUNT / 4] = a_sums;
    bool is_last = join_splits<THREADS>(schedule, job, vectors, (uint32_t*)dynamic_shared());
    UNROLL for (int e = 0; e < COUNT; ++e) {
      sums[e / LANE_SUMS / COLUMNS][e / LANE_SUMS % COLUMNS][e % LANE_SUMS] = vectors[e / 4][e % 4];
    }
    a_sums = vectors[COUNT / 4];
    return is_last;
  }

  // The next HEIGHT rows, which begin at `first`. A row's sum of a lies in its padding.
  template <int HEIGHT>
  DEVICE_METHOD void stage(int first, uint32_t* staged) {
    UNROLL for (int line = 0; line < HEIGHT; line += LINE_STEP) {
      uint32_t sum = a_sums.x;
      a_sums = a_sums.yzwx;
      UNROLL for (int mask = 1; mask < LINE_PIECES; mask *= 2) sum += shuffle_xor_bits(sum, mask);
      if (thread_index() % LINE_PIECES) continue;
      staged[(line + thread_index() / LINE_PIECES) * PITCH + N] = sum;
    }
    UNROLL for (int i = 0; i < ROWS; ++i) {
      unsigned row = first_row(i) - first;
      if (HEIGHT < M && row >= HEIGHT) continue;
      UNROLL for (int j = 0; j < COLUMNS; ++j) {
        UNROLL for (int e = 0; e < LANE_SUMS; ++e) {
          staged[(row + Matrix::right_line(e)) * PITCH + first_column(j) + Matrix::left_line(e)] =
              sums[i][j][e];
        }
      }
    }
  }
};

// The thread's columns of a tile that has N.
template <brolly_loader_t LOADER, int N>
DEVICE CodeOutputs<LOADER> load_code_outputs(const brolly_integer_gemm_t& p, const Job& job) {
  return {p, job.batch, job.column + (int)((unsigned)thread_index() % (N / PIECE)) * PIECE};
}

// Joins the splits and stores the tile, HEIGHT rows at a time. With all of them at once, the sums'
// registers are free for the epilogue. `find_outputs` gives what load_code_outputs does.
template <int HEIGHT, typename Matrix, int M, int N, typename Find>
DEVICE void finish_code_tile(const brolly_integer_gemm_t& p, const Job& job,
                             CodeSums<Matrix, M, N>& sums, Find find_outputs) {
  constexpr int PITCH = CodeSums<Matrix, M, N>::PITCH;
  constexpr unsigned ROW_PIECES = N / PIECE;
  if (p.gemm.schedule.counters && !sums.join(p.gemm.schedule, job)) return;
  uint32_t* staged = (uint32_t*)dynamic_shared();
  block_barrier();  // nobody still reads the operands
  sums.template stage<HEIGHT>(0, staged);
  int column = (int)(thread_index() % ROW_PIECES) * PIECE;
  auto outputs = find_outputs();
  NO_UNROLL for (int first = 0;;) {
    block_barrier();
    NO_UNROLL for (int row = (int)(thread_index() / ROW_PIECES); row < HEIGHT;
                   row += THREADS / ROW_PIECES) {
      const uint4* halves = (const uint4*)(staged + row * PITCH + column);
      uint4 low = halves[0];
      uint4 high = halves[1];
      uint32_t own[PIECE] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      outputs.store(job.row + first + row, own, staged[row * PITCH + N],
                    divide_up<unsigned>(p.gemm.k, PAIRS) * BROLLY_CODE_DEPTH);
    }
    first += HEIGHT;
    if (HEIGHT == M || first == M || job.row + first >= p.gemm.m) return;
    block_barrier();
    sums.template stage<HEIGHT>(first, staged);
  }
}

#endif  // BROLLY_KERNELS_INTEGER_GEMM_H_
