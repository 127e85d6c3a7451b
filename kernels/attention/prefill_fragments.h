// What the Engines of prefill.h for mma.sync and wgmma share: how the fragments of both
// instructions make up that loop's pieces. None of these moves costs an instruction, but
// output_piece.
#ifndef BROLLY_KERNELS_ATTENTION_PREFILL_FRAGMENTS_H_
#define BROLLY_KERNELS_ATTENTION_PREFILL_FRAGMENTS_H_

#include "kernels/attention/prefill.h"
#include "kernels/attention/tiles_nvidia.h"

// A wave has TILES tiles of 16 queries, and a lane two queries of each.
template <typename T, int TILES>
struct FragmentEngine {
  using Element = T;
  static constexpr int LANE_QUERIES = 2 * TILES;
  static constexpr int QUERY_LANES = 4;
  static constexpr int LANE_STRIDE = 1;
  static constexpr int WEIGHT_EXPONENT = 0;

  DEVICE int uniform(int value) {
    return (int)shuffle_bits((uint32_t)value, 0);
  }

  template <int PIECES>
  DEVICE void to_fragments(const float8 (&pieces)[PIECES][LANE_QUERIES],
                           float4 (&fragments)[TILES][PIECES * 4]) {
    UNROLL for (int t = 0; t < TILES; t++) {
      UNROLL for (int i = 0; i < PIECES * 4; i++) {
        const float8* two = pieces[i / 4] + 2 * t;
        int at = i % 4 * 2;
        fragments[t][i] = (float4){two[0][at], two[0][at + 1], two[1][at], two[1][at + 1]};
      }
    }
  }

  template <int PIECES>
  DEVICE void to_pieces(const float4 (&fragments)[TILES][PIECES * 4],
                        float8 (&pieces)[PIECES][LANE_QUERIES]) {
    UNROLL for (int query = 0; query < LANE_QUERIES; query++) {
      UNROLL for (int i = 0; i < PIECES; i++) {
        const float4* four = fragments[query / 2] + 4 * i;
        int at = query % 2 * 2;
        pieces[i][query] = (float8){four[0][at], four[0][at + 1], four[1][at], four[1][at + 1],
                                    four[2][at], four[2][at + 1], four[3][at], four[3][at + 1]};
      }
    }
  }

  // The weights of 16 rows of values, in the order of a product's first operand.
  template <int PIECES>
  DEVICE float8 step_weights(const float8 (&weights)[PIECES][LANE_QUERIES], int tile, int step) {
    float8 values;
    UNROLL for (int i = 0; i < PIECE; i++) {
      values[i] = weights[step / 2][2 * tile + i / 2 % 2][step % 2 * 4 + i / 4 * 2 + i % 2];
    }
    return values;
  }

  template <int PIECES>
  DEVICE uint4 pack_weights(const float8 (&weights)[PIECES][LANE_QUERIES], int tile, int step) {
    float8 values = step_weights(weights, tile, step);
    uint4 operand;
    UNROLL for (int i = 0; i < 4; i++) operand[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    return operand;
  }

  // Among the four lanes of a query.
  DEVICE uint4 transpose_words(uint4 words) {
    UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
      bool is_upper = lane_index() & bit;
      UNROLL for (int i = 0; i < 4; i++) {
        if (i & bit) continue;
        uint32_t received = shuffle_xor_bits(is_upper ? words[i] : words[i | bit], bit);
        words[i] = is_upper ? received : words[i];
        words[i | bit] = is_upper ? words[i | bit] : received;
      }
    }
    return words;
  }

  // Unlike keys, channels are not interleaved, so the lanes transpose their pairs.
  DEVICE Piece<T> output_piece(float8 sums) {
    if constexpr (sizeof(T) == 2) {
      return BIT_CAST(Piece<T>, transpose_words(BIT_CAST(uint4, CONVERT(Piece<T>, sums))));
    } else {
      sums.even = BIT_CAST(float4, transpose_words(BIT_CAST(uint4, (float4)sums.even)));
      sums.odd = BIT_CAST(float4, transpose_words(BIT_CAST(uint4, (float4)sums.odd)));
      return sums;
    }
  }
};

#endif  // BROLLY_KERNELS_ATTENTION_PREFILL_FRAGMENTS_H_
