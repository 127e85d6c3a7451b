// The main loop of the GEMM of codes for any GPU. A step's operands wait in registers while the
// step before is multiplied, and a's become signed on their way to shared memory.
#ifndef BROLLY_KERNELS_INTEGER_STAGED_H_
#define BROLLY_KERNELS_INTEGER_STAGED_H_

#include "kernels/integer/gemm.h"

// A step that is not wanted may lie past the operand's end.
template <typename Pieces>
DEVICE void load_pieces(Pieces& from, bool is_wanted, uint4 (&pieces)[Pieces::LOADS]) {
  from.loader.step([&](int i, const half* at, bool exists) INLINED {
    pieces[i] = BIT_CAST(uint4, load_if_exists(at, exists && is_wanted));
    if (Pieces::IS_IMAGE) pieces[i] |= exists ? 0 : from.fill;
  });
}

template <brolly_loader_t LOADER, typename Matrix, int M, int N, int STAGES>
DEVICE void staged_integer_gemm(const brolly_integer_gemm_t& p) {
  using A = CodePieces<LOADER, OPERAND_A, M>;
  using B = CodePieces<LOADER, OPERAND_B, N>;
  static_assert(STAGES == 2);
  begin_kernel();
  Job job = find_job<LOADER, M, N, PAIRS>(p.gemm, block_x());
  A a(p, job);
  B b(p, job);
  uint4 a_pieces[A::LOADS];
  uint4 b_pieces[B::LOADS];
  load_pieces(b, true, b_pieces);
  load_pieces(a, true, a_pieces);
  CodeSums<Matrix, M, N> sums = {};
  NO_UNROLL for (int step = 0; step < job.steps; ++step) {
    CodeStage stage = find_stage<M, N>(step % STAGES);
    UNROLL for (int i = 0; i < B::LOADS; ++i) * B::place(stage.b, i) = b_pieces[i];
    UNROLL for (int i = 0; i < A::LOADS; ++i) * A::place(stage.a, i) = a_pieces[i] ^= sign_flip(p);
    if (p.codes.needs_a_sums) {
      UNROLL for (int i = 0; i < A::LOADS; ++i) {
        sums.a_sums[i] = dot16(a_pieces[i], EVERY_BYTE, sums.a_sums[i]);
      }
    }
    load_pieces(b, step + 1 < job.steps, b_pieces);
    load_pieces(a, step + 1 < job.steps, a_pieces);
    shared_barrier();  // this stage is whole, and nobody still reads the other
    sums.multiply(stage, 0);
  }
  finish_code_tile<BROLLY_STAGED_SUM_ROWS>(
      p, job, sums, [&]() INLINED { return load_code_outputs<LOADER, N>(p, job); });
}

// The unit defines IntegerMatrix.
#define INSTANCE(name, loader, m, n, stages, blocks, rate)                       \
  KERNEL(name, THREADS, blocks, const brolly_integer_gemm_t p) {                 \
    staged_integer_gemm<BROLLY_LOADER_##loader, IntegerMatrix, m, n, stages>(p); \
  }

#endif  // BROLLY_KERNELS_INTEGER_STAGED_H_
