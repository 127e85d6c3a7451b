// A Matrix of kernels/arch/mma.h for float32, made of one for bf16 as kernels/gemm/split.h says.
#ifndef BROLLY_KERNELS_ATTENTION_SPLIT_MATRIX_H_
#define BROLLY_KERNELS_ATTENTION_SPLIT_MATRIX_H_

#include "kernels/gemm/mma.h"

// In the memory of a tile of floats, each row holds its high parts and then its low ones.
template <int COLUMNS>
DEVICE Tile<bfloat, 2 * COLUMNS> parts_of(Tile<float, COLUMNS> tile) {
  return {(bfloat*)tile.elements};
}

template <typename Inner>
struct SplitMatrix {
  using Element = float;
  static constexpr int DEPTH = Inner::DEPTH;
  static constexpr bool IS_ONE_INSTRUCTION = true;

  struct Right {
    typename Inner::Right high;
    typename Inner::Right low;
  };

  template <typename Pieces>
  DEVICE Right right(Pieces piece_at) {
    return {Inner::right([&](int i) INLINED { return split_floats<PIECE>(piece_at(i)).high; }),
            Inner::right([&](int i) INLINED { return split_floats<PIECE>(piece_at(i)).low; })};
  }

  // The sums are a softmax's weights, and so finite.
  DEVICE Right right_from_sums(float8 sums, int column) {
    float8 high;
    round_to_bfloat<PIECE>(sums, high);
    return {Inner::right_from_sums(high, column), Inner::right_from_sums(sums - high, column)};
  }

  // NVIDIA's instruction truncates what it adds to, which over thousands of keys would cost more
  // than the split does. So there each step starts from zero.
  template <int COLUMNS, int N>
  DEVICE void multiply(Tile<float, COLUMNS> tile, int row, int column, const Right (&rights)[N],
                       float8 (&sums)[N]) {
    typename Inner::Right highs[N], lows[N];
    float8 step[N];
    UNROLL for (int i = 0; i < N; ++i) {
      highs[i] = rights[i].high;
      lows[i] = rights[i].low;
      step[i] = IS_AMD ? sums[i] : 0;
    }
    Inner::multiply(parts_of(tile), row, COLUMNS + column, highs, step);
    Inner::multiply(parts_of(tile), row, column, lows, step);
    Inner::multiply(parts_of(tile), row, column, highs, step);
    UNROLL for (int i = 0; i < N; ++i) sums[i] = IS_AMD ? step[i] : sums[i] + step[i];
  }
};

template <typename Inner>
struct Lanes<SplitMatrix<Inner>> : Lanes<Inner> {};

// How pieces enter the tiles that a Matrix multiplies.
template <typename Matrix>
struct Staging {
  using T = typename Matrix::Element;
  static constexpr int PARTS = 1;  // of each element

  template <int COLUMNS>
  DEVICE void put(Tile<T, COLUMNS> tile, unsigned row, unsigned piece, Piece<T> values) {
    store_aligned(tile.at(row, piece), values);
  }

  // As stage_transposed.
  template <int COLUMNS, int N>
  DEVICE void put_transposed(Tile<T, COLUMNS> tile, unsigned row, unsigned column,
                             const Piece<T> (&pieces)[N]) {
    stage_transposed(tile, row, column, pieces);
  }
};

template <typename Inner>
struct Staging<SplitMatrix<Inner>> {
  static constexpr int PARTS = 2;

  template <int COLUMNS>
  DEVICE void put(Tile<float, COLUMNS> tile, unsigned row, unsigned piece, float8 values) {
    SplitFloats<PIECE> parts = split_floats<PIECE>(values);
    store_aligned(parts_of(tile).at(row, piece), parts.high);
    store_aligned(parts_of(tile).at(row, COLUMNS / PIECE + piece), parts.low);
  }

  template <int COLUMNS, int N>
  DEVICE void put_transposed(Tile<float, COLUMNS> tile, unsigned row, unsigned column,
                             const float8 (&pieces)[N]) {
    bfloat8 highs[N], lows[N];
    UNROLL for (int i = 0; i < N; ++i) {
      SplitFloats<PIECE> parts = split_floats<PIECE>(pieces[i]);
      highs[i] = parts.high;
      lows[i] = parts.low;
    }
    stage_transposed(parts_of(tile), row, column, highs);
    stage_transposed(parts_of(tile), row, COLUMNS + column, lows);
  }
};

#endif  // BROLLY_KERNELS_ATTENTION_SPLIT_MATRIX_H_
