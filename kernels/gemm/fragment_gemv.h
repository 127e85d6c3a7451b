// The GEMV of up to eight tokens, as in decode, where all that counts is keeping memory busy.
//
// A block takes a run of tiles, and each wave an equal run of their units, which it holds a few
// ahead in a ring of registers. The ring fills while the previous kernel still runs.
#ifndef BROLLY_KERNELS_GEMM_FRAGMENT_GEMV_H_
#define BROLLY_KERNELS_GEMM_FRAGMENT_GEMV_H_

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/fragment_codec.h"
#include "kernels/gemm/gemm_args.h"

// Whatever the type T of the activations, they are moved as vectors of half.
template <typename T, int N>
DEVICE Vector<float, N> widen(Vector<half, N> bits) {
  typedef T Elements __attribute__((ext_vector_type(N)));
  typedef float Floats __attribute__((ext_vector_type(N)));
  return CONVERT(Floats, BIT_CAST(Elements, bits));
}

template <typename T, int N>
DEVICE Vector<half, N> narrow(Vector<float, N> values) {
  typedef T Elements __attribute__((ext_vector_type(N)));
  typedef half Bits __attribute__((ext_vector_type(N)));
  return BIT_CAST(Bits, CONVERT(Elements, values));
}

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
    return (half8*)(dynamic_shared() + index * brolly_gemv_pitch(units));
  }
};

template <int BLOCK_WAVES>
DEVICE share_t find_share(const brolly_fragment_gemv_t& a) {
  constexpr bool SINGLE = BLOCK_WAVES == BROLLY_SINGLE_WAVES;
  share_t share;
  share.tokens = SINGLE ? 1 : a.product.m;
  share.first_tile = block_x() * a.tiles_per_block + min(block_x(), a.longer_blocks);
  share.tiles = a.tiles_per_block + (block_x() < a.longer_blocks);
  share.first_unit = SINGLE ? 0 : block_y() * a.units_per_split;
  share.units = SINGLE ? a.layout.units : min(a.units_per_split, a.layout.units - share.first_unit);
  share.units_per_wave = (share.tiles * share.units + BLOCK_WAVES - 1) / BLOCK_WAVES;
  return share;
}

// The threads that copy and normalise one row. Each keeps to the same vectors throughout.
struct crew_t {
  int row;
  int thread;
  int threads;
};

template <int BLOCK_WAVES>
DEVICE crew_t find_crew(int tokens) {
  int shift = BLOCK_WAVES == BROLLY_SINGLE_WAVES ? 8 : tokens > 4 ? 6 : tokens > 2 ? 7 : 8;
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
template <int BLOCK_WAVES>
DEVICE float crew_norm_factor(float8 squares, const crew_t& crew, int width, float epsilon,
                              float (&of_waves)[BLOCK_WAVES]) {
  float sum = wave_sum(add_up(squares));
  if (lane_index() == 0) of_waves[wave_index()] = sum;
  block_barrier();
  int waves = crew.threads / 32;
  UNROLL for (int i = 0; i < 8; i++) squares[i] = i < waves ? of_waves[crew.row * waves + i] : 0;
  return inverse_sqrt(add_up(squares) * fast_reciprocal((float)width) + epsilon);
}

// The factor is applied before rounding to fp16, since x times the norm's weight may not fit.
template <typename T, int BLOCK_WAVES>
DEVICE void normalise_rows(const brolly_product_t& p, const share_t& share, const crew_t& crew) {
  SHARED float squares[BLOCK_WAVES];
  int vectors = crew.row < share.tokens ? p.format.k / 8 : 0;
  half8* row = share.row(crew.row);
  float8 sums = 0;
  for (int i = crew.thread; i < vectors; i += crew.threads) {
    float8 x = widen<T, 8>(row[i]);
    sums += x * x;
  }
  float factor = crew_norm_factor(sums, crew, p.format.k, p.norm_epsilon, squares);
  for (int i = crew.thread; i < vectors; i += crew.threads) {
    float8 x = widen<T, 8>(row[i]) * factor;
    if constexpr (IS_BFLOAT<T>) {
      row[i] = narrow<T, 8>(x * widen<T, 8>(share.row(share.tokens)[i]));
    } else {
      row[i] = narrow<T, 8>(x) * share.row(share.tokens)[i];
    }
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
template <typename T>
DEVICE void normalise_sandwich(const brolly_sandwich_t& s, int width, const share_t& share,
                               const crew_t& crew) {
  SHARED float squares[2][BROLLY_SINGLE_WAVES];
  float8 sums = 0;
  for (int i = crew.thread; i < width / 8; i += crew.threads) {
    float8 x = widen<T, 8>(share.row(0)[i]);
    sums += x * x;
  }
  float factor = crew_norm_factor(sums, crew, width, s.inner_epsilon, squares[0]);
  half4* row = (half4*)share.row(0);
  float4* stream = (float4*)share.row(SKIP_ROW);
  sums = 0;
  for (int i = crew.thread; i < width / 4; i += crew.threads) {
    float4 weight = ((const float4*)share.row(INNER_WEIGHT_ROW))[i];
    float4 sum = widen<T, 4>(row[i]) * factor * weight + stream[i];
    sums.lo += sum * sum;
    stream[i] = sum;
    if (block_x() == 0) ((float4*)s.sum)[i] = sum;
  }
  factor = crew_norm_factor(sums, crew, width, s.epsilon, squares[1]);
  for (int i = crew.thread; i < width / 4; i += crew.threads) {
    row[i] = narrow<T, 4>(stream[i] * factor * ((const float4*)share.row(OUTER_WEIGHT_ROW))[i]);
  }
}

// One output of a block, and the waves whose sums make it up.
template <typename T>
struct output_t {
  int at;         // in y or the split's partial sums; -1 if it is not the block's
  uint32_t sums;  // the first one's index, above a count of WAVE_COUNT_BITS
  T bias;
  T residual;
};

enum { WAVE_COUNT_BITS = 5 };

// The outputs of a token in the bands that the block's tiles lie in. Threads take them in order, so
// that stores are dense, and skip those of a neighbour's tile.
DEVICE int count_band_outputs(const brolly_product_t& p, const share_t& share) {
  return ((share.first_tile & 1) + share.tiles + 1) / 2 * BROLLY_BAND_ROWS >> p.format.gated;
}

// Reads only the bias, which is a constant.
template <typename T>
DEVICE output_t<T> locate_output(const brolly_product_t& p, const share_t& share, bool is_split,
                                 int index) {
  int outputs = count_band_outputs(p, share);
  int token = share.tokens == 1 ? 0 : index / outputs;
  int row =
      (share.first_tile >> 1) * BROLLY_BAND_ROWS + ((index - token * outputs) << p.format.gated);
  int column = row >> p.format.gated;
  brolly_fragment_place_t place = brolly_fragment_place(row);
  unsigned tile = place.tile - share.first_tile;
  if (token >= share.tokens || tile >= (unsigned)share.tiles || column >= p.format.n) return {-1};
  unsigned first_wave = tile * share.units / share.units_per_wave;
  unsigned waves = ((tile + 1) * share.units - 1) / share.units_per_wave - first_wave + 1;
  unsigned first_sum =
      ((tile + first_wave) * share.tokens + token) * 16 + place.lower * 8 + place.g;
  return {is_split ? token * brolly_partial_pitch(brolly_weight_rows(&p.format)) + row
                   : token * p.format.n + column,
          first_sum << WAVE_COUNT_BITS | waves, load_addend<T>(p.epilogue.bias, column)};
}

template <typename T>
DEVICE void load_residual(const brolly_product_t& p, bool is_split, output_t<T>& output) {
  if (output.at >= 0 && !is_split) output.residual = load_addend<T>(p.epilogue.residual, output.at);
}

template <int BLOCK_WAVES, typename T>
DEVICE void finish_output(const brolly_fragment_gemv_t& a, int tokens, bool is_split,
                          const float* sums, const output_t<T>& output) {
  const brolly_product_t& p = a.product;
  if (output.at < 0) return;
  sums += output.sums >> WAVE_COUNT_BITS;
  const float* ups = sums + p.format.gated * 8;
  float sum = 0;
  float up = 0;
  UNROLL for (unsigned wave = 0; wave < BLOCK_WAVES; wave++) {
    bool exists = wave < output.sums % (1 << WAVE_COUNT_BITS);
    sum += exists ? sums[wave * tokens * 16] : 0;
    up += exists ? ups[wave * tokens * 16] : 0;
  }
  if (!is_split) return store_output(p.epilogue, output.at, sum, up, output.bias, output.residual);
  int64_t split_rows = block_y() * tokens;
  float* partials = a.partials + split_rows * brolly_partial_pitch(brolly_weight_rows(&p.format));
  partials[output.at] = sum;
  if (p.format.gated) partials[output.at + 1] = up;
}

// A tile's sums with a token in each column of the matrix product.
template <typename T, int BITS, bool ZEROS>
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
      dequantise_quarter<false, T>(unit, quarter, ZEROS, weights);
      even = multiply_tiles<T>(weights[0], b[0], b[1], even);
      odd = multiply_tiles<T>(weights[1], b[2], b[3], odd);
    }
  }

  DEVICE_METHOD void store(int tokens, float* sums) const {
    UNROLL for (int i = 0; i < 4; i++) {
      int token = lane_index() % 4 * 2 + i % 2;
      if (token < tokens) sums[token * 16 + i / 2 * 8 + lane_index() / 4] = even[i] + odd[i];
    }
  }
};

// A tile's sums for one token, with quarter t of x in column 2t.
template <typename T, int BITS, bool ZEROS>
struct quarter_columns_t {
  float2 rows;

  static DEVICE_METHOD const half8* first_vector(const share_t& share) {
    return share.row(0) + lane_index() % 8 / 2 * 4 + lane_index() / 8;
  }

  DEVICE_METHOD void add(const unit_t<BITS>& unit, const half8* x) {
    multiply_quarters<ZEROS, false, T>(unit, load_matrices(x), rows);
  }

  DEVICE_METHOD void store(int /*tokens*/, float* sums) const {
    UNROLL for (int i = 0; i < 2; i++) {
      float sum = wave_sum<4>(rows[i]);
      if (lane_index() % 4 == 0) sums[i * 8 + lane_index() / 4] = sum;
    }
  }
};

template <typename T, brolly_gemv_kind_t KIND, template <typename, int, bool> class COLUMNS,
          int BITS, bool ZEROS, int RING>
DEVICE void fragment_gemv(const brolly_fragment_gemv_t& a) {
  constexpr int BLOCK_WAVES = KIND == BROLLY_GEMV_BATCH ? BROLLY_BATCH_WAVES : BROLLY_SINGLE_WAVES;
  constexpr bool SANDWICH = KIND == BROLLY_GEMV_SANDWICH;
  allow_next_kernel();
  const brolly_product_t& p = a.product;
  const brolly_unit_layout_t& layout = a.layout;
  share_t share = find_share<BLOCK_WAVES>(a);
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
    if (BLOCK_WAVES == BROLLY_SINGLE_WAVES || ++next_unit < share.units) return;
    next += (layout.units - share.units) * layout.unit_bytes;
    next_unit = 0;
  };
  unit_t<BITS> ring[RING];
  auto fill_ring = [&](int from, int to) INLINED {
    UNROLL for (int r = from; r < to; r++) fetch(ring[r], r < remaining);
  };
  bool holds_back = !SANDWICH && a.holds_back;
  fill_ring(0, RING / 2);
  if (!holds_back) fill_ring(RING / 2, RING);
  if (!SANDWICH && p.norm_weight) {
    start_row(p, share, {share.tokens, thread_index(), BLOCK_WAVES * 32},
              (const half*)p.norm_weight);
  }
  bool is_split = KIND == BROLLY_GEMV_BATCH && a.partials;
  output_t<T> output = locate_output<T>(p, share, is_split, thread_index());
  // The compiler would otherwise put off those divisions until the end, where they delay the
  // result.
  output.sums = shuffle_bits(output.sums, lane_index());
  crew_t crew = find_crew<BLOCK_WAVES>(share.tokens);
  if (SANDWICH) {
    start_floats(share, INNER_WEIGHT_ROW, a.sandwich.inner_weight, p.format.k);
    start_floats(share, OUTER_WEIGHT_ROW, a.sandwich.weight, p.format.k);
  }

  wait_for_previous_kernel();
  if (crew.row < share.tokens) start_row(p, share, crew, (const half*)p.x + crew.row * p.format.k);
  if (SANDWICH) start_floats(share, SKIP_ROW, a.sandwich.skip, p.format.k);
  commit_copies();
  load_residual(p, is_split, output);
  if (holds_back) fill_ring(RING / 2, RING);
  wait_for_copies<0>();
  if (!SANDWICH && p.norm_weight) normalise_rows<T, BLOCK_WAVES>(p, share, crew);
  if (SANDWICH) normalise_sandwich<T>(a.sandwich, p.format.k, share, crew);
  block_barrier();

  // Going through a block's units, either the tile or the wave changes at each new set of sums, so
  // their total numbers the sets.
  float* sums = (float*)share.row(a.rows);
  float* set = sums + (tile + wave) * share.tokens * 16;
  COLUMNS<T, BITS, ZEROS> columns = {};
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

  finish_output<BLOCK_WAVES>(a, share.tokens, is_split, sums, output);
  int outputs = share.tokens * count_band_outputs(p, share);
  for (int i = thread_index() + BLOCK_WAVES * 32; i < outputs; i += BLOCK_WAVES * 32) {
    output = locate_output<T>(p, share, is_split, i);
    load_residual(p, is_split, output);
    finish_output<BLOCK_WAVES>(a, share.tokens, is_split, sums, output);
  }
}

// On sm_80 one more unit in flight would spill.
#if __CUDA_ARCH__ == 800
#define LESS_ON_SM_80(ring) ((ring) - 1)
#else
#define LESS_ON_SM_80(ring) (ring)
#endif

#define IS_BATCH(kind) (BROLLY_GEMV_##kind == BROLLY_GEMV_BATCH)
#define INSTANCE(name, type, kind, bits, zeros, columns, ring)                       \
  KERNEL(name, (IS_BATCH(kind) ? BROLLY_BATCH_WAVES : BROLLY_SINGLE_WAVES) * 32,     \
         IS_BATCH(kind) ? 1 : 2, const brolly_fragment_gemv_t a) {                   \
    fragment_gemv<ELEMENT(type), BROLLY_GEMV_##kind, columns, bits, zeros, ring>(a); \
  }

#endif  // BROLLY_KERNELS_GEMM_FRAGMENT_GEMV_H_
