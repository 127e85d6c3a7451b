// The product of many tokens with wgmma. A block stays on its multiprocessor and takes job after
// job. One warpgroup fills a ring of stages, each one unit of a panel with its activations, and
// runs ahead into the next job; two dequantise in registers and multiply.
#include "kernels/gpu/hopper/instructions.h"
#include "kernels/gpu/nvidia/panel.h"

enum { MULTIPLYING_WAVES = 8, FILLING_THREADS = 128 };

// Shared memory holds every stage's activations, then their weights, the staging area and the
// barriers.
template <int TOKENS>
struct ring_t {
  static constexpr int ACTIVATION_BYTES = TOKENS * BROLLY_UNIT_COLUMNS * 2;
  int stages;
  int panel_bytes;
  int stage;
  int parity;

  DEVICE_METHOD unsigned char* activations() const {
    return dynamic_shared() + stage * ACTIVATION_BYTES;
  }
  DEVICE_METHOD unsigned char* weights() const {
    return dynamic_shared() + stages * ACTIVATION_BYTES + stage * panel_bytes;
  }
  DEVICE_METHOD unsigned char* staging() const {
    return dynamic_shared() + stages * (ACTIVATION_BYTES + panel_bytes);
  }
  DEVICE_METHOD barrier_t* filled(int index) const {
    return (barrier_t*)(staging() + BROLLY_PANEL_STAGING_BYTES) + index;
  }
  DEVICE_METHOD barrier_t* emptied(int index) const {
    return filled(index) + BROLLY_PANEL_MAX_STAGES;
  }
  DEVICE_METHOD void advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

template <int TOKENS>
DEVICE void fill_stages(const brolly_panel_product_t& a, ring_t<TOKENS> ring) {
  int thread = thread_index() - MULTIPLYING_WAVES * 32;
  int unit_bytes = a.layout.unit_bytes;
  for (int index = block_x(); index < a.jobs; index += a.blocks) {
    job_t job = find_job<TOKENS>(a, index);
    // Every eighth thread brings one tile, which spreads the copies over the four waves.
    const unsigned char* packed = find_unit(a, job.first_tile + thread / 8, job.first_unit);
    for (int i = 0; i < job.units; i++, packed += unit_bytes, ring.advance()) {
      barrier_t* filled = ring.filled(ring.stage);
      barrier_wait(ring.emptied(ring.stage), ring.parity ^ 1);
      if (thread % 8 == 0) {
        barrier_arrive_expecting(filled, unit_bytes);
        copy_bulk(ring.weights() + thread / 8 * unit_bytes, packed, unit_bytes, filled);
      }
      start_activations<TOKENS, FILLING_THREADS>(a.product, job, job.first_unit + i, thread,
                                                 ring.activations());
      barrier_arrive_after_copies(filled);
    }
  }
  commit_copies();
  wait_for_copies<0>();
}

template <int BITS, int TOKENS>
DEVICE void multiply_job(const brolly_panel_product_t& a, const job_t& job, int wave,
                         ring_t<TOKENS>& ring, float (&sums)[2][TOKENS / 2]) {
  int previous_stage = -1;
  for (int i = 0; i < job.units; i++, ring.advance()) {
    barrier_wait(ring.filled(ring.stage), ring.parity);
    fence_async_access();
    uint64_t activations = describe_swizzled(ring.activations());
    const unsigned char* units = ring.weights() + wave * 2 * a.layout.unit_bytes;
    uint4 words[2];
    // One quarter is dequantised while the tensor cores work on the one before.
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      uint32_t weights[16];
      UNROLL for (int t = 0; t < 2; t++) {
        uint4 operands[2];
        dequantise_quarter<BITS>(units + t * a.layout.unit_bytes, quarter, a.layout.group_shift,
                                 a.product.format.has_zero_points, words[t], operands);
        UNROLL for (int j = 0; j < 8; j++) weights[t * 8 + j] = operands[j / 4][j % 4];
      }
      pin_registers(weights);
      begin_products();
      UNROLL for (int j = 0; j < 4; j++) {
        int offset = activation_offset<TOKENS>(0, quarter * 4 + j / 2 * 2);
        multiply_wide<TOKENS>(weights + j % 2 * 8 + j / 2 * 4, activations + offset / 16,
                              sums[j % 2]);
      }
      commit_products();
      wait_for_products<1>();
      if (quarter == 0 && previous_stage >= 0 && lane_index() == 0) {
        barrier_arrive(ring.emptied(previous_stage));
      }
    }
    previous_stage = ring.stage;
  }
  wait_for_products<0>();
  if (lane_index() == 0) barrier_arrive(ring.emptied(previous_stage));
}

template <int BITS, int TOKENS>
DEVICE void multiply_stages(const brolly_panel_product_t& a, int wave, ring_t<TOKENS> ring) {
  for (int index = block_x(); index < a.jobs; index += a.blocks) {
    job_t job = find_job<TOKENS>(a, index);
    float sums[2][TOKENS / 2] = {};
    UNROLL for (int t = 0; t < 2; t++) pin_registers(sums[t]);
    multiply_job<BITS>(a, job, wave, ring, sums);
    float4 tiles[2][TOKENS / 8];
    UNROLL for (int t = 0; t < 2; t++) {
      pin_registers(sums[t]);
      UNROLL for (int i = 0; i < TOKENS / 2; i++) tiles[t][i / 4][i % 4] = sums[t][i];
    }
    finish_job<TOKENS>(a, job, wave, tiles, ring.staging());
  }
}

template <int BITS, int TOKENS>
DEVICE void wide_product(const brolly_panel_product_t& a) {
  allow_next_kernel();
  ring_t<TOKENS> ring = {a.stages, BROLLY_PANEL_TILES * a.layout.unit_bytes, 0, 0};
  if (thread_index() < a.stages) {
    barrier_create(ring.filled(thread_index()), FILLING_THREADS + BROLLY_PANEL_TILES);
    barrier_create(ring.emptied(thread_index()), MULTIPLYING_WAVES);
    fence_async_access();
  }
  block_barrier();
  wait_for_previous_kernel();
  // The shuffle tells the compiler that the whole wave takes the same branch.
  int wave = (int)shuffle_bits((uint32_t)wave_index(), 0);
  if (wave >= MULTIPLYING_WAVES) {
    give_up_registers<56>();
    fill_stages(a, ring);
  } else {
    take_registers<224>();
    multiply_stages<BITS>(a, wave, ring);
  }
}

#define WIDE_PRODUCT(name, bits, tokens)                                                      \
  KERNEL(name, MULTIPLYING_WAVES * 32 + FILLING_THREADS, 1, const brolly_panel_product_t a) { \
    wide_product<bits, tokens>(a);                                                            \
  }

WIDE_PRODUCT(wide_product_q4_32, 4, 32)
WIDE_PRODUCT(wide_product_q4_64, 4, 64)
WIDE_PRODUCT(wide_product_q4_128, 4, 128)
WIDE_PRODUCT(wide_product_q8_32, 8, 32)
WIDE_PRODUCT(wide_product_q8_128, 8, 128)
WIDE_PRODUCT(wide_product_f16_32, 16, 32)
WIDE_PRODUCT(wide_product_f16_128, 16, 128)
