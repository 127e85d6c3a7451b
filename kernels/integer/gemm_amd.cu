// The GEMM of codes with MFMA or WMMA.
#include "kernels/integer/staged.h"

#if !defined(__GFX10__)
struct IntegerMatrix {
#if defined(__GFX11__)
  static constexpr int DEPTH = 1;
#else
  static constexpr int DEPTH = WAVE_SIZE / SIDE;
#endif
  // Unrolled, RDNA 3's many steps have their loads hoisted until they spill.
  static constexpr bool IS_ONE_INSTRUCTION = DEPTH > 1;

  DEVICE int left_line(int e) {
    return DEPTH == 1 ? 2 * e + lane_piece() : lane_piece() * LANE_SUMS + e;
  }

  DEVICE int right_line(int) {
    return lane_row();
  }

  DEVICE uint4 left(CodeTile tile, int line, int piece) {
    return load_codes(tile, line + lane_row(), piece + lane_piece() % DEPTH);
  }

  DEVICE uint4 right(CodeTile tile, int line, int piece) {
    return left(tile, line, piece);
  }

  DEVICE TileSums multiply(uint4 b, uint4 a, TileSums sums) {
    return multiply_codes(b, a, sums);
  }
};
#endif

#include "kernels/integer/gemm_amd.inc"
