// The product of many tokens with mma.sync, one job a block. No two waves share a weight, so
// weights go straight to registers; the activations pass through two stages of shared memory.
#include "kernels/gpu/nvidia/panel.h"

enum { THREADS = 256 };

template <int BITS, int TOKENS>
DEVICE void multiply_unit(const unit_t<BITS> (&units)[2], const unsigned char* stage,
                          float4 (&sums)[2][TOKENS / 8]) {
  UNROLL for (int quarter = 0; quarter < 4; quarter++) {
    uint4 weights[2][2];
    UNROLL for (int t = 0; t < 2; t++) dequantise_quarter(units[t], quarter, true, weights[t]);
    const unsigned char* x =
        stage + activation_offset<TOKENS>(lane_index() % 8, quarter * 4 + lane_index() / 8);
    UNROLL for (int i = 0; i < TOKENS / 8; i++) {
      uint4 b = load_matrices(x + i * 8 * 128);
      UNROLL for (int j = 0; j < 4; j++) {
        int step = j / 2;
        sums[j % 2][i] =
            multiply_tiles(weights[j % 2][step], b[step * 2], b[step * 2 + 1], sums[j % 2][i]);
      }
    }
  }
}

template <int BITS, int TOKENS>
DEVICE void panel_product(const brolly_panel_product_t& a) {
  constexpr int STAGE_BYTES = TOKENS * BROLLY_UNIT_COLUMNS * 2;
  allow_next_kernel();
  job_t job = find_job<TOKENS>(a, block_x());
  bool has_zeros = a.product.format.has_zero_points;
  const unsigned char* packed[2];
  unit_t<BITS> next[2];
  UNROLL for (int t = 0; t < 2; t++) {
    packed[t] = find_unit(a, job.first_tile + wave_index() * 2 + t, job.first_unit);
    load_unit(next[t], packed[t], a.layout.group_shift, has_zeros);
  }
  wait_for_previous_kernel();
  start_activations<TOKENS, THREADS>(a.product, job, job.first_unit, thread_index(),
                                     dynamic_shared());
  commit_copies();

  float4 sums[2][TOKENS / 8] = {};
  for (int i = 0; i < job.units; i++) {
    // After the barrier this stage is whole, and nobody still reads the other.
    wait_for_copies<0>();
    block_barrier();
    unit_t<BITS> units[2] = {next[0], next[1]};
    if (i + 1 < job.units) {
      start_activations<TOKENS, THREADS>(a.product, job, job.first_unit + i + 1, thread_index(),
                                         dynamic_shared() + (i + 1) % 2 * STAGE_BYTES);
      commit_copies();
      UNROLL for (int t = 0; t < 2; t++) {
        packed[t] += a.layout.unit_bytes;
        load_unit(next[t], packed[t], a.layout.group_shift, has_zeros);
      }
    }
    multiply_unit<BITS, TOKENS>(units, dynamic_shared() + i % 2 * STAGE_BYTES, sums);
  }
  block_barrier();  // the stages become the staging area
  // Finding the job again, from a number that the compiler cannot see through, frees its registers
  // for the loop.
  job = find_job<TOKENS>(a, (int)shuffle_bits((uint32_t)block_x(), 0));
  finish_job<TOKENS>(a, job, wave_index(), sums, dynamic_shared());
}

#define PANEL_PRODUCT(name, bits, tokens)                    \
  KERNEL(name, THREADS, 1, const brolly_panel_product_t a) { \
    panel_product<bits, tokens>(a);                          \
  }

// More tokens would not leave registers for the next unit.
PANEL_PRODUCT(panel_product_q4_32, 4, 32)
PANEL_PRODUCT(panel_product_q4_96, 4, 96)
PANEL_PRODUCT(panel_product_q8_32, 8, 32)
PANEL_PRODUCT(panel_product_q8_96, 8, 96)

PANEL_PRODUCT(panel_product_f16_64, 16, 64)
