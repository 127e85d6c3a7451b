// The product of two activations with mma.sync.
#include "kernels/gpu/nvidia/instructions.h"
#include "kernels/gpu/portable/matmul.h"

// A wave takes 64 rows and 32 columns. The order along the summed axis does not matter so long as
// both sides use the same, so a lane's piece serves two steps as it is. The lines of b are taken in
// the order that leaves a lane with eight adjacent columns.
struct MmaWaves {
  using T = half;
  static constexpr int ROWS = 128;
  float4 sums[4][4];

  DEVICE int own_row(int part) {
    return wave_index() / 4 * 64 + part * 8 + lane_index() / 4;
  }

  DEVICE int wave_column() {
    return wave_index() % 4 * 32;
  }

  DEVICE_METHOD void multiply(Tile<half, MATMUL_DEPTH> a, Tile<half, MATMUL_DEPTH> b) {
    int first_line = wave_column() + lane_index() / 8 * 8 + lane_index() / 4 % 2;
    NO_UNROLL for (int half_depth = 0; half_depth < 2; half_depth++) {
      int piece = lane_index() % 4 * 2 + half_depth;
      uint4 right[4];
      UNROLL for (int j = 0; j < 4; j++) right[j] = *(const uint4*)b.at(first_line + j * 2, piece);
      UNROLL for (int i = 0; i < 4; i++) {
        uint4 upper = *(const uint4*)a.at(own_row(i * 2), piece);
        uint4 lower = *(const uint4*)a.at(own_row(i * 2 + 1), piece);
        UNROLL for (int j = 0; j < 8; j++) {
          int word = j / 4 * 2;
          uint4 left = {upper[word], lower[word], upper[word + 1], lower[word + 1]};
          sums[i][j % 4] =
              multiply_tiles(left, right[j % 4][word], right[j % 4][word + 1], sums[i][j % 4]);
        }
      }
    }
  }

  template <typename Store>
  DEVICE_METHOD void drain(Store store) const {
    UNROLL for (int part = 0; part < 8; part++) {
      float8 piece;
      UNROLL for (int i = 0; i < PIECE; i++) piece[i] = sums[part / 2][i / 2][part % 2 * 2 + i % 2];
      store(own_row(part), wave_column() + lane_index() % 4 * PIECE, piece);
    }
  }
};

KERNEL(mma_matmul, THREADS, 1, const brolly_tiled_matmul_t p) {
  multiply_activations<MmaWaves>(p);
}
