// AmdMatrix<T>: this chip's matrix instructions as a Matrix of kernels/arch/mma.h.
//
// The instructions disagree on which rows of the result a lane holds. Each lane therefore loads the
// left row that makes its results come out as eight consecutive rows. That is also how the next
// product wants its right side, so attention's weights never leave the registers.
#ifndef BROLLY_KERNELS_ARCH_MMA_AMD_H_
#define BROLLY_KERNELS_ARCH_MMA_AMD_H_

#include "kernels/arch/amd_lanes.h"
#include "kernels/arch/bfloat_pieces.h"
#include "kernels/arch/mma.h"

template <typename T>
DEVICE Piece<T> round_sums(float8 sums) {
#if !defined(__gfx950__)
  if constexpr (__is_same(T, bfloat)) return nearly_round_to_bfloat<PIECE>(sums);
#endif
  return CONVERT(Piece<T>, sums);
}

// Instructions for which a lane supplies one piece of its row. The order of the columns does not
// matter, so long as both sides use the same.
template <typename T>
struct PieceMatrix {
  using Element = T;
  using Right = Piece<T>;
  static constexpr int DEPTH = SPAN;
  static constexpr bool IS_ONE_INSTRUCTION = true;

  template <typename Pieces>
  DEVICE Right right(Pieces piece_at) {
    return piece_at(lane_piece());
  }

  DEVICE Right right_from_sums(float8 sums, int) {
    return round_sums<T>(sums);
  }
};

#if defined(__GFX9__)

template <typename Piece>
DEVICE float4 mfma_pieces(Piece left, Piece right, float4 sums) {
#if defined(__gfx950__)
  return mfma_16x16x32(left, right, sums);
#else
  return mfma_16x16x16(left.hi, right.hi, mfma_16x16x16(left.lo, right.lo, sums));
#endif
}

DEVICE float4 mfma_pieces(float8 left, float8 right, float4 sums) {
  UNROLL for (int i = 0; i < PIECE; ++i) sums = mfma_16x16x4(left[i], right[i], sums);
  return sums;
}

// A span is two tiles, which take alternate runs of four rows.
template <typename T>
struct AmdMatrix : PieceMatrix<T> {
  template <int COLUMNS, int N>
  DEVICE void multiply(Tile<T, COLUMNS> tile, int row, int column, const Piece<T> (&rights)[N],
                       float8 (&sums)[N]) {
    row += lane_row() / 4 * PIECE + lane_row() % 4;
    Piece<T> low = tile.load(row, column / PIECE + lane_piece());
    Piece<T> high = tile.load(row + 4, column / PIECE + lane_piece());
    UNROLL for (int i = 0; i < N; ++i) {
      sums[i] =
          __builtin_shufflevector(mfma_pieces(low, rights[i], sums[i].lo),
                                  mfma_pieces(high, rights[i], sums[i].hi), 0, 1, 2, 3, 4, 5, 6, 7);
    }
  }
};

#elif defined(__GFX11__)

// A lane supplies both pieces of its row.
template <typename T>
struct AmdMatrix : PieceMatrix<T> {
  using Right = Vector<T, 16>;

  DEVICE Right join(Piece<T> low, Piece<T> high) {
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  }

  template <typename Pieces>
  DEVICE Right right(Pieces piece_at) {
    return join(piece_at(0), piece_at(1));
  }

  DEVICE Right right_from_sums(float8 sums, int) {
    uint4 own = BIT_CAST(uint4, round_sums<T>(sums));
    uint4 other;
    UNROLL for (int i = 0; i < 4; ++i) other[i] = swap_half_waves(own[i]);
    bool is_low = lane_piece() == 0;
    return join(BIT_CAST(Piece<T>, is_low ? own : other), BIT_CAST(Piece<T>, is_low ? other : own));
  }

  template <int COLUMNS, int N>
  DEVICE void multiply(Tile<T, COLUMNS> tile, int row, int column, const Right (&rights)[N],
                       float8 (&sums)[N]) {
    row += lane_row() % 2 * PIECE + lane_row() / 2;
    Right left = join(tile.load(row, column / PIECE), tile.load(row, column / PIECE + 1));
    UNROLL for (int i = 0; i < N; ++i) sums[i] = wmma_16x16x16(left, rights[i], sums[i]);
  }
};

#elif defined(__GFX12__)

template <typename T>
struct AmdMatrix : PieceMatrix<T> {
  template <int COLUMNS, int N>
  DEVICE void multiply(Tile<T, COLUMNS> tile, int row, int column, const Piece<T> (&rights)[N],
                       float8 (&sums)[N]) {
    Piece<T> left = tile.load(row + lane_row(), column / PIECE + lane_piece());
    UNROLL for (int i = 0; i < N; ++i) sums[i] = wmma_16x16x16(left, rights[i], sums[i]);
  }
};

#else

// RDNA2 has packed dot products only.
template <typename T>
using AmdMatrix = LaneMatrix<AmdInstructions, T>;

#endif

#endif  // BROLLY_KERNELS_ARCH_MMA_AMD_H_
