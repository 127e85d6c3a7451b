// Tiles in shared memory, and their products on a GPU whose matrix instructions we do not use.
//
// Tiled kernels take a Matrix type. A wave multiplies SPAN rows of a shared tile (the left side) by
// 16 rows of the right side, transposed, DEPTH columns at a time. Whatever the instruction, a lane
// ends up with a float8: left rows 8 * lane_piece() onwards, times right row lane_row().
//
//   Right                          a lane's share of DEPTH columns of the right side
//   right(piece_at)                builds it, given a function from index to piece of the lane's
//   row right_from_sums(sums, column)  builds it from a result, whose left rows become the columns
//   multiply(tile, row, column, rights, sums)  adds the products with several right sides
#ifndef BROLLY_KERNELS_ARCH_MMA_H_
#define BROLLY_KERNELS_ARCH_MMA_H_

#include "kernels/arch/pieces.h"

constexpr int RIGHT_ROWS = 16;
constexpr int SPAN = WAVE_SIZE / RIGHT_ROWS * PIECE;

DEVICE int lane_row(void) {
  return (int)((unsigned)lane_index() % RIGHT_ROWS);
}

DEVICE int lane_piece(void) {
  return (int)((unsigned)lane_index() / RIGHT_ROWS);
}

// Each row permutes its pieces, so that the rows which lanes read together (eight in a run, or two
// runs of four that are eight apart) fall on different banks without padding.
template <typename T, int COLUMNS>
struct Tile {
  static constexpr int WIDTH = COLUMNS;

  T* elements;

  DEVICE_METHOD T* at(unsigned row, unsigned piece) const {
    // Rows shorter than the 128 bytes of the banks lie side by side, and share a permutation.
    constexpr unsigned SHARING = COLUMNS * sizeof(T) < 128 ? 128 / (COLUMNS * sizeof(T)) : 1;
    unsigned permutation =
        (row ^ (row >> 1 & 4)) / (IS_AMD ? SHARING : 1) % (COLUMNS < 64 ? COLUMNS / PIECE : 8);
    return elements + row * COLUMNS + (piece ^ permutation) * PIECE;
  }

  DEVICE_METHOD Piece<T> load(int row, int piece) const {
    return load_aligned(at(row, piece));
  }
};

template <typename Instructions, typename T>
struct LaneMatrix {
  using Element = T;
  using Right = Piece<T>;
  static constexpr int DEPTH = PIECE;
  // Each step is many instructions, so loops over the depth stay rolled.
  static constexpr bool IS_ONE_INSTRUCTION = false;

  template <typename Pieces>
  DEVICE Right right(Pieces piece_at) {
    return piece_at(0);
  }

  DEVICE Right right_from_sums(float8 sums, int column) {
    int source_lane = column / PIECE * RIGHT_ROWS + lane_row();
    UNROLL for (int i = 0; i < PIECE; ++i) sums[i] = shuffle(sums[i], source_lane);
    return CONVERT(Right, sums);
  }

  template <int COLUMNS, int N>
  DEVICE void multiply(Tile<T, COLUMNS> tile, int row, int column, const Right (&rights)[N],
                       float8 (&sums)[N]) {
    UNROLL for (int i = 0; i < PIECE; ++i) {
      Piece<T> left = tile.load(row + lane_piece() * PIECE + i, column / PIECE);
      UNROLL for (int j = 0; j < N; ++j) sums[j][i] =
          Instructions::dot(left, rights[j], sums[j][i]);
    }
  }
};

// Calls step(column) for every DEPTH of COLUMNS columns.
template <typename Matrix, int COLUMNS, typename Step>
DEVICE void for_each_depth(Step step) {
  if constexpr (Matrix::IS_ONE_INSTRUCTION) {
    UNROLL for (int column = 0; column < COLUMNS; column += Matrix::DEPTH) step(column);
  } else {
    NO_UNROLL for (int column = 0; column < COLUMNS; column += Matrix::DEPTH) step(column);
  }
}

// Adds the products of two spans of `left`, from `left_row` on, with the lane's rows of `right`,
// which are RIGHT_ROWS apart from `right_row` on.
template <typename Matrix, typename T, int COLUMNS, int RIGHTS>
DEVICE void multiply_spans(Tile<T, COLUMNS> left, int left_row, Tile<T, COLUMNS> right,
                           int right_row, float8 (&sums)[2][RIGHTS]) {
  for_each_depth<Matrix, COLUMNS>([&](int column) INLINED {
    typename Matrix::Right rights[RIGHTS];
    UNROLL for (int i = 0; i < RIGHTS; ++i) {
      rights[i] = Matrix::right([&](int piece) INLINED {
        return right.load(right_row + i * RIGHT_ROWS, column / PIECE + piece);
      });
    }
    UNROLL for (int side = 0; side < 2; ++side) {
      Matrix::multiply(left, left_row + side * SPAN, column, rights, sums[side]);
    }
  });
}

// Piece i becomes column `column` + i of the eight rows from `row` on.
template <typename T, int COLUMNS, int N>
DEVICE void stage_transposed(Tile<T, COLUMNS> tile, unsigned row, unsigned column,
                             const Piece<T> (&pieces)[N]) {
  UNROLL for (int j = 0; j < PIECE; ++j) {
    Vector<T, N> across;
    UNROLL for (int i = 0; i < N; ++i) across[i] = pieces[i][j];
    *(Vector<T, N>*)(tile.at(row + j, column / PIECE) + column % PIECE) = across;
  }
}

#endif  // BROLLY_KERNELS_ARCH_MMA_H_
