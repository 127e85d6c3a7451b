// The product for an encoder at a small batch, which is bound by latency. Slabs are small enough to
// fill the device, and waves divide the columns, so no partial sums go through memory.
#include "kernels/args/slab.h"
#include "kernels/gpu/nvidia/scores.h"
#include "kernels/gpu/portable/product_steps.h"

static_assert(THREADS == BROLLY_SLAB_WAVES * 32);

template <int ROWS, int TOKENS>
struct SlabProduct {
  static constexpr int STAGES = BROLLY_SLAB_STAGES;
  static constexpr int STEPS = BROLLY_SLAB_STEPS(ROWS);
  static constexpr int COLUMNS = STEPS * 16;
  static constexpr int PITCH = BROLLY_SLAB_PITCH(ROWS);

  const brolly_slab_product_t& a;
  int first_row;
  int64_t first_token;
  // The lane's operands for the wave's two tiles and its step of the first stage. A lane copies
  // just what it will use itself.
  const uint4* weights[2];

  DEVICE int step() {
    return wave_index() % STEPS;
  }

  DEVICE int wave_row() {
    return wave_index() / STEPS * 32;
  }

  DEVICE unsigned char* activations(int stage) {
    return dynamic_shared() + stage % STAGES * BROLLY_SLAB_STAGE_BYTES(ROWS, TOKENS);
  }

  DEVICE uint4* operand(int stage, int tile) {
    return (uint4*)(activations(stage) + TOKENS * COLUMNS * 2) + tile * THREADS + thread_index();
  }

  DEVICE_METHOD int stages() const {
    return divide_up(a.product.format.k, COLUMNS);
  }

  DEVICE_METHOD void start_weights(int stage) const {
    if (stage >= stages()) return;
    UNROLL for (int t = 0; t < 2; t++) {
      copy_async(operand(stage, t), weights[t] + stage * STEPS * 32, true);
    }
  }

  DEVICE_METHOD void start_activations(int stage) const {
    constexpr int ROUND = THREADS / (COLUMNS / 8);
    const brolly_product_t& p = a.product;
    int token = thread_index() / (COLUMNS / 8);
    int vector = thread_index() % (COLUMNS / 8);
    int column = stage * COLUMNS + vector * 8;
    int tokens = column < p.format.k ? (int)min<int64_t>(TOKENS, p.m - first_token) : 0;
    const half* source = (const half*)p.x + (first_token + token) * p.format.k + column;
    UNROLL for (int i = 0; i < TOKENS; i += ROUND) {
      if (stage >= stages() || (i + ROUND > TOKENS && token + i >= TOKENS)) continue;
      bool valid = token + i < tokens;
      copy_async(row_vector<COLUMNS>(activations(stage), token, vector, i, 0),
                 valid ? source + (int64_t)i * p.format.k : p.x, valid);
    }
    commit_copies();
  }

  // The blocks of one slab's rows share the work of bringing them from memory to the L2 cache.
  DEVICE_METHOD void prefetch_weights(int run) const {
    constexpr int LINE = 128;
    int64_t tile_bytes = (int64_t)a.layout.units * a.layout.unit_bytes;
    int64_t end = min((first_row + ROWS) / 16, a.layout.tiles) * tile_bytes;
    for (int64_t at = first_row / 16 * tile_bytes + (run * THREADS + thread_index()) * LINE;
         at < end; at += a.token_runs * THREADS * LINE) {
      prefetch((const unsigned char*)a.product.packed + at);
    }
  }

  DEVICE void multiply(int stage, float4 (&sums)[2][TOKENS / 8]) {
    uint4 operands[2] = {*operand(stage, 0), *operand(stage, 1)};
    int lane = lane_index();
    const unsigned char* x = row_vector<COLUMNS>(activations(stage), lane / 16 * 8 + lane % 8,
                                                 step() * 2 + lane / 8 % 2);
    uint4 b[TOKENS / 16];
    UNROLL for (int i = 0; i < TOKENS / 16; i++) b[i] = load_matrices(x + i * 16 * COLUMNS * 2);
    UNROLL for (int i = 0; i < TOKENS / 8; i++) {
      UNROLL for (int t = 0; t < 2; t++) {
        sums[t][i] =
            multiply_tiles(operands[t], b[i / 2][i % 2 * 2], b[i / 2][i % 2 * 2 + 1], sums[t][i]);
      }
    }
  }

  DEVICE void share_sums(const float4 (&sums)[2][TOKENS / 8]) {
    float* mine = (float*)dynamic_shared() + (step() * TOKENS + lane_index() % 4 * 2) * PITCH +
                  wave_row() + lane_index() / 4;
    UNROLL for (int i = 0; i < TOKENS / 8; i++) {
      UNROLL for (int j = 0; j < 8; j++) {
        mine[(i * 8 + j % 2) * PITCH + j / 2 * 8] = sums[j / 4][i][j % 4];
      }
    }
  }

  // A thread finishes the same eight outputs of every PASS-th token.
  static constexpr int PASS = THREADS / (ROWS / PIECE);
  static constexpr int PASSES = (TOKENS + PASS - 1) / PASS;

  DEVICE_METHOD int column() const {
    return first_row + thread_index() % (ROWS / PIECE) * PIECE;
  }

  // How many outputs the thread has in that pass, from `out_at` on.
  DEVICE_METHOD int find_outputs(int pass, int& out_token, int64_t& out_at) const {
    out_token = pass * PASS + thread_index() / (ROWS / PIECE);
    out_at = (first_token + out_token) * a.product.format.n + column();
    bool exists = out_token < TOKENS && first_token + out_token < a.product.m;
    return exists ? a.product.format.n - column() : 0;
  }

  DEVICE_METHOD void finish(half8 bias, const half8 (&residuals)[PASSES]) const {
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      int token;
      int64_t at;
      int count = find_outputs(pass, token, at);
      if (count <= 0) continue;
      const float* sums = (const float*)dynamic_shared() + token * PITCH + (column() - first_row);
      float8 total = CONVERT(float8, bias);
      UNROLL for (int i = 0; i < STEPS; i++) total += load_aligned(sums + i * TOKENS * PITCH);
      total = activate_piece(a.product.activation, total) + CONVERT(float8, residuals[pass]);
      store_floats((half*)a.product.y + at, count, total);
    }
  }

  DEVICE_METHOD void compute(int run) const {
    const brolly_product_t& p = a.product;
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) start_weights(stage);
    prefetch_weights(run);
    half8 bias = p.bias ? load_piece((const half*)p.bias + column(), p.format.n - column()) : 0;
    wait_for_previous_kernel();
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) start_activations(stage);
    half8 residuals[PASSES];
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      int token;
      int64_t at;
      int count = find_outputs(pass, token, at);
      residuals[pass] = p.residual ? load_piece((const half*)p.residual + at, count) : 0;
    }

    float4 sums[2][TOKENS / 8] = {};
    NO_UNROLL for (int stage = 0; stage < stages(); stage++) {
      // After the barrier this stage is whole, and nobody still reads the one before.
      wait_for_copies<STAGES - 2>();
      block_barrier();
      start_weights(stage + STAGES - 1);
      start_activations(stage + STAGES - 1);
      multiply(stage, sums);
    }
    block_barrier();  // the sums take the stages' place
    share_sums(sums);
    block_barrier();
    finish(bias, residuals);
  }
};

template <int ROWS, int TOKENS>
DEVICE void slab_product(const brolly_slab_product_t& a) {
  using Slab = SlabProduct<ROWS, TOKENS>;
  allow_next_kernel();
  int run = block_x() % (int)a.token_runs;
  Slab slab = {a, block_x() / (int)a.token_runs * ROWS, (int64_t)run * TOKENS};
  UNROLL for (int t = 0; t < 2; t++) {
    // A tile past the weight's end repeats the last one, and its sums are dropped.
    int64_t tile = min((slab.first_row + Slab::wave_row()) / 16 + t, a.layout.tiles - 1);
    slab.weights[t] = (const uint4*)a.product.packed +
                      tile * a.layout.units * (a.layout.unit_bytes / 16) + Slab::step() * 32 +
                      lane_index();
  }
  slab.compute(run);
}

#define SLAB_PRODUCT(name, rows, tokens, blocks)                 \
  KERNEL(name, THREADS, blocks, const brolly_slab_product_t a) { \
    slab_product<rows, tokens>(a);                               \
  }

SLAB_PRODUCT(slab_product_32x32, 32, 32, 2)
SLAB_PRODUCT(slab_product_32x48, 32, 48, 2)
SLAB_PRODUCT(slab_product_64x48, 64, 48, 1)
SLAB_PRODUCT(slab_product_64x64, 64, 64, 1)
SLAB_PRODUCT(slab_product_64x80, 64, 80, 1)
// sm_120 has too little shared memory for it.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 1200
SLAB_PRODUCT(slab_product_64x112, 64, 112, 1)
#endif
