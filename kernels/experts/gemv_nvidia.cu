// The GEMV of the chosen experts' fragments, on NVIDIA's tensor cores.
//
// A team of waves takes one tile of each term's expert, and its waves take those units in turn. A
// lane needs only four words of x for a unit, so they travel with it, and nothing is staged.
#include "kernels/experts/epilogue.h"
#include "kernels/gemm/fragment_codec.h"

template <int BITS>
struct held_unit_t {
  unit_t<BITS> weights;
  uint4 x;
  float factor;
};

// By the whole wave. Lane i has the choice of term i.
template <typename T, int BITS>
DEVICE void fetch_unit(const brolly_expert_gemv_t& a, brolly_choice_t own, int tile, int index,
                       held_unit_t<BITS>& held) {
  const brolly_expert_product_t& p = a.product;
  int term = index;
  int unit = brolly_take_digit(&term, a.term_loads);
  tile += (int)shuffle_bits((uint32_t)own.expert, term) * (p.packed_rows / 16);
  load_unit(
      held.weights,
      (const unsigned char*)p.packed + ((int64_t)tile * a.units.units + unit) * a.units.unit_bytes,
      a.units.group_shift, a.units.has_zero_points);
  int column = unit * BROLLY_UNIT_COLUMNS + lane_index() / 8 * 32 + lane_index() % 4 * 2;
  const T* x = find_term_input<T>(a, term) + column;
  UNROLL for (int i = 0; i < 4; ++i) {
    held.x[i] = column + i * PIECE < p.format.k ? *(const uint32_t*)(x + i * PIECE) : 0;
  }
  held.factor = shuffle(own.weight, term);
}

// An expert's tiles are a whole number of blocks.
template <typename T, int BITS, bool FP4>
DEVICE void fragment_expert_gemv(const brolly_expert_gemv_t& a) {
  constexpr int RING = BROLLY_EXPERT_GEMV_LOADS;
  SHARED float2 wave_sums[WAVES][8];
  begin_kernel();
  int wave = uniform_wave_index();
  int member = wave & (a.team - 1);
  int tile = (block_x() * WAVES + wave) >> __builtin_ctz(a.team);
  int g = lane_index() / 4;
  int row = brolly_fragment_row(tile, g, 0);
  int units = a.terms * a.term_loads.value;
  brolly_choice_t own = find_term(a, min(lane_index(), a.terms - 1));
  own.weight *= expert_scale(a.product, own.expert) * (FP4 && !IS_BFLOAT<T> ? FP4_DIVISOR : 1);

  held_unit_t<BITS> ring[RING] = {};
  UNROLL for (int r = 0; r < RING; ++r) {
    if (member + r * a.team < units) fetch_unit<T>(a, own, tile, member + r * a.team, ring[r]);
  }
  float2 sums = sum_biases<T>(a, row, member * 4 + lane_index() % 4, a.team * 4);
  NO_UNROLL for (int index = member; index < units;) {
    UNROLL for (int r = 0; r < RING; ++r, index += a.team) {
      if (index >= units) break;
      float2 rows = 0;
      multiply_quarters<true, FP4, T>(ring[r].weights, ring[r].x, rows);
      sums += rows * ring[r].factor;
      if (index + RING * a.team < units)
        fetch_unit<T>(a, own, tile, index + RING * a.team, ring[r]);
    }
  }
  sums = {wave_sum<4>(sums.x), wave_sum<4>(sums.y)};
  if (lane_index() % 4 == 0) wave_sums[wave][g] = sums;
  block_barrier();
  if (member || lane_index() % 4) return;
  for (int other = 1; other < a.team; ++other) sums += wave_sums[wave + other][g];
  store_pair<T>(a.product, block_y(), row, sums);
}

#define INSTANCE(name, type, bits, is_fp4, blocks)              \
  KERNEL(name, THREADS, blocks, const brolly_expert_gemv_t a) { \
    fragment_expert_gemv<ELEMENT(type), bits, is_fp4>(a);       \
  }
#include "kernels/experts/gemv_nvidia.inc"
