// The GEMM main loop for mma.sync: a ring of stages in shared memory, which every thread helps to
// fill with cp.async. A block takes one job.
#ifndef BROLLY_KERNELS_GEMM_MULTISTAGE_H_
#define BROLLY_KERNELS_GEMM_MULTISTAGE_H_

#include "kernels/gemm/operands_nvidia.h"

// An unquantised packed weight is a matrix whose rows are its tiles.
template <typename Tiles>
struct CopiedWeight : PackedReader<Tiles> {
  static constexpr int TILE_ELEMENTS = Tiles::DEPTH * 16;
  static constexpr unsigned TILE_PIECES = TILE_ELEMENTS / PIECE;
  static constexpr int TILE_STEP = Tiles::COPIERS / TILE_PIECES;

  StridedLoader<half, Tiles::N / 16 / TILE_STEP, TILE_ELEMENTS> loader;

  DEVICE_METHOD CopiedWeight(const brolly_gemm_t& gemm, const Job& job, unsigned copier, int wave)
      : PackedReader<Tiles>(gemm, wave) {
    int tile = job.column / 16 + (int)(copier / TILE_PIECES);
    int stride = gemm.units.units * BROLLY_UNIT_COLUMNS * 16;
    int column = job.first_k * 16 + (int)(copier % TILE_PIECES) * PIECE;
    loader = {(const half*)gemm.b.data + (int64_t)tile * stride + column,
              stride,
              TILE_STEP,
              gemm.units.tiles - tile,
              stride - column,
              false};
  }

  DEVICE_METHOD void start(unsigned char* stage) {
    loader.step([&](int i, const half* at, bool exists) INLINED {
      copy_async(stage + (i * Tiles::COPIERS + thread_index()) * 16, at, exists);
    });
  }
};

// No two waves share a band, so a quantised weight goes straight to registers, a unit ahead. That
// leaves the shared memory of small chips to the activations.
template <typename Tiles>
struct HeldWeight {
  static_assert(Tiles::DEPTH == BROLLY_UNIT_COLUMNS && Tiles::M == Tiles::WAVE_M);

  const brolly_unit_layout_t& layout;
  const unsigned char* packed[2];
  unit_t<Tiles::BITS> next[2];
  unit_t<Tiles::BITS> units[2];
  uint4 quarters[2][2];

  DEVICE_METHOD HeldWeight(const brolly_gemm_t& g, const Job& job, int, int wave)
      : layout(g.units), next(), units(), quarters() {
    UNROLL for (int t = 0; t < 2; ++t) {
      packed[t] = find_tile(g, job, Tiles::band(wave) * 2 + t) +
                  (int64_t)(job.first_k / BROLLY_UNIT_COLUMNS) * layout.unit_bytes;
    }
  }

  DEVICE int bytes(const brolly_gemm_t&) {
    return 0;
  }

  // Comes after the first read of the unit before.
  DEVICE_METHOD void start(unsigned char*) {
    UNROLL for (int t = 0; t < 2; ++t) {
      load_unit(next[t], packed[t], layout.group_shift, layout.has_zero_points);
      packed[t] += layout.unit_bytes;
    }
  }

  DEVICE_METHOD void read(const unsigned char*, int step, uint4 (&out)[2]) {
    UNROLL for (int t = 0; t < 2; ++t) {
      if (step == 0) units[t] = next[t];
      if (step % 2 == 0)
        dequantise_quarter<Tiles::IS_FP4, typename Tiles::T>(units[t], step / 2, true, quarters[t]);
      out[t] = quarters[t][step % 2];
    }
  }
};

template <typename Tiles>
using MultistageWeight =
    typename Choose<Tiles::BITS == 16, CopiedWeight<Tiles>, HeldWeight<Tiles>>::Type;

constexpr int CACHE_LINE = 128;

// The blocks of a column of tiles share the work of bringing its weights to the L2 cache.
template <typename Tiles>
DEVICE void prefetch_weight(const brolly_gemm_t& g, const Job& job) {
  constexpr int BLOCK_BYTES = Tiles::COPIERS * CACHE_LINE;
  int64_t tile_bytes = (int64_t)g.units.units * g.units.unit_bytes;
  int64_t end = min((job.column + Tiles::N) / 16, g.units.tiles) * tile_bytes;
  int64_t step = (int64_t)divide_up<unsigned>(g.m, Tiles::M) * BLOCK_BYTES;
  int64_t at = job.column / 16 * tile_bytes + (int64_t)(job.row / Tiles::M) * BLOCK_BYTES;
  for (at += thread_index() * CACHE_LINE; at < end; at += step) {
    prefetch((const unsigned char*)g.b.data + at);
  }
}

template <typename Tiles>
DEVICE void prefetch_residual(const brolly_gemm_t& g, const Job& job) {
  constexpr int LINE = CACHE_LINE / 2;
  constexpr unsigned LINES = (Tiles::N + LINE - 1) / LINE;
  for (unsigned i = thread_index(); i < Tiles::M * LINES; i += Tiles::COPIERS) {
    OutputPlace place =
        find_outputs<false>(g, Tiles::LOADER == BROLLY_LOADER_IM2COL, job.batch,
                            job.row + (int)(i / LINES), g.m, job.column + (int)(i % LINES) * LINE);
    if (place.rows > 0 && place.columns > 0) prefetch((const half*)g.epilogue.residual + place.at);
  }
}

// `meanwhile` runs once the first copies are under way.
template <typename Tiles, int STAGES, typename A, typename B, typename Meanwhile>
DEVICE void multistage_loop(const brolly_gemm_t& g, const Job& job, typename Tiles::Sums& sums,
                            Meanwhile meanwhile) {
  static_assert(Tiles::BITS == 16 || STAGES == 2);
  auto a_stage = [&](int stage)
                     INLINED { return dynamic_shared() + stage * (A::bytes(g) + B::bytes(g)); };
  auto b_stage = [&](int stage) INLINED { return a_stage(stage) + A::bytes(g); };
  B b(g, job, thread_index(), wave_index());
  if (!Tiles::IS_PACKED && !g.b.is_weight) wait_for_previous_kernel();
  UNROLL for (int step = 0; step < STAGES - 1; ++step) {
    if (step < job.steps) b.start(b_stage(step));
  }
  if (Tiles::IS_PACKED && Tiles::SLICES > 1 && !g.schedule.partials) prefetch_weight<Tiles>(g, job);
  A a(g, job, thread_index(), wave_index());
  wait_for_previous_kernel();
  UNROLL for (int step = 0; step < STAGES - 1; ++step) {
    if (step < job.steps) a.start(a_stage(step));
    commit_copies();
  }
  meanwhile();

  int stage = 0;
  NO_UNROLL for (int left = job.steps; left > 0; --left) {
    wait_for_copies<STAGES - 2>();
    block_barrier();  // this stage is whole, and the one before it is free
    auto refill = [&]() INLINED {
      if (left < STAGES) return;
      b.start(b_stage(stage ? stage - 1 : STAGES - 1));
      a.start(a_stage(stage ? stage - 1 : STAGES - 1));
    };
    if (Tiles::STEPS == 1) refill();
    UNROLL for (int step = 0; step < Tiles::STEPS; ++step) {
      uint4 first[2];
      uint4 second[Tiles::WAVE_M / 16];
      b.read(b_stage(stage), step, first);
      a.read(a_stage(stage), step, second);
      UNROLL for (int i = 0; i < Tiles::WAVE_M / 8; ++i) {
        UNROLL for (int t = 0; t < 2; ++t) {
          sums[t][i] = multiply_tiles<typename Tiles::T>(first[t], second[i / 2][i % 2 * 2],
                                                         second[i / 2][i % 2 * 2 + 1], sums[t][i]);
        }
      }
      // The addresses are worked out while the first products run.
      if (Tiles::STEPS > 1 && step == 0) refill();
    }
    commit_copies();
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }
}

template <typename Tiles, int STAGES, typename Meanwhile>
DEVICE void multiply_job(const brolly_gemm_t& g, const Job& job, float4 (&rows)[Tiles::WAVE_M / 4],
                         Meanwhile meanwhile) {
  typename Tiles::Sums sums = {};
  with_operands<Tiles, MultistageWeight<Tiles>>(g, [&](auto pair) INLINED {
    using Pair = decltype(pair);
    multistage_loop<Tiles, STAGES, typename Pair::First, typename Pair::Second>(g, job, sums,
                                                                                meanwhile);
  });
  Tiles::gather_rows(sums, rows);
}

template <typename Tiles, int STAGES, typename Problem>
DEVICE void unsliced_gemm(const Problem& g) {
  auto find = [&](int index) INLINED {
    return find_job<Tiles::LOADER, Tiles::M, Tiles::N, Tiles::DEPTH>(g, index);
  };
  constexpr bool IS_QUANTISED = Tiles::BITS != 16;
  if (IS_QUANTISED) allow_next_kernel();
  Job job = find(block_x());
  float4 rows[Tiles::WAVE_M / 4];
  multiply_job<Tiles, STAGES>(g, job, rows, [&]() INLINED {
    if (g.epilogue.residual && !g.epilogue.gated) prefetch_residual<Tiles>(g, job);
  });
  // Where several blocks share a processor, the next kernel's would only have taken their room.
  if (!IS_QUANTISED) allow_next_kernel();
  // Finding the job again, from a number that the compiler cannot see through, frees its registers
  // for the loop.
  if (IS_QUANTISED) job = find((int)shuffle_bits((uint32_t)block_x(), 0));
  if (g.schedule.counters &&
      !join_splits<Tiles::COPIERS>(g.schedule, job, rows, (uint32_t*)dynamic_shared())) {
    return;
  }
  store_sums<typename Tiles::T, Tiles::LOADER, typename Tiles::Pattern>(
      g, job, Tiles::lane_row(wave_index()), Tiles::lane_column(wave_index()), rows);
}

// For problems that are bound by latency. Tiles are small enough to fill the device, and waves
// divide k, so no partial sums need go through memory. Each slice then adds up and finishes some of
// the rows. The epilogue must not be gated.
template <typename Tiles, int STAGES>
DEVICE void sliced_gemm(const brolly_gemm_t& g) {
  static_assert(Tiles::M == Tiles::WAVE_M && Tiles::SLICES % 2 == 0);
  constexpr int ALL_ROWS = Tiles::M / 4;
  constexpr int ROWS = (ALL_ROWS + Tiles::SLICES - 1) / Tiles::SLICES;
  constexpr int SLICE_THREADS = Tiles::SLICE_WAVES * WAVE_SIZE;
  using Pattern = RowPattern<1, Tiles::Pattern::row(Tiles::SLICES)>;
  allow_next_kernel();
  Job job = find_job<Tiles::LOADER, Tiles::M, Tiles::N, Tiles::DEPTH>(g, block_x());
  int slice = Tiles::slice(wave_index());
  int row = job.row + Tiles::lane_row(wave_index()) + Tiles::Pattern::row(slice);
  int end_row = min(job.row + Tiles::M, g.m);
  int column = job.column + Tiles::lane_column(wave_index());
  Outputs<typename Tiles::T, false, 4, ROWS, Pattern> outputs(
      g.epilogue, find_outputs<false>(g, Tiles::LOADER == BROLLY_LOADER_IM2COL, job.batch, row,
                                      end_row, column));
  float4 own[ALL_ROWS];
  multiply_job<Tiles, STAGES>(g, job, own, [&]() INLINED { outputs.load(); });

  block_barrier();  // the sums take the stages' place
  float4* shared = (float4*)dynamic_shared() + (unsigned)thread_index() % SLICE_THREADS;
  UNROLL for (int i = 0; i < ALL_ROWS; ++i) shared[(i * Tiles::SLICES + slice) * SLICE_THREADS] =
      own[i];
  block_barrier();
  float4 rows[ROWS] = {};
  UNROLL for (int i = 0; i < ROWS; ++i) {
    int index = i * Tiles::SLICES + slice;
    if (index >= ALL_ROWS) continue;
    UNROLL for (int other = 0; other < Tiles::SLICES; ++other) {
      rows[i] += shared[(index * Tiles::SLICES + other) * SLICE_THREADS];
    }
  }
  if (leaves_partials(g.schedule))
    return store_partials<Pattern>(g, job, row, end_row, column, rows);
  if (g.schedule.counters &&
      !join_splits<Tiles::COPIERS>(g.schedule, job, rows, (uint32_t*)dynamic_shared())) {
    return;
  }
  outputs.store(rows);
}

template <typename Tiles, int STAGES>
DEVICE void multistage_gemm(const brolly_gemm_t& g) {
  if constexpr (Tiles::SLICES > 1) {
    sliced_gemm<Tiles, STAGES>(g);
  } else {
    unsliced_gemm<Tiles, STAGES>(g);
  }
}

// On these chips the largest tiles would spill registers with as many blocks on a processor.
#if __CUDA_ARCH__ < 800 || __CUDA_ARCH__ >= 1000
#define FITTING(blocks, outputs) ((blocks) - ((blocks) > 1 && (outputs) >= 128 * 64))
#else
#define FITTING(blocks, outputs) (blocks)
#endif

#define INSTANCE(name, type, loader, m, n, depth, wave_m, slices, stages, blocks, rate)        \
  KERNEL(name, (m) / (wave_m) * (n) * (slices), FITTING(blocks, (m) * (n)),                    \
         const brolly_gemm_t g) {                                                              \
    multistage_gemm<Tiling<ELEMENT(type), BROLLY_LOADER_##loader, m, n, depth, wave_m, slices, \
                           (m) / (wave_m) * (n) * (slices)>,                                   \
                    stages>(g);                                                                \
  }

#endif  // BROLLY_KERNELS_GEMM_MULTISTAGE_H_
