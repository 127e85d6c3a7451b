// mma.sync as a Matrix of kernels/arch/mma.h, for the staged GEMM and float32 attention.
#ifndef BROLLY_KERNELS_GEMM_MMA_NVIDIA_H_
#define BROLLY_KERNELS_GEMM_MMA_NVIDIA_H_

#include "kernels/arch/nvidia.h"
#include "kernels/gemm/mma.h"

// Its right side has eight rows. The order along k does not matter so long
// as both sides use the same, so a lane's piece serves two instructions as it is. Rows are taken in
// the order that gives a lane eight adjacent sums and avoids bank conflicts.
template <typename T>
struct NvidiaMatrix {
  using Element = T;
  using Right = uint4;
  static constexpr int DEPTH = 32;
  static constexpr bool IS_ONE_INSTRUCTION = true;

  template <typename Pieces>
  DEVICE Right right(Pieces piece_at) {
    return BIT_CAST(uint4, piece_at(lane_index() % 4));
  }

  DEVICE Right right_from_sums(float8 sums, int) {
    return BIT_CAST(uint4, CONVERT(Piece<T>, sums));
  }

  template <int COLUMNS, int N>
  DEVICE void multiply(Tile<T, COLUMNS> tile, int row, int column, const Right (&rights)[N],
                       float8 (&sums)[N]) {
    uint4 lefts[4];
    UNROLL for (int j = 0; j < 4; ++j) {
      lefts[j] =
          *(const uint4*)tile.at(row + lane_index() / 4 * 4 + j, column / PIECE + lane_index() % 4);
    }
    UNROLL for (int word = 0; word < 4; word += 2) {
      UNROLL for (int i = 0; i < N; i += 2) {
        uint4 both = {rights[i][word], rights[i + 1][word], rights[i][word + 1],
                      rights[i + 1][word + 1]};
        UNROLL for (int j = 0; j < 4; ++j) {
          float4 c = {sums[i][j], sums[i][4 + j], sums[i + 1][j], sums[i + 1][4 + j]};
          c = multiply_tiles<T>(both, lefts[j][word], lefts[j][word + 1], c);
          UNROLL for (int e = 0; e < 4; ++e) sums[i + e / 2][e % 2 * 4 + j] = c[e];
        }
      }
    }
  }
};

template <typename T>
struct Lanes<NvidiaMatrix<T>> {
  static constexpr int RIGHTS = 8;
  static constexpr int LEFTS = 32;
  static constexpr int PIECE_STRIDE = 1;

  DEVICE int row() {
    return lane_index() / 8 + lane_index() / 4 % 2 * 4;
  }

  DEVICE int piece() {
    return lane_index() % 4;
  }
};

#endif  // BROLLY_KERNELS_GEMM_MMA_NVIDIA_H_
