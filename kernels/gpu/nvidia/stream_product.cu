// The product of up to eight tokens, as in decode, where all that counts is keeping memory busy.
//
// A block takes a run of tiles, and each wave an equal run of their units, which it holds a few
// ahead in a ring of registers. The ring fills while the previous kernel still runs.
#include "kernels/gpu/epilogue.h"
#include "kernels/gpu/nvidia/unit.h"

enum { WAVES = BROLLY_STREAM_WAVES, THREADS = WAVES * 32 };

// Shared memory holds a row for each token, one for the norm's weight, and then the partial sums.
DEVICE half8* shared_row(const brolly_stream_product_t& a, int row) {
  return (half8*)(dynamic_shared() + row * brolly_stream_pitch(&a.layout));
}

// Each thread copies, and later normalises, the same vectors of every row.
DEVICE void start_row(const brolly_stream_product_t& a, int row, const half* source) {
  for (int i = thread_index(); i < a.layout.units * (BROLLY_UNIT_COLUMNS / 8); i += THREADS) {
    bool valid = i * 8 < a.product.format.k;
    copy_async(shared_row(a, row) + i, source + (valid ? i * 8 : 0), valid);
  }
}

// The factor is applied before rounding to fp16, since x times the norm's weight may not fit.
DEVICE void normalise_rows(const brolly_stream_product_t& a, int tokens) {
  SHARED float8 squares[BROLLY_STREAM_MAX_TOKENS];
  static_assert(WAVES == 8, "one vector holds the waves' sums");
  int vectors = a.product.format.k / 8;
  for (int token = 0; token < tokens; token++) {
    float8 sums = 0;
    for (int i = thread_index(); i < vectors; i += THREADS) {
      float8 x = CONVERT(float8, shared_row(a, token)[i]);
      sums += x * x;
    }
    float sum = wave_sum(add_up(sums));
    if (lane_index() == 0) ((float*)&squares[token])[wave_index()] = sum;
  }
  block_barrier();
  float inverse_k = fast_reciprocal((float)a.product.format.k);
  for (int token = 0; token < tokens; token++) {
    float factor = inverse_sqrt(add_up(squares[token]) * inverse_k + a.product.norm_epsilon);
    for (int i = thread_index(); i < vectors; i += THREADS) {
      half8& x = shared_row(a, token)[i];
      x = CONVERT(half8, CONVERT(float8, x) * factor) * shared_row(a, tokens)[i];
    }
  }
}

// One output of a block, and the waves whose partial sums make it up.
struct output_t {
  int64_t at;  // in y, or -1 for none
  int column;
  int first_sum;
  int waves;
};

DEVICE output_t locate_output(const brolly_stream_product_t& a, int tokens, int tiles,
                              int units_per_wave, int index) {
  int row_bits = a.product.format.gated ? 3 : 4;
  int token = tokens == 1 ? 0 : index / (tiles << row_bits);
  int row = index - token * (tiles << row_bits);
  int tile = row >> row_bits;
  int first_wave = tile * a.layout.units / units_per_wave;
  output_t output;
  output.column = (block_x() * a.tiles_per_block << row_bits) + row;
  bool exists = index < tokens * tiles << row_bits && output.column < a.product.format.n;
  output.at = exists ? (int64_t)token * a.product.format.n + output.column : -1;
  output.first_sum = ((tile + first_wave) * tokens + token) * 16 + row - (tile << row_bits);
  output.waves = ((tile + 1) * a.layout.units - 1) / units_per_wave - first_wave + 1;
  return output;
}

DEVICE half load_residual(const brolly_product_t& p, const output_t& output) {
  return p.residual && output.at >= 0 ? ((const half*)p.residual)[output.at] : (half)0;
}

DEVICE void finish_output(const brolly_product_t& p, int tokens, const float* sums,
                          const output_t& output, half residual) {
  if (output.at < 0) return;
  float sum = 0;
  float up = 0;
  UNROLL for (int wave = 0; wave < WAVES; wave++) {
    const float* partial = sums + output.first_sum + wave * tokens * 16;
    sum += wave < output.waves ? partial[0] : 0;
    up += wave < output.waves && p.format.gated ? partial[8] : 0;
  }
  ((half*)p.y)[output.at] = (half)(finish_sum<half>(p, output.column, sum, up) + (float)residual);
}

template <int BITS, bool ZEROS, int RING>
DEVICE void stream_product(const brolly_stream_product_t& a) {
  allow_next_kernel();
  const brolly_product_t& p = a.product;
  const brolly_unit_layout_t& layout = a.layout;
  int lane = lane_index();
  int wave = uniform_wave_index();
  int tokens = (int)p.m;
  int first_tile = block_x() * a.tiles_per_block;
  int tiles = min(a.tiles_per_block, layout.tiles - first_tile);
  int units_per_wave = (tiles * layout.units + WAVES - 1) / WAVES;
  int first_unit = wave * units_per_wave;
  int remaining = min(units_per_wave, tiles * layout.units - first_unit);
  const unsigned char* next = (const unsigned char*)p.packed +
                              ((int64_t)first_tile * layout.units + first_unit) * layout.unit_bytes;

  unit_t<BITS> ring[RING];
  UNROLL for (int r = 0; r < RING; r++) {
    if (r < remaining) load_unit(ring[r], next, layout.group_shift, ZEROS);
    next += layout.unit_bytes;
  }
  if (p.norm_weight) start_row(a, tokens, (const half*)p.norm_weight);
  int ahead = min(a.prefetch_units, remaining - RING);
  if (lane == 0 && ahead > 0) prefetch_range(next, (uint32_t)(ahead * layout.unit_bytes));
  output_t output = locate_output(a, tokens, tiles, units_per_wave, thread_index());
  int tile = first_unit / layout.units;
  int unit = first_unit - tile * layout.units;

  wait_for_previous_kernel();
  for (int token = 0; token < tokens; token++) {
    start_row(a, token, (const half*)p.x + token * p.format.k);
  }
  commit_copies();
  half residual = load_residual(p, output);
  wait_for_copies<0>();
  if (p.norm_weight) normalise_rows(a, tokens);
  block_barrier();

  // Going through a block's units, either the tile or the wave changes at each new sum, so their
  // total numbers the sums.
  float* sums = (float*)shared_row(a, tokens + (p.norm_weight != nullptr));
  float* sum = sums + ((tile + wave) * tokens + lane % 4 * 2) * 16 + lane / 4;
  const half8* x = shared_row(a, min(lane % 8, tokens - 1)) + lane / 8;
  float4 even = 0;
  float4 odd = 0;
  while (remaining > 0) {
    UNROLL for (int r = 0; r < RING; r++) {
      UNROLL for (int quarter = 0; quarter < 4; quarter++) {
        uint4 b = load_matrices(x + unit * 16 + quarter * 4);
        uint4 weights[2];
        dequantise_quarter(ring[r], quarter, ZEROS, weights);
        even = multiply_tiles(weights[0], b[0], b[1], even);
        odd = multiply_tiles(weights[1], b[2], b[3], odd);
      }
      if (remaining > RING) load_unit(ring[r], next, layout.group_shift, ZEROS);
      next += layout.unit_bytes;
      remaining--;
      if (++unit < layout.units && remaining) continue;
      UNROLL for (int i = 0; i < 4; i++) {
        if (lane % 4 * 2 + i % 2 < tokens) sum[i % 2 * 16 + i / 2 * 8] = even[i] + odd[i];
      }
      if (!remaining) break;
      even = odd = 0;
      sum += tokens * 16;
      unit = 0;
    }
  }
  block_barrier();

  finish_output(p, tokens, sums, output, residual);
  int outputs = tokens * tiles * (p.format.gated ? 8 : 16);
  for (int index = thread_index() + THREADS; index < outputs; index += THREADS) {
    output = locate_output(a, tokens, tiles, units_per_wave, index);
    finish_output(p, tokens, sums, output, load_residual(p, output));
  }
}

// Two blocks must fit a multiprocessor: this kernel's, and the next one's as it fills its ring.
#define STREAM_PRODUCT(name, bits, zeros, ring)               \
  KERNEL(name, THREADS, 2, const brolly_stream_product_t a) { \
    stream_product<bits, zeros, ring>(a);                     \
  }

STREAM_PRODUCT(stream_product_q4, 4, false, 6)
STREAM_PRODUCT(stream_product_q4_zeros, 4, true, 6)
STREAM_PRODUCT(stream_product_q8, 8, false, 3)
STREAM_PRODUCT(stream_product_q8_zeros, 8, true, 3)
STREAM_PRODUCT(stream_product_f16, 16, false, 2)
