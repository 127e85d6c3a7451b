// Ways for the row-major GEMV to multiply the runs of two weight rows with a few rows of x.
//
//   prepare(slot)                                  if PREPARES, once x's elements are in the slot
//   multiply(weights, pair, column, slots, products)  a slot and a pair of products for each row
#ifndef BROLLY_KERNELS_GEMM_GEMV_DOTS_H_
#define BROLLY_KERNELS_GEMM_GEMV_DOTS_H_

#include "kernels/gemm/row_major_codec.h"

// Decodes every weight. It serves any type and any size of block.
template <typename InstructionSet, typename T, int BITS>
struct DecodedDots {
  using Instructions = InstructionSet;
  static constexpr int PIECES = BROLLY_GEMV_RUN_PIECES(BITS);
  static constexpr bool PREPARES = false;
  static constexpr bool IN_ONE_BLOCK = false;

  template <int ROWS>
  DEVICE void multiply(const Weights& weights, const Run<T, PIECES> (&pair)[2], int column,
                       const T* (&slots)[ROWS], float2 (&products)[ROWS]) {
    UNROLL for (int first = 0; first < PIECES; first += BLOCK_PIECES) {
      float2 unscaled[ROWS] = {};
      UNROLL for (int piece = first; piece < min(first + BLOCK_PIECES, PIECES); ++piece) {
        Piece<Decoded<T>> even = unscaled_piece(weights, pair[0], column, piece);
        Piece<Decoded<T>> odd = unscaled_piece(weights, pair[1], column, piece);
        UNROLL for (int row = 0; row < ROWS; ++row) {
          Piece<T> x = load_aligned(slots[row] + piece * PIECE);
          unscaled[row].x = Instructions::dot(even, x, unscaled[row].x);
          unscaled[row].y = Instructions::dot(odd, x, unscaled[row].y);
        }
      }
      float2 scales = 1;
      if (BITS) {
        scales = {(float)run_scale(weights, pair[0], column, first),
                  (float)run_scale(weights, pair[1], column, first)};
        scales *= DIVISOR<T>;
      }
      UNROLL for (int row = 0; row < ROWS; ++row) products[row] += unscaled[row] * scales;
    }
  }
};

// For packed dot products of fp16, and runs that lie within one block. The integers keep the bias
// of biased_piece, and the sum starts at minus what that and the zero point will add. Cancelling
// costs 8 of fp32's 24 bits, which leaves more than a 16-bit output has.
//
// bf16 becomes fp16 times a power of two for each run, so it keeps its range.
template <typename InstructionSet, typename T, int BITS>
struct BiasedDots {
  using Instructions = InstructionSet;
  static constexpr int PIECES = BROLLY_GEMV_RUN_PIECES(BITS);
  static constexpr bool PREPARES = true;
  static constexpr bool IN_ONE_BLOCK = true;
  static constexpr bool IS_SCALED = !__is_same(T, half);

  // What follows the elements of a slot.
  struct alignas(16) Summary {
    float minus_biases;  // times x, added up
    float minus_sum;
    float factor;
  };

  DEVICE float rescale_to_half(T* slot) {
    float8 pieces[PIECES];
    // Tiny runs need no more than this, which keeps the factors normal.
    float largest = 0x1p-100f;
    UNROLL for (int i = 0; i < PIECES; ++i) {
      pieces[i] = CONVERT(float8, load_aligned(slot + i * PIECE));
      UNROLL for (int j = 0; j < PIECE; ++j) largest = max(largest, __builtin_fabsf(pieces[i][j]));
    }
    // The largest lands in [2^14, 2^15).
    uint32_t exponent = (BIT_CAST(uint32_t, largest) >> 23) - 14;
    float inverse = BIT_CAST(float, (254 - exponent) << 23);
    UNROLL for (int i = 0; i < PIECES; ++i) {
      store_aligned((half*)slot + i * PIECE, CONVERT(half8, pieces[i] * inverse));
    }
    return BIT_CAST(float, exponent << 23);
  }

  DEVICE void prepare(T* slot) {
    Summary summary = {0, 0, 1};
    if constexpr (IS_SCALED) summary.factor = rescale_to_half(slot);
    UNROLL for (int i = 0; i < PIECES; ++i) {
      half8 x = load_aligned((const half*)slot + i * PIECE);
      summary.minus_biases = Instructions::dot(-piece_bias(BITS), x, summary.minus_biases);
      summary.minus_sum = Instructions::dot((half8)(half)-1, x, summary.minus_sum);
    }
    *(Summary*)(slot + PIECES * PIECE) = summary;
  }

  template <int ROWS>
  DEVICE void multiply(const Weights& weights, const Run<T, PIECES> (&pair)[2], int column,
                       const T* (&slots)[ROWS], float2 (&products)[ROWS]) {
    UNROLL for (int side = 0; side < 2; ++side) {
      float zero = weights.layout.row_zero_point_bytes
                       ? (float)run_zero(weights, pair[side], column, 0)
                       : 1 << (BITS - 1);
      float scale = (float)pair[side].scales.x;
      UNROLL for (int row = 0; row < ROWS; ++row) {
        Summary summary = *(const Summary*)(slots[row] + PIECES * PIECE);
        float sum = summary.minus_biases + zero * summary.minus_sum;
        UNROLL for (int i = 0; i < PIECES; ++i) {
          sum = Instructions::dot(biased_piece(BITS, pair[side], i),
                                  load_aligned((const half*)slots[row] + i * PIECE), sum);
        }
        products[row][side] += sum * (IS_SCALED ? scale * summary.factor : scale);
      }
    }
  }
};

#endif  // BROLLY_KERNELS_GEMM_GEMV_DOTS_H_
