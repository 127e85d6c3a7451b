// Prefill with wgmma. A block stays on its multiprocessor and takes task after task. One warpgroup
// brings keys and values by turns; of the other two, one works on its softmax while the other
// multiplies.
#include "kernels/arch/hopper_ring.h"
#include "kernels/attention/prefill_fragments.h"

// The Engine of prefill.h. The queries stay in registers.
template <typename T, typename HeadType, int D, bool ADJUSTING>
struct WgmmaEngine : FragmentEngine<T, 1> {
  using Fragments = FragmentEngine<T, 1>;
  using Head = HeadType;
  static constexpr int QUERIES = BROLLY_WGMMA_PREFILL_QUERIES;
  static constexpr int KEYS = BROLLY_WGMMA_PREFILL_KEYS;
  static constexpr int WAVES = MULTIPLYING_WAVES;
  static constexpr int SUM_PIECES = D / 32;
  static constexpr bool ADJUSTS = ADJUSTING;
  static constexpr bool SPARES_ARITHMETIC = false;
  static constexpr bool PREFETCHES_MASK = D <= 64;
  using Scores = float8[KEYS / 32][2];
  static_assert(QUERIES == WAVES * 16);

  const brolly_sdpa_t& a;
  const PrefillTask task;
  ring_t& ring;
  uint4 queries[D / 16];

  DEVICE int first_query() {
    return wave_index() * 16;
  }

  DEVICE int query_index(int i) {
    return first_query() + i * 8 + lane_index() / 4;
  }

  DEVICE int first_channel() {
    return 0;
  }

  // The waves of a warpgroup can only multiply together.
  DEVICE bool has_queries() {
    return true;
  }

  // A stage is D / 64 parts of [KEYS][64].
  DEVICE unsigned char* stage_rows(const ring_t& at) {
    return dynamic_shared() + at.stage * KEYS * D * 2;
  }

  // By the warpgroup that copies.
  DEVICE void fill_stage(const Head& head, int first_key, int end, ring_t& at) {
    at.wait_until_empty();
    UNROLL for (int part = 0; part < D / 64; part++) {
      copy_kv_rows<64, KEYS, FILLING_THREADS, true>(stage_rows(at) + part * KEYS * 128, head,
                                                    first_key, end, part * 64,
                                                    thread_index() - WAVES * 32);
    }
    barrier_arrive_after_copies(at.filled());
    at.advance();
  }

  // c += operands times the ring's next stage, which holds that factor's transpose, or else itself.
  template <bool TRANSPOSED, int STEPS, int TILES>
  DEVICE_METHOD void multiply_stage(uint4 (&operands)[STEPS], float4 (&c)[TILES]) {
    ring.wait_until_full();
    uint64_t stage = describe_swizzled(stage_rows(ring), KEYS * 128);
    pin_registers(operands);
    pin_registers(c);
    begin_products();
    UNROLL for (int step = 0; step < STEPS; step++) {
      int offset = TRANSPOSED ? step / 4 * KEYS * 128 + step % 4 * 32 : step * 16 * 128;
      multiply_wide<TRANSPOSED, T>(operands[step], stage + offset / 16, c);
    }
    commit_products();
    wait_for_products<0>();
    pin_registers(c);
    ring.release(ring.stage);
    ring.advance();
  }

  DEVICE_METHOD void start() {
    UNROLL for (int part = 0; part < 2; part++) {
      const T* row = row_of<T>(a.query, brolly_tile_query(&a, task.tile, query_index(part)));
      UNROLL for (int i = 0; i < D / 8; i++) {
        queries[i / 2][i % 2 * 2 + part] =
            i * 8 < a.head_size ? ((const uint32_t*)row)[i * 4 + lane_index() % 4] : 0;
      }
    }
  }

  DEVICE void finish() {}

  DEVICE_METHOD void score(int, Scores& scores) {
    float4 c[1][KEYS / 8] = {};
    multiply_stage<true>(queries, c[0]);
    Fragments::to_pieces(c, scores);
  }

  DEVICE_METHOD void add_values(int, const Scores& weights, float8 (&sums)[SUM_PIECES][2]) {
    uint4 operands[KEYS / 16];
    UNROLL for (int i = 0; i < KEYS / 16; i++) operands[i] = Fragments::pack_weights(weights, 0, i);
    float4 c[1][D / 8];
    Fragments::to_fragments(sums, c);
    multiply_stage<false>(operands, c[0]);
    Fragments::to_pieces(c, sums);
  }
};

// Causal tasks come longest first, so blocks take them back and forth to end together.
template <typename Engine, typename Work>
DEVICE void for_each_task(const brolly_prefill_t& p, int block, Work work) {
  for (int round = 0;; round++) {
    int split = round * p.blocks + (round % 2 ? p.blocks - 1 - block : block);
    if (split >= p.tiles.value * p.splits) return;
    int tile = brolly_take_digit(&split, p.tiles);
    PrefillTask task = find_task<Engine>(p, tile, 0, split);
    if (find_keys<Engine>(p, task)) work(task);
  }
}

template <typename T, typename Head, int D, bool ADJUSTS>
DEVICE void run_tasks(const brolly_prefill_t& p) {
  using Engine = WgmmaEngine<T, Head, D, ADJUSTS>;
  const brolly_sdpa_t& a = p.sdpa;
  allow_next_kernel();
  ring_t ring = create_ring(dynamic_shared() + BROLLY_WGMMA_PREFILL_BYTES(D),
                            BROLLY_WGMMA_PREFILL_STAGES, FILLING_THREADS);
  int block = Engine::uniform(block_after_arguments(p, a));
  wait_for_previous_kernel();
  if (uniform_wave_index() >= MULTIPLYING_WAVES) {
    give_up_registers<40>();
    for_each_task<Engine>(p, block, [&](const PrefillTask& task) INLINED {
      Head keys = key_head<Head>(a, task.tile);
      Head values = value_head<Head>(a, task.tile);
      for (int key = task.keys.start; key < task.keys.end; key += Engine::KEYS) {
        Engine::fill_stage(keys, key, task.keys.end, ring);
        Engine::fill_stage(values, key, task.keys.end, ring);
      }
    });
    commit_copies();
    wait_for_copies<0>();
  } else {
    take_registers<232>();
    if (Head::IS_GENERAL && block == 0) {
      brolly_check_sequences(&a, thread_index(), MULTIPLYING_WAVES * 32);
    }
    for_each_task<Engine>(p, block, [&](const PrefillTask& task) INLINED {
      Engine engine = {{}, a, task, ring};
      run_task(p, task, engine);
    });
  }
}

// The ring's barriers count asynchronous copies, which cannot decode.
#define RING_HEAD_DENSE(T) KvHead<T>
#define RING_HEAD_UNCODED(T) GeneralKvHead<T, false>

#define INSTANCE(name, type, problems, head_size, adjusts, rate)                            \
  KERNEL(name, BROLLY_RING_THREADS, 1, const brolly_prefill_t p) {                          \
    run_tasks<ELEMENT_##type, RING_HEAD_##problems(ELEMENT_##type), head_size, adjusts>(p); \
  }
#include "kernels/attention/prefill_hopper.inc"
