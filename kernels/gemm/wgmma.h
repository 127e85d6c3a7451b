// The GEMM main loop for Hopper. A block stays on its multiprocessor and takes job after job. One
// warpgroup fills a ring of stages, and runs ahead into the next job; two multiply.
#ifndef BROLLY_KERNELS_GEMM_WGMMA_H_
#define BROLLY_KERNELS_GEMM_WGMMA_H_

#include "kernels/arch/hopper_ring.h"
#include "kernels/gemm/operands_nvidia.h"
#include "kernels/gemm/split.h"

// Each tile of a packed weight comes by one bulk copy. The threads that start them are spread over
// the four waves.
template <typename Tiles>
struct BulkWeight : PackedReader<Tiles> {
  using Reader = PackedReader<Tiles>;
  static constexpr unsigned SPACING = FILLING_THREADS / Reader::TILES;

  unsigned copier;
  const unsigned char* next;

  DEVICE_METHOD BulkWeight(const brolly_gemm_t& gemm, const Job& job, unsigned thread, int wave)
      : Reader(gemm, wave),
        copier(thread),
        next(find_tile(gemm, job, (int)(thread / SPACING)) +
             (int64_t)(job.first_k / Tiles::DEPTH) * Reader::tile_bytes(gemm)) {}

  DEVICE_METHOD void start(unsigned char* stage, barrier_t* filled) {
    int bytes = Reader::tile_bytes(this->g);
    if (copier % SPACING == 0) {
      barrier_arrive_expecting(filled, bytes);
      copy_bulk(stage + copier / SPACING * bytes, next, bytes, filled);
    }
    skip(1);
  }

  DEVICE_METHOD void skip(int steps) {
    next += steps * Reader::tile_bytes(this->g);
  }
};

// Shared memory holds every stage of a, which keeps them aligned for wgmma, then those of b, and
// then the barriers.
template <typename Tiles>
DEVICE unsigned char* a_stage(int stage) {
  return dynamic_shared() + stage * Tiles::M * Tiles::DEPTH * 2;
}

template <typename Tiles>
DEVICE unsigned char* b_stage(const brolly_gemm_t& g, int stage) {
  int bytes = Tiles::N * Tiles::DEPTH * 2;
  if constexpr (Tiles::IS_PACKED) bytes = PackedReader<Tiles>::bytes(g);
  return a_stage<Tiles>(g.schedule.stages) + stage * bytes;
}

// A weight is a constant, so its first stages need not wait for the previous kernel. More of them
// would hold up a. Returns how many have started.
template <typename Tiles, typename B>
DEVICE int start_weight(const brolly_gemm_t& g, const Job& job, ring_t ring) {
  int steps = min(min(job.steps, ring.stages), Tiles::BITS == 16 ? 2 : 4);
  B b(g, job, filling_thread(), 0);
  NO_UNROLL for (int step = 0; step < steps; ++step, ring.advance()) {
    b.start(b_stage<Tiles>(g, ring.stage), ring.filled());
  }
  return steps;
}

// Other kinds of Problem have jobs that end before their tile does.
template <typename A>
DEVICE void end_at_job(const brolly_gemm_t&, const Job&, A&) {}

template <typename Tiles, typename A, typename B, typename Problem>
DEVICE void fill_stages(const Problem& g, const Job& job, int started, ring_t& ring) {
  A a(g, job, filling_thread(), 0);
  end_at_job(g, job, a);
  B b(g, job, filling_thread(), 0);
  if constexpr (Tiles::IS_PACKED) b.skip(started);
  NO_UNROLL for (int step = 0; step < job.steps; ++step, ring.advance()) {
    ring.wait_until_empty();
    if constexpr (Tiles::IS_PACKED) {
      if (step >= started) b.start(b_stage<Tiles>(g, ring.stage), ring.filled());
    } else {
      b.start(b_stage<Tiles>(g, ring.stage));
    }
    a.start(a_stage<Tiles>(ring.stage));
    barrier_arrive_after_copies(ring.filled());
  }
}

// Each filling wave has every fourth row of float32. Eight lanes then take two rows that are four
// apart, which the swizzle keeps on different banks.
template <typename Tiles>
DEVICE void split_stage(int stage) {
  using Layout = typename OperandA<Tiles, false>::Layout;
  unsigned own = Layout::offset(lane_index() / 4 * 4 + wave_index() % 4, lane_index() % 4);
  NO_UNROLL for (int row = 0; row < Tiles::M; row += WAVE_SIZE, own += WAVE_SIZE * 128) {
    split_in_place<true>(a_stage<Tiles>(stage) + own,
                         a_stage<Tiles>(stage) + Layout::moved(own, 0, 4));
  }
}

// Two steps of float32, read as if they were bf16, become the high parts and the low parts of one.
// Of each eight k, the lane then has t and t + 4, which is how a's pieces are ordered too.
DEVICE void split_fragments(uint4 (&fragments)[2][2]) {
  UNROLL for (int t = 0; t < 2; ++t) {
    uint4 first = fragments[0][t];
    uint4 second = fragments[1][t];
    SplitFloats<PIECE> parts = split_floats(
        BIT_CAST(float8, __builtin_shufflevector(first, second, 0, 2, 1, 3, 4, 6, 5, 7)));
    fragments[0][t] = BIT_CAST(uint4, parts.high);
    fragments[1][t] = BIT_CAST(uint4, parts.low);
  }
}

template <typename Tiles, typename A, typename B>
DEVICE void multiply_stages(const brolly_gemm_t& g, const Job& job, int wave, ring_t& ring,
                            typename Tiles::Sums& sums) {
  using Layout = typename A::Layout;
  constexpr bool TRANSPOSED = A::IS_TRANSPOSED;
  B b(g, job, 0, wave);
  int first_row = Tiles::wave_row(wave);
  unsigned own = TRANSPOSED ? Layout::offset(0, first_row / PIECE) : Layout::offset(first_row, 0);
  UNROLL for (int t = 0; t < 2; ++t) pin_registers(sums[t]);
  int previous_stage = -1;
  NO_UNROLL for (int left = job.steps; left > 0; --left, ring.advance()) {
    ring.wait_until_full();
    uint64_t a = describe_swizzled(a_stage<Tiles>(ring.stage) + own, A::ROWS * 128);
    // Two steps' fragments are read while the tensor cores work on the two before.
    UNROLL for (int first = 0; first < Tiles::STEPS; first += 2) {
      uint4 fragments[2][2];
      UNROLL for (int i = 0; i < 2; ++i) {
        b.read(b_stage<Tiles>(g, ring.stage), first + i, fragments[i]);
      }
      // One lane releases the stage for the wave, which must come after the reads of all.
      if (first + 2 == Tiles::STEPS) wave_barrier();
      if (Tiles::IS_SPLIT) split_fragments(fragments);
      UNROLL for (int i = 0; i < 2; ++i) pin_registers(fragments[i]);
      auto multiply = [&](const uint4(&tiles)[2], int step) INLINED {
        unsigned offset = TRANSPOSED ? Layout::offset(step * 16, 0) : Layout::offset(0, step * 2);
        UNROLL for (int t = 0; t < 2; ++t) {
          multiply_wide<!TRANSPOSED, typename Tiles::T>(tiles[t], a + offset / 16, sums[t]);
        }
      };
      begin_products();
      if constexpr (Tiles::IS_SPLIT) {
        multiply(fragments[1], first / 2);
        multiply(fragments[0], (Tiles::STEPS + first) / 2);
        multiply(fragments[0], first / 2);
      } else {
        UNROLL for (int i = 0; i < 2; ++i) multiply(fragments[i], first + i);
      }
      commit_products();
      wait_for_products<1>();
      if (first == 0 && previous_stage >= 0) ring.release(previous_stage);
    }
    previous_stage = ring.stage;
  }
  wait_for_products<0>();
  UNROLL for (int t = 0; t < 2; ++t) pin_registers(sums[t]);
  ring.release(previous_stage);
}

template <typename Tiles, typename Problem>
DEVICE Job find_wgmma_job(const Problem& g, int index) {
  return find_job<Tiles::LOADER, Tiles::M, Tiles::N, Tiles::DEPTH>(g, index);
}

template <typename Tiles, typename A, typename B, typename Problem>
DEVICE void fill_jobs(const Problem& g, ring_t ring) {
  int started = 0;
  if constexpr (Tiles::IS_PACKED) {
    if (block_x() < g.schedule.jobs) {
      started = start_weight<Tiles, B>(g, find_wgmma_job<Tiles>(g, block_x()), ring);
    }
  }
  wait_for_previous_kernel();
  for (int index = block_x(); index < g.schedule.jobs; index += g.schedule.blocks) {
    fill_stages<Tiles, A, B>(g, find_wgmma_job<Tiles>(g, index), started, ring);
    started = 0;
  }
  commit_copies();
  wait_for_copies<0>();
}

template <typename Tiles, typename A, typename B, typename Problem>
DEVICE void fill_split_jobs(const Problem& g, ring_t ring) {
  int a_copier = (lane_index() / 8 * 4 + wave_index() % 4) * 8 + lane_index() % 8;
  auto split = [](int stage) INLINED { split_stage<Tiles>(stage); };
  lagging_filler_t filler;
  wait_for_previous_kernel();
  for (int index = block_x(); index < g.schedule.jobs; index += g.schedule.blocks) {
    Job job = find_wgmma_job<Tiles>(g, index);
    A a(g, job, a_copier, 0);
    B b(g, job, filling_thread(), 0);
    NO_UNROLL for (int step = 0; step < job.steps; ++step, ring.advance()) {
      ring.wait_until_empty();
      a.start(a_stage<Tiles>(ring.stage));
      b.start(b_stage<Tiles>(g, ring.stage));
      filler.take_turn(ring, split);
    }
  }
  filler.finish(ring, split);
}

// Each way in which the operands lie has an epilogue of its own: were the sums of several loops to
// meet, ptxas would run the products one at a time.
template <typename Tiles, typename A, typename B, typename Problem>
DEVICE void multiply_jobs(const Problem& g, int wave, ring_t ring) {
  // Only a weight is gated, and none is transposed.
  constexpr bool MAY_GATE = !A::IS_TRANSPOSED && !B::IS_TRANSPOSED;
  for (int index = block_x(); index < g.schedule.jobs; index += g.schedule.blocks) {
    // Addresses that were kept from job to job would spill in the epilogue, and be read back in
    // every step.
    if (Tiles::LOADER == BROLLY_LOADER_IM2COL) wave = uniform_wave_index();
    Job job = find_wgmma_job<Tiles>(g, index);
    typename Tiles::Sums sums = {};
    multiply_stages<Tiles, A, B>(g, job, wave, ring, sums);
    float4 rows[Tiles::WAVE_M / 4];
    Tiles::gather_rows(sums, rows);
    store_sums<typename Tiles::Output, Tiles::LOADER, typename Tiles::Pattern, MAY_GATE>(
        g, job, Tiles::lane_row(wave), Tiles::lane_column(wave), rows);
  }
}

template <typename Tiles, typename Problem>
DEVICE void wgmma_gemm(const Problem& g) {
  static_assert(Tiles::SLICE_WAVES == MULTIPLYING_WAVES && Tiles::BANDS >= 4);
  // im2col keeps the corner of every row that a thread copies, and a small tile has room to spare.
  constexpr bool IS_IM2COL = Tiles::LOADER == BROLLY_LOADER_IM2COL;
  constexpr int FILLING_REGISTERS =
      40 + 16 * IS_IM2COL +
      16 * ((IS_IM2COL || Tiles::IS_SPLIT) && Tiles::M * Tiles::N < 128 * 256);
  allow_next_kernel();
  ring_t ring = create_ring(b_stage<Tiles>(g, g.schedule.stages), g.schedule.stages,
                            FILLING_THREADS + (Tiles::IS_PACKED ? Tiles::N / 16 : 0));
  int wave = uniform_wave_index();
  if (wave >= MULTIPLYING_WAVES) {
    give_up_registers<FILLING_REGISTERS>();
    with_operands<Tiles, BulkWeight<Tiles>>(g, [&](auto pair) INLINED {
      using Pair = decltype(pair);
      if constexpr (Tiles::IS_SPLIT) {
        fill_split_jobs<Tiles, typename Pair::First, typename Pair::Second>(g, ring);
      } else {
        fill_jobs<Tiles, typename Pair::First, typename Pair::Second>(g, ring);
      }
    });
  } else {
    take_registers<(504 - FILLING_REGISTERS) / 2>();
    wait_for_previous_kernel();
    with_operands<Tiles, BulkWeight<Tiles>>(g, [&](auto pair) INLINED {
      using Pair = decltype(pair);
      multiply_jobs<Tiles, typename Pair::First, typename Pair::Second>(g, wave, ring);
    });
  }
}

#define INSTANCE(name, type, loader, m, n, depth, rate)                                          \
  KERNEL(name, BROLLY_RING_THREADS, 1, const brolly_gemm_t g) {                                  \
    wgmma_gemm<Tiling<ELEMENT(type), BROLLY_LOADER_##loader, m, n, depth,                        \
                      (m) * (n) / BROLLY_BAND_ROWS / MULTIPLYING_WAVES, 1, FILLING_THREADS>>(g); \
  }

#endif  // BROLLY_KERNELS_GEMM_WGMMA_H_
