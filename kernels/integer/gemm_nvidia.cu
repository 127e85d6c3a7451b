// The GEMM of codes with mma.sync, from a ring of stages that cp.async fills.
#include "kernels/arch/nvidia.h"
#include "kernels/integer/gemm.h"

// The right side is two instructions' eight lines, and each has four of the sums.
struct IntegerMatrix {
  static constexpr int DEPTH = 2;
  static constexpr bool IS_ONE_INSTRUCTION = true;

  DEVICE int left_line(int e) {
    return lane_index() / 4 + e % 4 / 2 * 8;
  }

  DEVICE int right_line(int e) {
    return lane_index() % 4 * 2 + e % 2 + e / 4 * 8;
  }

  DEVICE uint4 left(CodeTile tile, int line, int piece) {
    return load_matrices(tile.at(line + lane_row(), piece + lane_piece()));
  }

  DEVICE uint4 right(CodeTile tile, int line, int piece) {
    return load_matrices(
        tile.at(line + lane_index() % 8 + lane_piece() * 8, piece + lane_row() / 8));
  }

  DEVICE TileSums multiply(uint4 b, uint4 a, TileSums sums) {
    sums.lo = multiply_codes(b, a.lo, sums.lo);
    sums.hi = multiply_codes(b, a.hi, sums.hi);
    return sums;
  }
};

// cp.async fills a piece only with zeros, so an image's padding is a plain store.
template <typename Pieces>
DEVICE void start_copies(Pieces& from, CodeTile tile) {
  from.loader.step([&](int i, const half* at, bool exists) INLINED {
    if (Pieces::IS_IMAGE && !exists) {
      *Pieces::place(tile, i) = from.fill;
    } else {
      copy_async(Pieces::place(tile, i), at, exists);
    }
  });
}

template <brolly_loader_t LOADER, int M, int N, int STAGES>
DEVICE void multistage_integer_gemm(const brolly_integer_gemm_t& p) {
  using A = CodePieces<LOADER, OPERAND_A, M>;
  Job job = find_job<LOADER, M, N, PAIRS>(p.gemm, block_x());
  CodePieces<LOADER, OPERAND_B, N> b(p, job);
  if (!p.gemm.b.is_weight) wait_for_previous_kernel();
  UNROLL for (int step = 0; step < STAGES - 1; ++step) {
    if (step < job.steps) start_copies(b, find_stage<M, N>(step).b);
  }
  wait_for_previous_kernel();
  A a(p, job);
  UNROLL for (int step = 0; step < STAGES - 1; ++step) {
    if (step < job.steps) start_copies(a, find_stage<M, N>(step).a);
    commit_copies();
  }
  // Small tiles are bound by latency, and have the registers to load the epilogue's operands now.
  constexpr bool LOADS_EARLY = M * N <= 64 * 64;
  auto load_outputs = [&]() INLINED { return load_code_outputs<LOADER, N>(p, job); };
  auto early = load_outputs();
  CodeSums<IntegerMatrix, M, N> sums = {};
  int index = 0;
  NO_UNROLL for (int left = job.steps; left > 0; --left) {
    wait_for_copies<STAGES - 2>();
    block_barrier();  // this stage is whole, and the one before it is free
    if (left >= STAGES) {
      CodeStage before = find_stage<M, N>(index ? index - 1 : STAGES - 1);
      start_copies(b, before.b);
      start_copies(a, before.a);
    }
    commit_copies();
    CodeStage stage = find_stage<M, N>(index);
    sums.multiply(stage, sign_flip(p));
    if (p.codes.needs_a_sums) {
      UNROLL for (int i = 0; i < A::LOADS; ++i) {
        sums.a_sums[i] = dot16(*A::place(stage.a, i) ^ sign_flip(p), EVERY_BYTE, sums.a_sums[i]);
      }
    }
    index = index == STAGES - 1 ? 0 : index + 1;
  }
  // Earlier, the next kernel's blocks would only have taken the room of this one's.
  allow_next_kernel();
  // Finding the job again spares the loop its registers.
  job = find_job<LOADER, M, N, PAIRS>(p.gemm, (int)in_register(block_x()));
  finish_code_tile<M>(p, job, sums, [&]() INLINED { return LOADS_EARLY ? early : load_outputs(); });
}

#define INSTANCE(name, loader, m, n, stages, blocks, rate)            \
  KERNEL(name, THREADS, blocks, const brolly_integer_gemm_t p) {      \
    multistage_integer_gemm<BROLLY_LOADER_##loader, m, n, stages>(p); \
  }

#include "kernels/integer/gemm_nvidia.inc"
