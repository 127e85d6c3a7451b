// Prefill with wgmma. A block stays on its multiprocessor and takes task after task. One warpgroup
// brings keys and values by turns; of the other two, one works on its softmax while the other
// multiplies.
#ifndef BROLLY_KERNELS_ATTENTION_PREFILL_WGMMA_H_
#define BROLLY_KERNELS_ATTENTION_PREFILL_WGMMA_H_

#include "kernels/arch/hopper_ring.h"
#include "kernels/attention/prefill_fragments.h"

// What the Engines of prefill.h for wgmma share. The queries stay in registers.
template <typename T, typename HeadType, int D, bool ADJUSTING>
struct RingEngine : FragmentEngine<T, 1> {
  using Head = HeadType;
  static constexpr int QUERIES = BROLLY_WGMMA_PREFILL_QUERIES;
  static constexpr int KEYS = BROLLY_WGMMA_PREFILL_KEYS;
  static constexpr int WAVES = MULTIPLYING_WAVES;
  static constexpr int SUM_PIECES = D / 32;
  static constexpr int STAGE_BYTES = KEYS * D * sizeof(T);
  static constexpr bool ADJUSTS = ADJUSTING;
  static constexpr bool SPARES_ARITHMETIC = false;
  static constexpr bool PREFETCHES_MASK = D * sizeof(T) <= 128;
  using Scores = float8[KEYS / 32][2];
  static_assert(QUERIES == WAVES * 16);

  const brolly_sdpa_t& a;
  const PrefillTask task;
  ring_t& ring;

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

  DEVICE void finish() {}

  // A stage is parts of [KEYS][128 bytes].
  DEVICE unsigned char* stage_rows(int stage) {
    return dynamic_shared() + stage * STAGE_BYTES;
  }

  DEVICE_METHOD const T* query_row(int i) const {
    return row_of<T>(a.query, brolly_tile_query(&a, task.tile, query_index(i)));
  }

  // Starts c += operands times the rows that `stage` describes, which are that factor's transpose,
  // or else itself.
  template <bool TRANSPOSED, typename Factor, int STEPS, int TILES>
  DEVICE void start_products(const uint4 (&operands)[STEPS], uint64_t stage, float4 (&c)[TILES]) {
    UNROLL for (int step = 0; step < STEPS; step++) {
      int offset = TRANSPOSED ? step / 4 * KEYS * 128 + step % 4 * 32 : step * 16 * 128;
      multiply_wide<TRANSPOSED, Factor>(operands[step], stage + offset / 16, c);
    }
  }

  // Calls start(description of the ring's next stage), and waits for the products that it starts.
  template <int TILES, typename Start>
  DEVICE_METHOD void multiply_stage(float4 (&c)[TILES], Start start) {
    ring.wait_until_full();
    pin_registers(c);
    begin_products();
    start(describe_swizzled(stage_rows(ring.stage), KEYS * 128));
    commit_products();
    wait_for_products<0>();
    pin_registers(c);
    ring.release(ring.stage);
    ring.advance();
  }
};

template <typename T, typename Head, int D, bool ADJUSTS>
struct WgmmaEngine : RingEngine<T, Head, D, ADJUSTS> {
  using Base = RingEngine<T, Head, D, ADJUSTS>;
  using Base::KEYS;

  uint4 queries[D / 16];

  // Of the warpgroup that copies.
  struct Filler {
    DEVICE void fill(const Head& head, int first_key, int end, const ring_t& at) {
      UNROLL for (int part = 0; part < D / 64; part++) {
        copy_kv_rows<64, KEYS, FILLING_THREADS, true>(
            Base::stage_rows(at.stage) + part * KEYS * 128, head, first_key, end, part * 64,
            filling_thread());
      }
      barrier_arrive_after_copies(at.filled());
    }

    DEVICE void finish(const ring_t&) {
      commit_copies();
      wait_for_copies<0>();
    }
  };

  template <bool TRANSPOSED, int STEPS, int TILES>
  DEVICE_METHOD void multiply(uint4 (&operands)[STEPS], float4 (&c)[TILES]) {
    pin_registers(operands);
    this->multiply_stage(c, [&](uint64_t stage) INLINED {
      Base::template start_products<TRANSPOSED, T>(operands, stage, c);
    });
  }

  DEVICE_METHOD void start() {
    UNROLL for (int part = 0; part < 2; part++) {
      const uint32_t* row = (const uint32_t*)this->query_row(part);
      UNROLL for (int i = 0; i < D / 8; i++) {
        queries[i / 2][i % 2 * 2 + part] =
            i * 8 < this->a.head_size ? row[i * 4 + lane_index() % 4] : 0;
      }
    }
  }

  DEVICE_METHOD void score(int, typename Base::Scores& scores) {
    float4 c[1][KEYS / 8] = {};
    multiply<true>(queries, c[0]);
    Base::to_pieces(c, scores);
  }

  DEVICE_METHOD void add_values(int, const typename Base::Scores& weights,
                                float8 (&sums)[D / 32][2]) {
    uint4 operands[KEYS / 16];
    UNROLL for (int i = 0; i < KEYS / 16; i++) operands[i] = Base::pack_weights(weights, 0, i);
    float4 c[1][D / 8];
    Base::to_fragments(sums, c);
    multiply<false>(operands, c[0]);
    Base::to_pieces(c, sums);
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

template <typename Engine>
DEVICE void run_tasks(const brolly_prefill_t& p) {
  using Head = typename Engine::Head;
  constexpr int FILLING_REGISTERS = sizeof(typename Engine::Element) == 4 ? 56 : 40;
  const brolly_sdpa_t& a = p.sdpa;
  allow_next_kernel();
  ring_t ring = create_ring(dynamic_shared() + BROLLY_WGMMA_PREFILL_STAGES * Engine::STAGE_BYTES,
                            BROLLY_WGMMA_PREFILL_STAGES, FILLING_THREADS);
  int block = Engine::uniform(block_after_arguments(p, a));
  wait_for_previous_kernel();
  if (uniform_wave_index() >= MULTIPLYING_WAVES) {
    give_up_registers<FILLING_REGISTERS>();
    typename Engine::Filler filler;
    for_each_task<Engine>(p, block, [&](const PrefillTask& task) INLINED {
      Head keys = key_head<Head>(a, task.tile);
      Head values = value_head<Head>(a, task.tile);
      for (int key = task.keys.start; key < task.keys.end; key += Engine::KEYS) {
        auto fill = [&](const Head& head) INLINED {
          ring.wait_until_empty();
          filler.fill(head, key, task.keys.end, ring);
          ring.advance();
        };
        fill(keys);
        fill(values);
      }
    });
    filler.finish(ring);
  } else {
    take_registers<(504 - FILLING_REGISTERS) / 2>();
    if (Head::IS_GENERAL && block == 0) {
      brolly_check_sequences(&a, thread_index(), MULTIPLYING_WAVES * 32);
    }
    for_each_task<Engine>(p, block, [&](const PrefillTask& task) INLINED {
      Engine engine = {{{}, a, task, ring}};
      run_task(p, task, engine);
    });
  }
}

// The ring's barriers count asynchronous copies, which cannot decode.
#define RING_HEAD_DENSE(T) KvHead<T>
#define RING_HEAD_UNCODED(T) GeneralKvHead<T, false>

// NOLINTBEGIN(bugprone-macro-parentheses): Engine is a template.
#define WGMMA_PREFILL(name, Engine, type, problems, head_size, adjusts)     \
  KERNEL(name, BROLLY_RING_THREADS, 1, const brolly_prefill_t p) {          \
    using T = ELEMENT_##type;                                               \
    run_tasks<Engine<T, RING_HEAD_##problems(T), head_size, (adjusts)>>(p); \
  }
// NOLINTEND(bugprone-macro-parentheses)

#endif  // BROLLY_KERNELS_ATTENTION_PREFILL_WGMMA_H_
