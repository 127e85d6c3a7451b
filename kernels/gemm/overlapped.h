// The staged GEMM's main loop for AMD. A step has one barrier and few branches, so the compiler can
// put the decoding and the stores of the next step between this one's matrix instructions.
#ifndef BROLLY_KERNELS_GEMM_OVERLAPPED_H_
#define BROLLY_KERNELS_GEMM_OVERLAPPED_H_

#include "kernels/gemm/staged.h"

// Step s is multiplied while step s + 1 moves from registers to the other of two stages, and step
// s + 2 is loaded. The operands are as in staged.h.
template <brolly_loader_t LOADER, typename Mma, int M, int N, typename A, typename B, typename Sums>
DEVICE void overlap_steps(A& a, B& b, Sums& sums, int steps) {
  using Tile = typename Mma::Operand;
  auto a_tile = [](int step) INLINED {
    return Tile{(decltype(Tile::elements))dynamic_shared() + (step & 1) * (M + N) * Tile::WIDTH};
  };
  auto b_tile = [&](int step) INLINED { return Tile{a_tile(step).elements + M * Tile::WIDTH}; };
  auto advance = [&](int step) INLINED {
    a.put(a_tile(step));
    a.load(step + 1 < steps);
    // An image's addresses take long to work out, and the compiler would put off its loads.
    if (LOADER == BROLLY_LOADER_IM2COL) end_region();
    b.put(b_tile(step));
    b.load(step + 1 < steps);
  };
  a.load();
  b.load();
  advance(0);
  NO_UNROLL for (int step = 0; step < steps; ++step) {
    shared_barrier();  // this stage is whole, and nobody still reads the other
    sums.multiply(a_tile(step), b_tile(step), [&](int term) INLINED {
      if (term == 0) advance(step + 1);
    });
  }
}

template <typename T, brolly_loader_t LOADER, typename Mma, int M, int N, int DEPTH,
          typename Problem>
DEVICE void overlapped_gemm(const Problem& g) {
  static_assert(DEPTH == Mma::DEPTH);
  begin_kernel();
  Job job = find_job<LOADER, M, N, DEPTH>(g, block_x());
  StagedOperand<T, LOADER, OPERAND_A, Mma, M> a(g, job, /*may_transpose=*/false);
  StagedOperand<T, LOADER, OPERAND_B, Mma, N> b(g, job, N <= BROLLY_MOST_TRANSPOSED_LINES);
  StagedSums<Mma, M, N> sums = {};
  specialise(LOADER == BROLLY_LOADER_QUANTISED && g.rows.bits == 4,
             [&]() INLINED { overlap_steps<LOADER, Mma, M, N>(a, b, sums, job.steps); });
  if (g.schedule.counters && !sums.join(g.schedule, job)) return;
  sums.template store<T, LOADER>(g, job);
}

// On CDNA the widest tile is alone in shared memory, and so may take all the registers.
#undef INSTANCE
#define INSTANCE(name, type, loader, Mma, m, n, depth, blocks, rate)                          \
  KERNEL(name, THREADS, WAVE_SIZE == 64 && (n) > 128 ? 1 : (blocks), const brolly_gemm_t g) { \
    overlapped_gemm<ELEMENT(type), BROLLY_LOADER_##loader, Mma, m, n, depth>(g);              \
  }

#endif  // BROLLY_KERNELS_GEMM_OVERLAPPED_H_
