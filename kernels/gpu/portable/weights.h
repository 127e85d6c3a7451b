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
  static constexpr int MAX_LOADS = PIECES * (int)sizeof(Piece<T>) / 16;
  static constexpr int BLOCKS = (PIECES + 1) / BLOCK_PIECES;
  static_assert(BLOCKS <= 2, "a run's zero points must fit in two bytes");

  uint4 loads[MAX_LOADS];
  T scales[BLOCKS];
  uint8_t zero_points[BLOCKS];
};

struct Weights {
  const uint8_t* packed;
  brolly_row_layout_t layout;
  int bits;
};

DEVICE int block_of(const Weights& w, int column, int index) {
  return (column + index * BLOCK_PIECES * PIECE) >> w.layout.block_shift;
}

// Whether a run of two smallest blocks has two scales. Otherwise the second is not loaded.
DEVICE bool has_smallest_blocks(const Weights& w) {
  return (1 << w.layout.block_shift) == BLOCK_PIECES * PIECE;
}

// `column` is a multiple of the run's length, and the run fills whole 16-byte loads.
template <typename Instructions, typename T, int PIECES>
DEVICE void load_run(const Weights& w, int row, int column, Run<T, PIECES>& run) {
  int value_bits = w.bits ? w.bits : 8 * (int)sizeof(T);
  const uint4* values =
      (const uint4*)(w.packed + (int64_t)row * w.layout.row_bytes + column / PIECE * value_bits);
  UNROLL for (int i = 0; i < run.MAX_LOADS; ++i) {
    if (16 * i < PIECES * value_bits) run.loads[i] = Instructions::load_once(values + i);
  }
  if (!w.bits) return;
  const T* scales =
      (const T*)(w.packed + w.layout.scales_offset) + (int64_t)row * w.layout.row_blocks;
  const uint8_t* zero_points =
      w.packed + w.layout.zero_points_offset + (int64_t)row * w.layout.row_zero_point_bytes;
  UNROLL for (int i = 0; i < run.BLOCKS; ++i) {
    if (i && !has_smallest_blocks(w)) break;
    int block = block_of(w, column, i);
    run.scales[i] = scales[block];
    if (w.layout.row_zero_point_bytes) run.zero_points[i] = zero_points[block * w.bits >> 3];
  }
}

template <typename T, int PIECES>
DEVICE T run_scale(const Weights& w, const Run<T, PIECES>& run, int piece) {
  T own = run.scales[piece / BLOCK_PIECES];
  T first = run.scales[0];
  return has_smallest_blocks(w) ? own : first;
}

template <typename T, int PIECES>
DEVICE uint32_t run_zero_point(const Weights& w, const Run<T, PIECES>& run, int column, int piece) {
  uint32_t own = run.zero_points[piece / BLOCK_PIECES];
  uint32_t first = run.zero_points[0];
  uint32_t byte = has_smallest_blocks(w) ? own : first;
  if (w.bits == 4) byte = byte >> (block_of(w, column, piece / BLOCK_PIECES) & 1) * 4 & 15;
  return w.layout.row_zero_point_bytes ? byte : 1u << (w.bits - 1);
}

// A small integer in the low mantissa bits of 1024 (fp16) or 2^23 (fp32) adds exactly its value, so
// a mask and a subtraction take the place of a conversion. Each word has a pair at bits 0 and 16.
DEVICE void subtract_zero(uint4 pairs, uint32_t mask, uint32_t zero, half8& out) {
  constexpr uint32_t BOTH = 0x00010001;
  constexpr uint32_t OFFSET = 0x6400 * BOTH;
  out =
      BIT_CAST(half8, (pairs & (mask * BOTH)) | OFFSET) - BIT_CAST(half, (uint16_t)(zero | 0x6400));
}

DEVICE void subtract_zero(uint4 pairs, uint32_t mask, uint32_t zero, float8& out) {
  constexpr uint32_t OFFSET = 0x4b000000;
  out.even = BIT_CAST(float4, (pairs & mask) | OFFSET) - BIT_CAST(float, zero | OFFSET);
  out.odd = BIT_CAST(float4, (pairs >> 16 & mask) | OFFSET) - BIT_CAST(float, zero | OFFSET);
}

// A piece before its scale, which is exact in T.
template <typename T, int PIECES>
DEVICE Piece<T> unscaled_piece(const Weights& w, const Run<T, PIECES>& run, int column, int piece) {
  if (!w.bits) {
    if constexpr (sizeof(T) == 2) {
      return BIT_CAST(half8, run.loads[piece]);
    } else {
      return BIT_CAST(
          float8, __builtin_shufflevector(run.loads[2 * piece], run.loads[2 * piece + 1], 0, 1, 2,
                                          3, 4, 5, 6, 7));
    }
  }
  uint32_t word = run.loads[0][piece];
  uint32_t low = run.loads[piece / 2][piece % 2 * 2];
  uint32_t high = run.loads[piece / 2][piece % 2 * 2 + 1];
  uint4 pairs = w.bits == 4 ? uint4{word, word >> 4, word >> 8, word >> 12}
                            : uint4{low, low >> 8, high, high >> 8};
  Piece<T> values;
  subtract_zero(pairs, (1u << w.bits) - 1, run_zero_point(w, run, column, piece), values);
  return values;
}

template <typename T, int PIECES>
DEVICE Piece<T> weight_piece(const Weights& w, const Run<T, PIECES>& run, int column, int piece) {
  Piece<T> values = unscaled_piece(w, run, column, piece);
  return w.bits ? values * run_scale(w, run, piece) : values;
}

// The shortest run that fills a load in every format.
constexpr int RUN_PIECES = 4;

#endif  // BROLLY_KERNELS_GPU_PORTABLE_WEIGHTS_H_
