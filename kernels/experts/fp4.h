// FP4 weights in the row-major layout.
#ifndef BROLLY_KERNELS_EXPERTS_FP4_H_
#define BROLLY_KERNELS_EXPERTS_FP4_H_

#include "kernels/gemm/fp4.h"
#include "kernels/gemm/row_major_codec.h"

// A piece's codes, over FP4_DIVISOR.
template <typename T, int PIECES>
DEVICE half8 fp4_piece(const Run<T, PIECES>& run, int piece) {
  uint4 pairs;
  UNROLL for (int i = 0; i < 4; ++i) pairs[i] = widen_fp4(run.loads[0][piece], i);
  return BIT_CAST(half8, pairs);
}

#endif  // BROLLY_KERNELS_EXPERTS_FP4_H_
