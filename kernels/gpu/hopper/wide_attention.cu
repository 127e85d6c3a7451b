// Flash attention for many new tokens, with wgmma. A block stays on its multiprocessor and takes
// run after run of rows. One warpgroup brings keys and values by turns; of the other two, one works
// on its softmax while the other multiplies.
#include "kernels/gpu/hopper/ring.h"
#include "kernels/gpu/nvidia/prompt.h"

enum { KEYS = BROLLY_WIDE_KEYS, ROWS = BROLLY_WIDE_ROWS };
static_assert(ROWS == MULTIPLYING_WAVES * 16);

// Runs come longest first, so blocks take them back and forth to end together.
DEVICE int find_run(const brolly_prompt_attention_t& p, int round) {
  return round * p.blocks + (round % 2 ? p.blocks - 1 - block_x() : block_x());
}

template <int D>
DEVICE unsigned char* stage_rows(const ring_t& ring) {
  return dynamic_shared() + ring.stage * KEYS * D * 2;
}

// A stage is D / 64 parts of [KEYS][64].
template <int D>
DEVICE void fill_stage(const brolly_attention_t& a, const half* cache, int first, int end,
                       ring_t& ring) {
  ring.wait_until_empty();
  UNROLL for (int part = 0; part < D / 64; part++) {
    copy_cache_rows<64, KEYS, FILLING_THREADS>(
        stage_rows<D>(ring) + part * KEYS * 128, cache + part * 64, a.head_size,
        a.head_size - part * 64, first, end, thread_index() - MULTIPLYING_WAVES * 32);
  }
  barrier_arrive_after_copies(ring.filled());
  ring.advance();
}

template <int D>
DEVICE void fill_stages(const brolly_prompt_attention_t& p, ring_t ring) {
  for (int round = 0; find_run(p, round) < p.runs; round++) {
    rows_t rows = find_rows<ROWS>(p, find_run(p, round));
    for (int first = rows.first_key; first < rows.end_key; first += KEYS) {
      fill_stage<D>(p.attention, rows.keys, first, rows.end_key, ring);
      fill_stage<D>(p.attention, rows.values, first, rows.end_key, ring);
    }
  }
  commit_copies();
  wait_for_copies<0>();
}

// sums += operands times the ring's next stage, which holds that factor's transpose, or else
// itself.
template <bool TRANSPOSED, int D, int STEPS, int TILES>
DEVICE void multiply_stage(uint4 (&operands)[STEPS], float4 (&sums)[TILES], ring_t& ring) {
  ring.wait_until_full();
  uint64_t stage = describe_swizzled(stage_rows<D>(ring), KEYS * 128);
  pin_registers(operands);
  pin_registers(sums);
  begin_products();
  UNROLL for (int step = 0; step < STEPS; step++) {
    int offset = TRANSPOSED ? step / 4 * KEYS * 128 + step % 4 * 32 : step * 16 * 128;
    multiply_wide<TRANSPOSED>(operands[step], stage + offset / 16, sums);
  }
  commit_products();
  wait_for_products<0>();
  pin_registers(sums);
  ring.release(ring.stage);
  ring.advance();
}

template <int D>
DEVICE void load_queries(const brolly_prompt_attention_t& p, const rows_t& rows,
                         uint4 (&queries)[D / 16]) {
  UNROLL for (int part = 0; part < 2; part++) {
    const half* row = (const half*)p.queries + rows.offset(p.attention, wave_row<1>(part));
    UNROLL for (int i = 0; i < D / 8; i++) {
      queries[i / 2][i % 2 * 2 + part] =
          i * 8 < p.attention.head_size ? ((const uint32_t*)row)[i * 4 + lane_index() % 4] : 0;
    }
  }
}

template <int D>
DEVICE void multiply_stages(const brolly_prompt_attention_t& p, ring_t ring) {
  const brolly_attention_t& a = p.attention;
  for (int round = 0; find_run(p, round) < p.runs; round++) {
    rows_t rows = find_rows<ROWS>(p, find_run(p, round));
    uint4 queries[D / 16];
    load_queries<D>(p, rows, queries);
    running_t<D, 1> running = start_running<D, 1>();
    for (int first = rows.first_key; first < rows.end_key; first += KEYS) {
      float4 scores[1][KEYS / 8] = {};
      multiply_stage<true, D>(queries, scores[0], ring);
      weigh_scores<false>(a, rows, first, scores, running);
      uint4 weights[KEYS / 16];
      UNROLL for (int step = 0; step < KEYS / 16; step++) weights[step] =
          pack_weights(scores[0], step);
      multiply_stage<false, D>(weights, running.sums[0], ring);
    }
    store_rows(a, rows, running);
  }
}

template <int D>
DEVICE void wide_attention(const brolly_prompt_attention_t& p) {
  allow_next_kernel();
  ring_t ring = create_ring(dynamic_shared() + BROLLY_WIDE_STAGES * KEYS * D * 2,
                            BROLLY_WIDE_STAGES, FILLING_THREADS);
  wait_for_previous_kernel();
  if (uniform_wave_index() >= MULTIPLYING_WAVES) {
    give_up_registers<56>();
    fill_stages<D>(p, ring);
  } else {
    take_registers<224>();
    multiply_stages<D>(p, ring);
  }
}

#define WIDE_ATTENTION(name, head_size)                                     \
  KERNEL(name, BROLLY_RING_THREADS, 1, const brolly_prompt_attention_t p) { \
    wide_attention<head_size>(p);                                           \
  }

WIDE_ATTENTION(wide_attention_64, 64)
WIDE_ATTENTION(wide_attention_128, 128)
