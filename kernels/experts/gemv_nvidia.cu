// The GEMV of the chosen experts' fragments, on NVIDIA's tensor cores.
//
// As in kernels/gemm/fragment_gemv.h, a block takes a run of tiles, and each wave an equal run of
// their units. Here a tile's units are those of one term after another. Shared memory holds x in
// the same order, and then a set of sums for each tile that a wave meets.
#include "kernels/experts/epilogue.h"
#include "kernels/gemm/fragment_codec.h"

enum { UNIT_PIECES = BROLLY_UNIT_COLUMNS / PIECE };

// A wave's units of one term of one tile, which follow each other in memory.
struct Stretch {
  int tile;
  int term;
  int units;  // that are left

  DEVICE_METHOD void take_next(const brolly_expert_gemv_t& a) {
    units = a.units.units;
    if (++term < a.terms) return;
    term = 0;
    ++tile;
  }
};

// The stretch's next unit, by the whole wave. Lane i has the choice of term i.
DEVICE const unsigned char* find_unit(const brolly_expert_gemv_t& a, brolly_choice_t own,
                                      Stretch stretch) {
  uint32_t expert = shuffle_bits((uint32_t)own.expert, stretch.term);
  uint32_t tile = stretch.tile + expert * ((uint32_t)a.product.packed_rows / 16);
  uint64_t unit = (uint64_t)(tile + 1) * (uint32_t)a.units.units - (uint32_t)stretch.units;
  return (const unsigned char*)a.product.packed + unit * (uint32_t)a.units.unit_bytes;
}

template <typename T>
DEVICE void start_inputs(const brolly_expert_gemv_t& a, int depth) {
  NO_UNROLL for (int i = thread_index(); i < depth * UNIT_PIECES; i += THREADS) {
    int term = i / UNIT_PIECES;
    int column = (brolly_take_digit(&term, a.term_loads) * UNIT_PIECES + i % UNIT_PIECES) * PIECE;
    copy_async_cached((uint4*)dynamic_shared() + i, find_term_input<T>(a, term) + column,
                      column < a.product.format.k);
  }
  commit_copies();
}

template <typename T, int BITS, bool FP4, bool ZEROS, int RING>
DEVICE void fragment_expert_gemv(const brolly_expert_gemv_t& a) {
  allow_next_kernel();
  int wave = uniform_wave_index();
  int depth = a.terms * a.units.units;
  int first_tile = block_x() * a.tiles_per_block + min(block_x(), a.longer_blocks);
  int tiles = a.tiles_per_block + (block_x() < a.longer_blocks);
  int wave_units = divide_up(tiles * depth, WAVES);
  int remaining = min(wave_units, tiles * depth - wave * wave_units);
  int first = wave * wave_units % depth;
  Stretch used = {first_tile + wave * wave_units / depth, first};
  used.units = a.units.units - brolly_take_digit(&used.term, a.term_loads);
  wait_for_previous_kernel();
  if (!tiles) return;

  brolly_choice_t own = find_term(a, min(lane_index(), a.terms - 1));
  start_inputs<T>(a, depth);
  Stretch fetched = used;
  const unsigned char* next = find_unit(a, own, fetched);
  auto fetch = [&](unit_t<BITS>& slot, bool needed) INLINED {
    if (needed) load_unit(slot, next, a.units.group_shift, ZEROS && a.units.has_zero_points);
    next += (uint32_t)a.units.unit_bytes;
    if (--fetched.units) return;
    fetched.take_next(a);
    next = find_unit(a, own, fetched);
  };
  unit_t<BITS> ring[RING];
  UNROLL for (int r = 0; r < RING; ++r) fetch(ring[r], r < remaining);
  own.weight *= expert_scale(a.product, own.expert) * (FP4 && !IS_BFLOAT<T> ? FP4_DIVISOR : 1);
  // A wave finishes a tile, with four lanes for each pair of its rows.
  int pair = lane_index() / 4;
  int member = lane_index() % 4;
  auto biases_of = [&](int tile) INLINED {
    return sum_biases<T>(a, brolly_fragment_row(first_tile + tile, pair, 0), member, 4);
  };
  float2 biases = wave < tiles ? biases_of(wave) : 0;
  wait_for_copies<0>();
  block_barrier();

  const uint4* x = (const uint4*)dynamic_shared() + first * UNIT_PIECES + lane_index() % 8 / 2 * 4 +
                   lane_index() / 8;
  float2* sets = (float2*)(dynamic_shared() + depth * BROLLY_UNIT_COLUMNS * 2) + pair;
  float2 rows = 0;
  float2 sums = 0;
  used.units = min(used.units, remaining);
  while (remaining > 0) {
    UNROLL for (int r = 0; r < RING; ++r) {
      multiply_quarters<ZEROS, FP4, T>(ring[r], load_matrices(x), rows);
      x += UNIT_PIECES;
      fetch(ring[r], remaining > RING);
      remaining--;
      if (--used.units) continue;
      sums += rows * shuffle(own.weight, used.term);
      rows = 0;
      if (used.term == a.terms - 1 || !remaining) {
        sums = {wave_sum<4>(sums.x), wave_sum<4>(sums.y)};
        if (member == 0) sets[(used.tile - first_tile + wave) * 8] = sums;
        if (!remaining) goto summed;
        sums = 0;
        x -= depth * UNIT_PIECES;
      }
      used.take_next(a);
      used.units = min(used.units, remaining);
    }
  }
summed:
  block_barrier();

  NO_UNROLL for (int tile = wave; tile < tiles; tile += WAVES) {
    sums = tile == wave ? biases : biases_of(tile);
    int last_wave = ((tile + 1) * depth - 1) / wave_units;
    NO_UNROLL for (int other = tile * depth / wave_units + member; other <= last_wave; other += 4) {
      sums += sets[(tile + other) * 8];
    }
    sums = {wave_sum<4>(sums.x), wave_sum<4>(sums.y)};
    if (member) continue;
    store_pair<T>(a.product, block_y(), brolly_fragment_row(first_tile + tile, pair, 0), sums);
  }
}

#define INSTANCE(name, type, bits, is_fp4, zeros, ring)                                \
  KERNEL(name, THREADS, BROLLY_FRAGMENT_EXPERT_BLOCKS, const brolly_expert_gemv_t a) { \
    fragment_expert_gemv<ELEMENT(type), bits, is_fp4, zeros, ring>(a);                 \
  }
#include "kernels/experts/gemv_nvidia.inc"
