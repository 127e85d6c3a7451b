// The product of many tokens with wgmma. A block stays on its multiprocessor and takes job after
// job. One warpgroup fills a ring of stages, each one unit of a panel with its activations, and
// runs ahead into the next job; two dequantise in registers and multiply.
#include "kernels/gpu/hopper/ring.h"
#include "kernels/gpu/nvidia/panel.h"

// Shared memory holds every stage's activations, then their weights, the staging area and the
// barriers.
template <int TOKENS>
DEVICE unsigned char* stage_activations(int stage) {
  return dynamic_shared() + stage * TOKENS * BROLLY_UNIT_COLUMNS * 2;
}

template <int TOKENS>
DEVICE unsigned char* stage_unit(const brolly_panel_product_t& a, int stage, int tile) {
  return stage_activations<TOKENS>(a.stages) +
         (stage * BROLLY_PANEL_TILES + tile) * a.layout.unit_bytes;
}

template <int TOKENS>
DEVICE unsigned char* staging_area(const brolly_panel_product_t& a) {
  return stage_unit<TOKENS>(a, a.stages, 0);
}

template <int TOKENS>
DEVICE void fill_stages(const brolly_panel_product_t& a, ring_t ring) {
  int thread = thread_index() - MULTIPLYING_WAVES * 32;
  int unit_bytes = a.layout.unit_bytes;
  for (int index = block_x(); index < a.jobs; index += a.blocks) {
    job_t job = find_job<TOKENS>(a, index);
    // Every eighth thread brings one tile, which spreads the copies over the four waves.
    const unsigned char* packed = find_unit(a, job.first_tile + thread / 8, job.first_unit);
    for (int i = 0; i < job.units; i++, packed += unit_bytes, ring.advance()) {
      ring.wait_until_empty();
      if (thread % 8 == 0) {
        barrier_arrive_expecting(ring.filled(), unit_bytes);
        copy_bulk(stage_unit<TOKENS>(a, ring.stage, thread / 8), packed, unit_bytes, ring.filled());
      }
      start_activations<TOKENS, FILLING_THREADS>(a.product, job, job.first_unit + i, thread,
                                                 stage_activations<TOKENS>(ring.stage));
      barrier_arrive_after_copies(ring.filled());
    }
  }
  commit_copies();
  wait_for_copies<0>();
}

template <int BITS, int TOKENS>
DEVICE void multiply_job(const brolly_panel_product_t& a, const job_t& job, int wave, ring_t& ring,
                         float4 (&sums)[2][TOKENS / 8]) {
  UNROLL for (int t = 0; t < 2; t++) pin_registers(sums[t]);
  int previous_stage = -1;
  for (int i = 0; i < job.units; i++, ring.advance()) {
    ring.wait_until_full();
    uint64_t activations = describe_swizzled(stage_activations<TOKENS>(ring.stage), TOKENS * 128);
    uint4 words[2];
    // One quarter is dequantised while the tensor cores work on the one before.
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      uint4 weights[4];
      UNROLL for (int t = 0; t < 2; t++) {
        dequantise_quarter<BITS>(stage_unit<TOKENS>(a, ring.stage, wave * 2 + t), quarter,
                                 a.layout.group_shift, a.product.format.has_zero_points, words[t],
                                 weights + t * 2);
      }
      pin_registers(weights);
      begin_products();
      UNROLL for (int j = 0; j < 4; j++) {
        int offset = activation_offset<TOKENS>(0, quarter * 4 + j / 2 * 2);
        multiply_wide<true>(weights[j % 2 * 2 + j / 2], activations + offset / 16, sums[j % 2]);
      }
      commit_products();
      wait_for_products<1>();
      if (quarter == 0 && previous_stage >= 0) ring.release(previous_stage);
    }
    previous_stage = ring.stage;
  }
  wait_for_products<0>();
  UNROLL for (int t = 0; t < 2; t++) pin_registers(sums[t]);
  ring.release(previous_stage);
}

template <int BITS, int TOKENS>
DEVICE void wide_product(const brolly_panel_product_t& a) {
  allow_next_kernel();
  ring_t ring = create_ring(staging_area<TOKENS>(a) + BROLLY_PANEL_STAGING_BYTES, a.stages,
                            FILLING_THREADS + BROLLY_PANEL_TILES);
  wait_for_previous_kernel();
  int wave = uniform_wave_index();
  if (wave >= MULTIPLYING_WAVES) {
    give_up_registers<56>();
    fill_stages<TOKENS>(a, ring);
  } else {
    take_registers<224>();
    for (int index = block_x(); index < a.jobs; index += a.blocks) {
      job_t job = find_job<TOKENS>(a, index);
      float4 sums[2][TOKENS / 8] = {};
      multiply_job<BITS, TOKENS>(a, job, wave, ring, sums);
      finish_job<TOKENS>(a, job, wave, sums, staging_area<TOKENS>(a));
    }
  }
}

#define WIDE_PRODUCT(name, bits, tokens)                                 \
  KERNEL(name, BROLLY_RING_THREADS, 1, const brolly_panel_product_t a) { \
    wide_product<bits, tokens>(a);                                       \
  }

WIDE_PRODUCT(wide_product_q4_32, 4, 32)
WIDE_PRODUCT(wide_product_q4_64, 4, 64)
WIDE_PRODUCT(wide_product_q4_128, 4, 128)
WIDE_PRODUCT(wide_product_q8_32, 8, 32)
WIDE_PRODUCT(wide_product_q8_128, 8, 128)
WIDE_PRODUCT(wide_product_f16_32, 16, 32)
WIDE_PRODUCT(wide_product_f16_128, 16, 128)
