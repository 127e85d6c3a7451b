// The product of up to eight tokens, as in decode, where all that counts is keeping memory busy.
//
// A block takes a run of tiles, and each wave an equal run of their units, which it holds a few
// ahead in a ring of registers. The ring fills while the previous kernel still runs.
#include "kernels/gpu/epilogue.h"
#include "kernels/gpu/nvidia/unit.h"

// A block's share of the product.
struct share_t {
  int tokens;
  int first_tile;
  int tiles;
  int first_unit;  // of each tile
  int units;
  int units_per_wave;

  // Shared memory holds a row for each token, those of the norm, and then the sums.
  DEVICE_METHOD half8* row(int index) const {
    return (half8*)(dynamic_shared() + index * brolly_stream_pitch(units));
  }
};

template <int WAVES>
DEVICE share_t find_share(const brolly_stream_product_t& a) {
  constexpr bool SINGLE = WAVES == BROLLY_SINGLE_WAVES;
  share_t share;
  share.tokens = SINGLE ? 1 : (int)a.product.m;
  share.first_tile = block_x() * a.tiles_per_block + min(block_x(), a.longer_blocks);
  share.tiles = a.tiles_per_block + (block_x() < a.longer_blocks);
  share.first_unit = SINGLE ? 0 : block_y() * a.units_per_split;
  share.units = SINGLE ? a.layout.units : min(a.units_per_split, a.layout.units - share.first_unit);
  share.units_per_wave = (share.tiles * share.units + WAVES - 1) / WAVES;
  return share;
}

// The threads that copy and normalise one row. Each keeps to the same vectors throughout.
struct crew_t {
  int row;
  int thread;
  int threads;
};

template <int WAVES>
DEVICE crew_t find_crew(int tokens) {
  int shift = WAVES == BROLLY_SINGLE_WAVES ? 8 : tokens > 4 ? 6 : tokens > 2 ? 7 : 8;
  return {thread_index() >> shift, thread_index() & ((1 << shift) - 1), 1 << shift};
}

DEVICE void start_row(const brolly_product_t& p, const share_t& share, const crew_t& crew,
                      const half* source) {
  for (int i = crew.thread; i < share.units * (BROLLY_UNIT_COLUMNS / 8); i += crew.threads) {
    int column = share.first_unit * BROLLY_UNIT_COLUMNS + i * 8;
    copy_async_cached(share.row(crew.row) + i, source + column, column < p.format.k);
  }
}

// Every thread of the block calls this, with its part of the squares of its crew's row.
template <int WAVES>
DEVICE float crew_norm_factor(float8 squares, const crew_t& crew, int width, float epsilon,
                              float (&of_waves)[WAVES]) {
  float sum = wave_sum(add_up(squares));
  if (lane_index() == 0) of_waves[wave_index()] = sum;
  block_barrier();
  int waves = crew.threads / 32;
  UNROLL for (int i = 0; i < 8; i++) squares[i] = i < waves ? of_waves[crew.row * waves + i] : 0;
  return inverse_sqrt(add_up(squares) * fast_reciprocal((float)width) + epsilon);
}

// The factor is applied before rounding to fp16, since x times the norm's weight may not fit.
template <int WAVES>
DEVICE void normalise_rows(const brolly_product_t& p, const share_t& share, const crew_t& crew) {
  SHARED float squares[WAVES];
  int vectors = crew.row < share.tokens ? p.format.k / 8 : 0;
  half8* row = share.row(crew.row);
  float8 sums = 0;
  for (int i = crew.thread; i < vectors; i += crew.threads) {
    float8 x = CONVERT(float8, row[i]);
    sums += x * x;
  }
  float factor = crew_norm_factor(sums, crew, p.format.k, p.norm_epsilon, squares);
  for (int i = crew.thread; i < vectors; i += crew.threads) {
    row[i] = CONVERT(half8, CONVERT(float8, row[i]) * factor) * share.row(share.tokens)[i];
  }
}

// Each of a sandwich's arrays takes two rows of shared memory.
enum { INNER_WEIGHT_ROW = 1, OUTER_WEIGHT_ROW = 3, SKIP_ROW = 5 };

DEVICE void start_floats(const share_t& share, int row, const float* source, int width) {
  for (int i = thread_index(); i < width / 4; i += BROLLY_SINGLE_WAVES * 32) {
    copy_async_cached(share.row(row) + i, source + i * 4, true);
  }
}

// Every block works out the sum, and the first writes it.
DEVICE void normalise_sandwich(const brolly_sandwich_t& s, int width, const share_t& share,
                               const crew_t& crew) {
  SHARED float squares[2][BROLLY_SINGLE_WAVES];
  float8 sums = 0;
  for (int i = crew.thread; i < width / 8; i += crew.threads) {
    float8 x = CONVERT(float8, share.row(0)[i]);
    sums += x * x;
  }
  float factor = crew_norm_factor(sums, crew, width, s.inner_epsilon, squares[0]);
  half4* row = (half4*)share.row(0);
  float4* stream = (float4*)share.row(SKIP_ROW);
  sums = 0;
  for (int i = crew.thread; i < width / 4; i += crew.threads) {
    float4 weight = ((const float4*)share.row(INNER_WEIGHT_ROW))[i];
    float4 sum = CONVERT(float4, row[i]) * factor * weight + stream[i];
    sums.lo += sum * sum;
    stream[i] = sum;
    if (block_x() == 0) ((float4*)s.sum)[i] = sum;
  }
  factor = crew_norm_factor(sums, crew, width, s.epsilon, squares[1]);
  for (int i = crew.thread; i < width / 4; i += crew.threads) {
    row[i] = CONVERT(half4, stream[i] * factor * ((const float4*)share.row(OUTER_WEIGHT_ROW))[i]);
  }
}

// One output of a block, and the waves whose sums make it up.
struct output_t {
  int token;
  int column;  // -1 past the block's last output
  int first_sum;
  int waves;
};

DEVICE output_t locate_output(const brolly_product_t& p, const share_t& share, int index) {
  int row_bits = p.format.gated ? 3 : 4;
  int rows = share.tiles << row_bits;
  int token = share.tokens == 1 ? 0 : index / rows;
  int row = index - token * rows;
  int tile = row >> row_bits;
  int first_wave = tile * share.units / share.units_per_wave;
  output_t output;
  output.column = (share.first_tile << row_bits) + row;
  output.token = token;
  output.first_sum = ((tile + first_wave) * share.tokens + token) * 16 + row - (tile << row_bits);
  output.waves = ((tile + 1) * share.units - 1) / share.units_per_wave - first_wave + 1;
  if (index >= rows * share.tokens || output.column >= p.format.n) output.column = -1;
  return output;
}

DEVICE half load_residual(const brolly_product_t& p, const output_t& output) {
  if (!p.residual || output.column < 0) return 0;
  return ((const half*)p.residual)[output.token * p.format.n + output.column];
}

template <int WAVES>
DEVICE void finish_output(const brolly_stream_product_t& a, int tokens, const float* sums,
                          const output_t& output, half residual) {
  const brolly_product_t& p = a.product;
  if (output.column < 0) return;
  float sum = 0;
  float up = 0;
  UNROLL for (int wave = 0; wave < WAVES; wave++) {
    const float* of_wave = sums + output.first_sum + wave * tokens * 16;
    sum += wave < output.waves ? of_wave[0] : 0;
    up += wave < output.waves && p.format.gated ? of_wave[8] : 0;
  }
  if (WAVES == BROLLY_SINGLE_WAVES || !a.partials) {
    float value = finish_sum<half>(p, output.column, sum, up) + (float)residual;
    ((half*)p.y)[output.token * p.format.n + output.column] = (half)value;
    return;
  }
  int64_t row = block_y() * tokens + output.token;
  float* partial = a.partials + row * p.format.n * (p.format.gated ? 2 : 1) + output.column;
  partial[0] = sum;
  if (p.format.gated) partial[p.format.n] = up;
}

// A tile's sums with a token in each column of the matrix product.
template <int BITS, bool ZEROS>
struct token_columns_t {
  float4 even;
  float4 odd;

  static DEVICE_METHOD const half8* first_vector(const share_t& share) {
    return share.row(min(lane_index() % 8, share.tokens - 1)) + lane_index() / 8;
  }

  DEVICE_METHOD void add(const unit_t<BITS>& unit, const half8* x) {
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      uint4 b = load_matrices(x + quarter * 4);
      uint4 weights[2];
      dequantise_quarter(unit, quarter, ZEROS, weights);
      even = multiply_tiles(weights[0], b[0], b[1], even);
      odd = multiply_tiles(weights[1], b[2], b[3], odd);
    }
  }

  DEVICE_METHOD void store(int tokens, float* sums) const {
    UNROLL for (int i = 0; i < 4; i++) {
      int token = lane_index() % 4 * 2 + i % 2;
      if (token < tokens) sums[token * 16 + i / 2 * 8 + lane_index() / 4] = even[i] + odd[i];
    }
  }
};

// A tile's sums for one token, with quarter t of x in column 2t. Each lane then gets the sums of
// the very quarter whose scales it holds, and applies scale and zero once, not to every weight.
template <int BITS, bool ZEROS>
struct quarter_columns_t {
  float2 rows;

  static DEVICE_METHOD const half8* first_vector(const share_t& share) {
    return share.row(0) + lane_index() % 8 / 2 * 4 + lane_index() / 8;
  }

  DEVICE_METHOD void add(const unit_t<BITS>& unit, const half8* x) {
    uint4 b = load_matrices(x);
    uint4 minus_ones = 0xbc00bc00u;
    float4 start =
        multiply_tiles(minus_ones, b[2], b[3], multiply_tiles(minus_ones, b[0], b[1], 0));
    uint32_t zeros = ZEROS ? widen_zeros<BITS>(unit.zeros) : wide_middle_zeros<BITS>();
    start.even *= CONVERT(float2, BIT_CAST(half2, zeros));
    float2 scales = CONVERT(float2, BIT_CAST(half2, unit.scales));
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      float4 sums = start;
      UNROLL for (int i = 0; i < 2; i++) {
        int step = quarter * 2 + i;
        sums = multiply_tiles(widen_values<BITS>(unit.vectors[step * BITS / 16], step), b[2 * i],
                              b[2 * i + 1], sums);
      }
      UNROLL for (int i = 0; i < 2; i++) {
        rows[i] = multiply_add_if(lane_index() % 4 == quarter, sums[2 * i], scales[i], rows[i]);
      }
    }
  }

  DEVICE_METHOD void store(int /*tokens*/, float* sums) const {
    UNROLL for (int i = 0; i < 2; i++) {
      float sum = wave_sum<4>(rows[i]);
      if (lane_index() % 4 == 0) sums[i * 8 + lane_index() / 4] = sum;
    }
  }
};

template <int WAVES, template <int, bool> class COLUMNS, int BITS, bool ZEROS, int RING,
          bool SANDWICH = false>
DEVICE void stream_product(const brolly_stream_product_t& a) {
  allow_next_kernel();
  const brolly_product_t& p = a.product;
  const brolly_unit_layout_t& layout = a.layout;
  share_t share = find_share<WAVES>(a);
  if (!share.tiles) return wait_for_previous_kernel();
  int wave = uniform_wave_index();
  int first = wave * share.units_per_wave;
  int remaining = min(share.units_per_wave, share.tiles * share.units - first);
  int tile = first / share.units;
  int unit = first - tile * share.units;

  int64_t index = (int64_t)(share.first_tile + tile) * layout.units + share.first_unit + unit;
  const unsigned char* next = (const unsigned char*)p.packed + index * layout.unit_bytes;
  int next_unit = unit;
  auto fetch = [&](unit_t<BITS>& slot, bool needed) {
    if (needed) load_unit(slot, next, layout.group_shift, ZEROS);
    next += layout.unit_bytes;
    if (WAVES == BROLLY_SINGLE_WAVES || ++next_unit < share.units) return;
    next += (layout.units - share.units) * layout.unit_bytes;
    next_unit = 0;
  };
  unit_t<BITS> ring[RING];
  UNROLL for (int r = 0; r < RING; r++) fetch(ring[r], r < remaining);
  if (!SANDWICH && p.norm_weight) {
    start_row(p, share, {share.tokens, thread_index(), WAVES * 32}, (const half*)p.norm_weight);
  }
  output_t output = locate_output(p, share, thread_index());
  crew_t crew = find_crew<WAVES>(share.tokens);
  if (SANDWICH) {
    start_floats(share, INNER_WEIGHT_ROW, a.sandwich.inner_weight, p.format.k);
    start_floats(share, OUTER_WEIGHT_ROW, a.sandwich.weight, p.format.k);
  }

  wait_for_previous_kernel();
  if (crew.row < share.tokens) start_row(p, share, crew, (const half*)p.x + crew.row * p.format.k);
  if (SANDWICH) start_floats(share, SKIP_ROW, a.sandwich.skip, p.format.k);
  commit_copies();
  half residual = load_residual(p, output);
  wait_for_copies<0>();
  if (!SANDWICH && p.norm_weight) normalise_rows<WAVES>(p, share, crew);
  if (SANDWICH) normalise_sandwich(a.sandwich, p.format.k, share, crew);
  block_barrier();

  // Going through a block's units, either the tile or the wave changes at each new set of sums, so
  // their total numbers the sets.
  float* sums = (float*)share.row(a.rows);
  float* set = sums + (tile + wave) * share.tokens * 16;
  COLUMNS<BITS, ZEROS> columns = {};
  const half8* x = columns.first_vector(share);
  while (remaining > 0) {
    UNROLL for (int r = 0; r < RING; r++) {
      columns.add(ring[r], x + unit * (BROLLY_UNIT_COLUMNS / 8));
      fetch(ring[r], remaining > RING);
      remaining--;
      if (++unit < share.units && remaining) continue;
      columns.store(share.tokens, set);
      if (!remaining) break;
      columns = {};
      set += share.tokens * 16;
      unit = 0;
    }
  }
  block_barrier();

  finish_output<WAVES>(a, share.tokens, sums, output, residual);
  int outputs = share.tokens * share.tiles * (p.format.gated ? 8 : 16);
  for (int i = thread_index() + WAVES * 32; i < outputs; i += WAVES * 32) {
    output = locate_output(p, share, i);
    finish_output<WAVES>(a, share.tokens, sums, output, load_residual(p, output));
  }
}

#define STREAM_PRODUCTS(format, single_columns, bits, zeros, single_ring, batch_ring)             \
  KERNEL(single_product_##format, BROLLY_SINGLE_WAVES * 32, 2, const brolly_stream_product_t a) { \
    stream_product<BROLLY_SINGLE_WAVES, single_columns, bits, zeros, single_ring>(a);             \
  }                                                                                               \
  KERNEL(sandwich_product_##format, BROLLY_SINGLE_WAVES * 32, 2,                                  \
         const brolly_stream_product_t a) {                                                       \
    stream_product<BROLLY_SINGLE_WAVES, single_columns, bits, zeros, single_ring, true>(a);       \
  }                                                                                               \
  KERNEL(batch_product_##format, BROLLY_BATCH_WAVES * 32, 1, const brolly_stream_product_t a) {   \
    stream_product<BROLLY_BATCH_WAVES, token_columns_t, bits, zeros, batch_ring>(a);              \
  }

STREAM_PRODUCTS(q4, quarter_columns_t, 4, false, 6, 5)
STREAM_PRODUCTS(q4_zeros, quarter_columns_t, 4, true, 6, 5)
STREAM_PRODUCTS(q8, quarter_columns_t, 8, false, 3, 3)
#if __CUDA_ARCH__ == 800
// A third unit in flight would spill.
STREAM_PRODUCTS(q8_zeros, quarter_columns_t, 8, true, 3, 2)
#else
STREAM_PRODUCTS(q8_zeros, quarter_columns_t, 8, true, 3, 3)
#endif
STREAM_PRODUCTS(f16, token_columns_t, 16, false, 2, 2)
