// Reads weights in the layout of brolly_row_layout_t.
#ifndef BROLLY_KERNELS_GEMM_ROW_MAJOR_CODEC_H_
#define BROLLY_KERNELS_GEMM_ROW_MAJOR_CODEC_H_

#include "kernels/arch/pieces.h"
#include "kernels/gemm/row_major_args.h"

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

// Of a pair of blocks, in a weight that stores none.
DEVICE uint32_t middle_zero_points(int bits) {
  return bits == 4 ? 0x88 : 0x8080;
}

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
  run.zero_points = middle_zero_points(w.bits);
  if (!w.layout.row_zero_point_bytes) return;
  if (w.bits == 4) {
    run.zero_points = (w.packed + w.layout.zero_points_offset)[pair];
  } else {
    run.zero_points = ((const uint16_t*)(w.packed + w.layout.zero_points_offset))[pair];
  }
}

// The same for a row shortly after `first_row`, which the whole wave shares. rows_after(pitch) is
// the distance times that pitch. AMD's loads add such a 32-bit offset to a shared address for free.
// If IN_ONE_BLOCK, the run's own scale comes first, whichever of the pair it is.
template <typename Instructions, bool IN_ONE_BLOCK, typename T, int PIECES, typename RowsAfter>
DEVICE void load_nearby_run(const Weights& w, uint32_t first_row, RowsAfter rows_after,
                            uint32_t column, Run<T, PIECES>& run) {
  uint32_t value_bits = w.bits ? w.bits : 8 * sizeof(T);
  const uint8_t* values = w.packed + (uint64_t)first_row * (uint32_t)w.layout.row_bytes;
  uint32_t offset = rows_after(w.layout.row_bytes) + column * value_bits / 8;
  UNROLL for (uint32_t i = 0; 16 * i < PIECES * value_bits; ++i) {
    run.loads[i] = Instructions::load_once((const uint4*)(values + offset) + i);
  }
  if (!w.bits) return;
  uint32_t row_blocks = w.layout.row_blocks;
  uint64_t first_block = (uint64_t)first_row * row_blocks;
  uint32_t block = rows_after(row_blocks) + (column >> w.layout.block_shift);
  const uint8_t* scales = w.packed + w.layout.scales_offset + first_block * sizeof(T);
  if constexpr (IN_ONE_BLOCK) {
    uint32_t bits = *(const uint16_t*)(scales + block * (uint32_t)sizeof(T));
    run.scales = BIT_CAST(decltype(run.scales), bits);
  } else {
    run.scales = *(const Vector<T, 2>*)(scales + (block & ~1u) * (uint32_t)sizeof(T));
  }
  run.zero_points = middle_zero_points(w.bits);
  if (!w.layout.row_zero_point_bytes) return;
  const uint8_t* zeros = w.packed + w.layout.zero_points_offset + first_block * w.bits / 8;
  run.zero_points = w.bits == 4 ? zeros[block / 2] : *(const uint16_t*)(zeros + (block & ~1u));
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

template <typename T, int PIECES>
DEVICE uint32_t run_zero(const Weights& w, const Run<T, PIECES>& run, int column, int piece) {
  return run.zero_points >> block_in_pair(w, column, piece) * w.bits & ((1u << w.bits) - 1);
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
  uint32_t zero = run_zero(w, run, column, piece);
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

// What biased_piece adds to the integers of each pair of columns: powers of two whose last
// mantissa bit is worth 1 where the integer lies.
DEVICE half8 piece_bias(int bits) {
  return bits == 4 ? half4{1024, 64, 1024, 64}.xxyyzzww : (half)1024;
}

// A quantised piece plus piece_bias, exactly, at one instruction for two weights.
template <typename T, int PIECES>
DEVICE half8 biased_piece(int bits, const Run<T, PIECES>& run, int piece) {
  uint32_t high = in_register(BIT_CAST(uint32_t, (half2)(half)1024));
  if (bits == 4) {
    uint32_t low = in_register(BIT_CAST(uint32_t, (half2)(half)64));
    uint32_t word = run.loads[0][piece];
    uint4 words = {word, word, word >> 8, word >> 8};
    words = (words & uint2{0x000f000f, 0x00f000f0}.xyxy) | uint2{high, low}.xyxy;
    return BIT_CAST(half8, words);
  }
  uint32_t first = run.loads[piece / 2][piece % 2 * 2];
  uint32_t second = run.loads[piece / 2][piece % 2 * 2 + 1];
  return BIT_CAST(half8, (uint4{first, first >> 8, second, second >> 8} & 0x00ff00ff) | high);
}

// Rounds to nearest even. Most AMD chips have no such instruction, and the compiler's own code
// spends half its time on NaNs, which keep their meaning here as their low bits are zero.
DEVICE bfloat8 round_products(float8 values) {
  typedef uint32_t uint8 __attribute__((ext_vector_type(8)));
  uint8 bits = BIT_CAST(uint8, values);
  bits += 0x7fff + (bits >> 16 & 1);
  return BIT_CAST(bfloat8, bits.even >> 16 | (bits.odd & 0xffff0000));
}

template <typename T, int PIECES>
DEVICE Piece<T> weight_piece(const Weights& w, const Run<T, PIECES>& run, int column, int piece) {
  using D = Decoded<T>;
  if (IS_AMD && w.bits) {
    half4 offsets = -piece_bias(w.bits).lo - (half)(uint16_t)run_zero(w, run, column, piece);
    // Hidden, since CDNA has a packed addition but no packed subtraction.
    uint2 words = BIT_CAST(uint2, offsets);
    uint4 offset = uint2{in_register(words.x), in_register(words.y)}.xyxy;
    Piece<D> scaled =
        CONVERT(Piece<D>, biased_piece(w.bits, run, piece) + BIT_CAST(half8, offset)) *
        (D)run_scale(w, run, column, piece);
    if constexpr (__is_same(T, bfloat)) {
      return round_products(scaled);
    } else {
      return scaled;
    }
  }
  Piece<D> values = unscaled_piece(w, run, column, piece);
  if (w.bits) values = values * (D)DIVISOR<T> * (D)run_scale(w, run, column, piece);
  return CONVERT(Piece<T>, values);
}

// The shortest run that fills a load in every format.
constexpr int RUN_PIECES = 4;

#endif  // BROLLY_KERNELS_GEMM_ROW_MAJOR_CODEC_H_
