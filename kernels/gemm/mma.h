// How the staged GEMM keeps its operands in shared memory and multiplies them.
//
// An Mma wraps a Matrix of kernels/arch/mma.h. A line of its tile holds DEPTH elements of an
// operand, in 128 bytes unless it says otherwise:
//   put(tile, line, k, values)  stores adjacent elements of a line
//   for_each_term(term)         calls term(column of b's tile, column of a's) for each product
#ifndef BROLLY_KERNELS_GEMM_MMA_H_
#define BROLLY_KERNELS_GEMM_MMA_H_

#include "kernels/arch/mma.h"
#include "kernels/gemm/split.h"

// Which sums a lane holds: those of right row row(), and of the left rows from PIECE * piece() on.
template <typename Matrix>
struct Lanes {
  static constexpr int RIGHTS = RIGHT_ROWS;
  static constexpr int LEFTS = SPAN;
  static constexpr int PIECE_STRIDE = RIGHT_ROWS;  // between the lanes of one right row

  DEVICE int row() {
    return lane_row();
  }

  DEVICE int piece() {
    return lane_piece();
  }
};

template <typename T, int COLUMNS, typename From, int N>
DEVICE void put_converted(Tile<T, COLUMNS> tile, unsigned line, unsigned k,
                          Vector<From, N> values) {
  *(Vector<T, N>*)(tile.at(line, k / PIECE) + k % PIECE) =
      __builtin_convertvector(values, Vector<T, N>);
}

// Operands are converted to the Matrix's type, which must hold them exactly.
template <typename MatrixType, int LINE_BYTES = 128>
struct Direct {
  using Matrix = MatrixType;
  static constexpr int DEPTH = LINE_BYTES / sizeof(typename Matrix::Element);
  using Operand = Tile<typename Matrix::Element, DEPTH>;

  template <typename T, int N>
  DEVICE void put(Operand tile, unsigned line, unsigned k, Vector<T, N> values) {
    put_converted(tile, line, k, values);
  }

  template <typename Term>
  DEVICE void for_each_term(Term term) {
    for_each_depth<Matrix, DEPTH>([&](int column) INLINED { term(column, column); });
  }
};

// float32 on a Matrix of bf16. A line holds the high parts, then the low ones.
template <typename MatrixType>
struct Split {
  using Matrix = MatrixType;
  static constexpr int DEPTH = 32;
  using Operand = Tile<bfloat, 2 * DEPTH>;

  template <int N>
  DEVICE void put(Operand tile, unsigned line, unsigned k, Vector<float, N> values) {
    SplitFloats<N> parts = split_floats(values);
    put_converted(tile, line, k, parts.high);
    put_converted(tile, line, DEPTH + k, parts.low);
  }

  template <typename Term>
  DEVICE void for_each_term(Term term) {
    for_each_depth<Matrix, DEPTH>([&](int column) INLINED {
      term(DEPTH + column, column);
      term(column, column);
      term(column, DEPTH + column);
    });
  }
};

// Multiply-adds in fp32, which every GPU has.
using Fma = Direct<LaneMatrix<PlainInstructions, float>>;

#endif  // BROLLY_KERNELS_GEMM_MMA_H_
