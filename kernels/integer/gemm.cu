// The GEMM of codes with dot products of four bytes, which every GPU has.
#include "kernels/integer/staged.h"

struct IntegerMatrix {
  static constexpr int DEPTH = 1;
  static constexpr bool IS_ONE_INSTRUCTION = false;

  struct Left {
    uint4 lines[LANE_SUMS];
  };

  DEVICE int left_line(int e) {
    return lane_piece() * LANE_SUMS + e;
  }

  DEVICE int right_line(int) {
    return lane_row();
  }

  DEVICE Left left(CodeTile tile, int line, int piece) {
    Left own;
    UNROLL for (int e = 0; e < LANE_SUMS; ++e) {
      own.lines[e] = load_codes(tile, line + left_line(e), piece);
    }
    return own;
  }

  DEVICE uint4 right(CodeTile tile, int line, int piece) {
    return load_codes(tile, line + lane_row(), piece);
  }

  DEVICE TileSums multiply(const Left& b, uint4 a, TileSums sums) {
    UNROLL for (int e = 0; e < LANE_SUMS; ++e) sums[e] = (int32_t)dot16(b.lines[e], a, sums[e]);
    return sums;
  }
};

#include "kernels/integer/gemm.inc"
