// The grouped GEMM of row-major weights, with the best instructions that the chip has for each
// type.
#include "kernels/experts/fp4.h"
#include "kernels/experts/grouped.h"
#include "kernels/gemm/overlapped.h"

#if IS_AMD
#include "kernels/arch/mma_amd.h"
template <typename T>
using ChipMatrix = AmdMatrix<T>;
#else
#include "kernels/gemm/mma_nvidia.h"
template <typename T>
using ChipMatrix = NvidiaMatrix<T>;
#endif

using MmaF16 = Direct<ChipMatrix<half>>;
using MmaSplit = Split<ChipMatrix<bfloat>>;
#if ON_AMPERE(1, 0) || ON_AMD_MATRIX(1, 0)
using MmaBf16 = Direct<ChipMatrix<bfloat>>;
#else
using MmaBf16 = Fma;
#endif

DEVICE half8 scale_codes(half8 codes, half scale) {
  return codes * scale;
}

DEVICE bfloat8 scale_codes(half8 codes, bfloat scale) {
  return CONVERT(bfloat8, CONVERT(float8, codes) * (float)scale);
}

// Loaded like integers of four bits.
template <typename T, typename Mma, int LINES>
struct StagedOperand<T, BROLLY_LOADER_FP4, OPERAND_B, Mma, LINES>
    : StagedOperand<T, BROLLY_LOADER_QUANTISED, OPERAND_B, Mma, LINES> {
  using Base = StagedOperand<T, BROLLY_LOADER_QUANTISED, OPERAND_B, Mma, LINES>;
  using Base::Base;

  DEVICE_METHOD void put(typename Mma::Operand tile) const {
    if (Base::line() >= LINES) return;
    UNROLL for (int i = 0; i < RUN_PIECES; ++i) {
      half8 codes = fp4_piece(this->run, i) * (half)FP4_DIVISOR;
      T scale = run_scale(this->weights, this->run, this->column, i);
      Mma::put(tile, Base::line(), Base::k() + i * PIECE, scale_codes(codes, scale));
    }
  }
};

template <typename T, brolly_loader_t LOADER, typename Mma, int M, int N, int STAGES>
DEVICE void grouped_gemm(const brolly_grouped_gemm_t& a) {
  begin_kernel();
  GroupedGemm g(a, LOADER);
  if (!g.take_job(block_x())) return;
  if constexpr (IS_AMD) {
    overlapped_gemm<T, LOADER, Mma, M, N, Mma::DEPTH>(g);
  } else {
    staged_gemm<T, LOADER, Mma, M, N, Mma::DEPTH, STAGES>(g);
  }
}

#undef INSTANCE
#define INSTANCE(name, type, loader, Mma, is_split, m, n, stages, blocks, rate) \
  KERNEL(name, THREADS, blocks, const brolly_grouped_gemm_t a) {                \
    grouped_gemm<ELEMENT(type), BROLLY_LOADER_##loader, Mma, m, n, stages>(a);  \
  }
#include "kernels/experts/staged.inc"
