// Reads weights in the layout of brolly_row_layout_t.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_WEIGHTS_H_
#define BROLLY_KERNELS_GPU_PORTABLE_WEIGHTS_H_

#include "kernels/gpu/portable/pieces.h"

// The smallest block, in pieces.
constexpr int BLOCK_PIECES = 2;

// Consecutive pieces of a packed row, as loaded. Loading and decoding are apart so that a kernel
// can keep loads in flight. `bits` may be a constant, and then the other formats' code folds away.
template <typename T, int PIECES>
struct Run {
  static_assert(PIECES <= 2 * BLOCK_PIECES, "a run must lie within one pair of blocks");
  static constexpr int MAX_LOADS = PIECES * (int)sizeof(Piece<T>) / 16;

  uint4 loads[MAX_LOADS];
  Vector<T, 2> scales;  // of the aligned pair of blocks
  uint32_t zero_points;
};

struct Weights {
  const uint8_t* packed;
  brolly_row_layout_t layout;
  int bits;
};

// `column` is a multiple of the run's length, and the run fills whole 16-byte loads.
template <typename Instructions, typename T, int PIECES>
DEVICE void load_run(const Weights& w, uint32_t row, uint32_t column, Run<T, PIECES>& run) {
  int value_bits = w.bits ? w.bits : 8 * (int)sizeof(T);
  const uint8_t* values = w.packed + (uint64_t)row * (uint32_t)w.layout.row_bytes;
  UNROLL for (int i = 0; i < run.MAX_LOADS; ++i) {
    if (16 * i >= PIECES * value_bits) continue;
    run.loads[i] = Instructions::load_once((const uint4*)(values + column / 8 * value_bits) + i);
  }
  if (!w.bits) return;
  uint64_t pair =
      (uint64_t)row * ((uint32_t)w.layout.row_blocks / 2) + (column >> w.layout.block_shift) / 2;
  run.scales = ((const Vector<T, 2>*)(w.packed + w.layout.scales_offset))[pair];
  if (!w.layout.row_zero_point_bytes) {
    run.zero_points = w.bits == 4 ? 0x88 : 0x8080;
  } else if (w.bits == 4) {
    run.zero_points = (w.packed + w.layout.zero_points_offset)[pair];
  } else {
    run.zero_points = ((const uint16_t*)(w.packed + w.layout.zero_points_offset))[pair];
  }
}

// Which of its run's two blocks a piece is in.
DEVICE uint32_t block_in_pair(const Weights& w, uint32_t column, int piece) {
  return (column + piece / BLOCK_PIECES * BLOCK_PIECES * PIECE) >> w.layout.block_shift & 1;
}

template <typename T, int PIECES>
DEVICE T run_scale(const Weights& w, const Run<T, PIECES>& run, int column, int piece) {
  // Choosing between the members in place would move the run from registers to memory.
  T first = run.scales.x;
  T second = run.scales.y;
  return block_in_pair(w, column, piece) ? second : first;
}

// The type in which weights are worked with. Few GPUs have arithmetic on bf16.
template <typename T>
struct Decoding {
  using Type = T;
};

template <>
struct Decoding<bfloat> {
  using Type = float;
};

template <typename T>
using Decoded = typename Decoding<T>::Type;

// Decoding gives (q - zero) / DIVISOR, which is exact in that type.
template <typename T>
constexpr float DIVISOR = __is_same(T, half) ? 512 : 1;

// Each word has two columns, `shift` bits above bits 0 and 16. Read as a subnormal fp16, an integer
// is itself over 2^24, so a mask and one packed multiply-add take the place of two conversions.
DEVICE void decode(uint4 pairs, uint4 shifts, uint32_t mask, uint32_t zero, half8& out) {
  half4 factors = CONVERT(half4, (uint4)(1 << 15) >> shifts);
  half offset = (half)(uint16_t)zero * (half)(-1 / DIVISOR<half>);
  out = BIT_CAST(half8, pairs & (mask * 0x00010001 << shifts)) * factors.xxyyzzww + offset;
}

// An integer in the low mantissa bits of 2^23 adds exactly its value.
DEVICE void decode(uint4 pairs, uint4 shifts, uint32_t mask, uint32_t zero, float8& out) {
  constexpr uint32_t BASE = 0x4b000000;
  out.even = BIT_CAST(float4, (pairs >> shifts & mask) | BASE) - BIT_CAST(float, zero | BASE);
  out.odd = BIT_CAST(float4, (pairs >> (shifts + 16) & mask) | BASE) - BIT_CAST(float, zero | BASE);
}

// A piece as stored if it is not quantised, and otherwise as decoded.
template <typename T, int PIECES>
DEVICE Piece<Decoded<T>> unscaled_piece(const Weights& w, const Run<T, PIECES>& run, int column,
                                        int piece) {
  if (!w.bits) {
    if constexpr (sizeof(T) == 2) {
      return CONVERT(Piece<Decoded<T>>, BIT_CAST(Piece<T>, run.loads[piece]));
    } else {
      return BIT_CAST(
          float8, __builtin_shufflevector(run.loads[2 * piece], run.loads[2 * piece + 1], 0, 1, 2,
                                          3, 4, 5, 6, 7));
    }
  }
  uint32_t mask = (1u << w.bits) - 1;
  uint32_t zero = run.zero_points >> block_in_pair(w, column, piece) * w.bits & mask;
  Piece<Decoded<T>> values;
  if (w.bits == 4) {
    uint32_t word = run.loads[0][piece];
    decode(uint4{word, word, word >> 8, word >> 8}, uint4{0, 4, 0, 4}, mask, zero, values);
  } else {
    uint32_t low = run.loads[piece / 2][piece % 2 * 2];
    uint32_t high = run.loads[piece / 2][piece % 2 * 2 + 1];
    decode(uint4{low, low >> 8, high, high >> 8}, 0, mask, zero, values);
  }
  return values;
}

template <typename T, int PIECES>
DEVICE Piece<T> weight_piece(const Weights& w, const Run<T, PIECES>& run, int column, int piece) {
  using D = Decoded<T>;
  Piece<D> values = unscaled_piece(w, run, column, piece);
  if (w.bits) values = values * (D)DIVISOR<T> * (D)run_scale(w, run, column, piece);
  return CONVERT(Piece<T>, values);
}

// The shortest run that fills a load in every format.
constexpr int RUN_PIECES = 4;

#endif  // BROLLY_KERNELS_GPU_PORTABLE_WEIGHTS_H_
