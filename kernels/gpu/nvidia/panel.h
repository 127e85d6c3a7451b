// What the tiled products share, whether they use mma.sync or wgmma: jobs, the activations' layout
// in shared memory, and the way out for a wave's sums.
#ifndef BROLLY_KERNELS_GPU_NVIDIA_PANEL_H_
#define BROLLY_KERNELS_GPU_NVIDIA_PANEL_H_

#include "kernels/gpu/epilogue.h"
#include "kernels/gpu/nvidia/unit.h"

struct job_t {
  int first_tile;
  int64_t first_token;
  int split;
  int first_unit;
  int units;
};

// Jobs that run together form a band of token runs, so that its activations stay in the L2 cache
// while the panels pass.
template <int TOKENS>
DEVICE job_t find_job(const brolly_panel_product_t& a, int index) {
  constexpr int BAND = 16;
  job_t job;
  job.split = index / (a.panels * a.token_runs);
  index -= job.split * a.panels * a.token_runs;
  int first_run = index / (a.panels * BAND) * BAND;
  index -= first_run * a.panels;
  int runs = min(BAND, a.token_runs - first_run);
  job.first_tile = index / runs * BROLLY_PANEL_TILES;
  job.first_token = (int64_t)(first_run + index % runs) * TOKENS;
  job.first_unit = job.split * a.units_per_split;
  job.units = min(a.units_per_split, a.layout.units - job.first_unit);
  return job;
}

// A tile past the weight's end repeats the last one, and its sums are dropped.
DEVICE const unsigned char* find_unit(const brolly_panel_product_t& a, int tile, int unit) {
  int64_t index = (int64_t)min(tile, a.layout.tiles - 1) * a.layout.units + unit;
  return (const unsigned char*)a.product.packed + index * a.layout.unit_bytes;
}

// A unit's activations lie as two halves of [TOKENS][8] vectors, in wgmma's 128-byte swizzle.
template <int TOKENS>
DEVICE int activation_offset(int token, int vector) {
  return (vector / 8 * TOKENS + token) * 128 + ((vector ^ token) & 7) * 16;
}

template <int TOKENS, int THREADS>
DEVICE void start_activations(const brolly_product_t& p, const job_t& job, int unit, int thread,
                              unsigned char* stage) {
  constexpr int PASS = THREADS / 16;
  int token = thread / 16;
  int column = unit * BROLLY_UNIT_COLUMNS + thread % 16 * 8;
  int tokens = column < p.format.k ? (int)min<int64_t>(TOKENS, p.m - job.first_token) : 0;
  const half* source = (const half*)p.x + (job.first_token + token) * p.format.k + column;
  unsigned char* target = stage + activation_offset<TOKENS>(token, thread % 16);
  UNROLL for (int i = 0; i < TOKENS; i += PASS) {
    bool valid = token + i < tokens;
    copy_async(target + i * 128, valid ? source + (int64_t)i * p.format.k : p.x, valid);
  }
}

// sums[tile][i] is multiply_tiles' result for one of the wave's two tiles and the tokens from 8i.
template <int TOKENS>
DEVICE void store_partials(const brolly_panel_product_t& a, const job_t& job, int first_tile,
                           const float4 (&sums)[2][TOKENS / 8]) {
  const brolly_product_t& p = a.product;
  int64_t width = p.format.gated ? 2 * p.format.n : p.format.n;
  int64_t first_token = job.first_token + lane_index() % 4 * 2;
  int tokens = (int)min<int64_t>(TOKENS, p.m - first_token);
  UNROLL for (int part = 0; part < 4; part++) {
    int tile = first_tile + part / 2;
    int column = (p.format.gated ? tile * 8 : tile * 16 + part % 2 * 8) + lane_index() / 4;
    if (column >= p.format.n) continue;
    float* partial = a.partials + (job.split * p.m + first_token) * width + column;
    if (p.format.gated && part % 2) partial += p.format.n;
    UNROLL for (int i = 0; i < TOKENS / 4; i++) {
      int token = i / 2 * 8 + i % 2;
      if (token < tokens) partial[token * width] = sums[part / 2][i / 2][part % 2 * 2 + i % 2];
    }
  }
}

// Sums lie across lanes by column but y is laid out by token, so they turn in shared memory: 32
// tokens at a time, in rows whose pitch avoids bank conflicts.
enum { STAGED_TOKENS = 32, STAGED_PITCH = 40 };

template <int COLUMNS>
DEVICE void write_staged(const brolly_product_t& p, const half* staged, int64_t first_token,
                         int first_column) {
  constexpr int LANES = COLUMNS / 8;
  constexpr int PASS = 32 / LANES;
  int token = lane_index() / LANES;
  int column = first_column + lane_index() % LANES * 8;
  int tokens = column < p.format.n ? (int)min<int64_t>(STAGED_TOKENS, p.m - first_token) : 0;
  int64_t at = (first_token + token) * p.format.n + column;
  staged += token * STAGED_PITCH + lane_index() % LANES * 8;
  const half* residual = (const half*)p.residual;
  half* y = (half*)p.y;

  if (((uintptr_t)y | (uintptr_t)residual | (uintptr_t)p.format.n * 2) % 16) {
    _Pragma("nounroll") for (int i = 0; i < LANES * 8; i++) {
      int row = i / 8 * PASS;
      if (token + row >= tokens || column + i % 8 >= p.format.n) continue;
      int64_t element = at + (int64_t)row * p.format.n + i % 8;
      y[element] = staged[row * STAGED_PITCH + i % 8] + (residual ? residual[element] : (half)0);
    }
    return;
  }
  half8 added[LANES];
  UNROLL for (int i = 0; i < LANES; i++) {
    bool needed = residual && token + i * PASS < tokens;
    added[i] = needed ? *(const half8*)(residual + at + (int64_t)i * PASS * p.format.n) : (half8)0;
  }
  UNROLL for (int i = 0; i < LANES; i++) {
    half8 value = *(const half8*)(staged + i * PASS * STAGED_PITCH) + added[i];
    if (token + i * PASS < tokens) *(half8*)(y + at + (int64_t)i * PASS * p.format.n) = value;
  }
}

template <int TOKENS, bool GATED>
DEVICE void store_outputs(const brolly_product_t& p, const job_t& job, int first_tile,
                          const float4 (&sums)[2][TOKENS / 8], half* staged) {
  constexpr int PARTS = GATED ? 2 : 4;
  int first_column = first_tile * PARTS * 4;
  float bias[PARTS];
  UNROLL for (int part = 0; part < PARTS; part++) {
    int column = first_column + part * 8 + lane_index() / 4;
    bias[part] = p.bias && column < p.format.n ? (float)((const half*)p.bias)[column] : 0;
  }
  half* mine = staged + lane_index() % 4 * 2 * STAGED_PITCH + lane_index() / 4;
  UNROLL for (int first = 0; first < TOKENS; first += STAGED_TOKENS) {
    float values[PARTS * 8];
    UNROLL for (int i = 0; i < PARTS * 8; i++) {
      int part = i / 8;
      const float4& sum = sums[GATED ? part : part / 2][first / 8 + i % 8 / 2];
      values[i] = sum[(GATED ? 0 : part % 2 * 2) + i % 2] + bias[part];
    }
    activate_all(p.activation, values);
    UNROLL for (int i = 0; i < PARTS * 8; i++) {
      if (GATED) values[i] *= sums[i / 8 % 2][first / 8 + i % 8 / 2][2 + i % 2];
      mine[(i % 8 / 2 * 8 + i % 2) * STAGED_PITCH + i / 8 * 8] = (half)values[i];
    }
    wave_barrier();
    write_staged<PARTS * 8>(p, staged, job.first_token + first, first_column);
    wave_barrier();
  }
}

// `staging` is the block's BROLLY_PANEL_STAGING_BYTES.
template <int TOKENS>
DEVICE void finish_job(const brolly_panel_product_t& a, const job_t& job, int wave,
                       const float4 (&sums)[2][TOKENS / 8], unsigned char* staging) {
  static_assert(BROLLY_PANEL_STAGING_BYTES == 8 * STAGED_TOKENS * STAGED_PITCH * sizeof(half));
  int first_tile = job.first_tile + wave * 2;
  half* staged = (half*)staging + wave * STAGED_TOKENS * STAGED_PITCH;
  if (a.partials) {
    store_partials<TOKENS>(a, job, first_tile, sums);
  } else if (a.product.format.gated) {
    store_outputs<TOKENS, true>(a.product, job, first_tile, sums, staged);
  } else {
    store_outputs<TOKENS, false>(a.product, job, first_tile, sums, staged);
  }
}

#endif  // BROLLY_KERNELS_GPU_NVIDIA_PANEL_H_
