// A lane's share of a mask in the prefill loop: PIECES pieces of one query's row, SPAN keys apart.
// Loading is a step of its own, so that it can be in flight while the scores are computed.
#ifndef BROLLY_KERNELS_ATTENTION_MASK_H_
#define BROLLY_KERNELS_ATTENTION_MASK_H_

#include "kernels/attention/operands.h"

template <typename T, int PIECES, int SPAN_KEYS>
struct MaskPieces {
  using Words = Vector<uint32_t, sizeof(Piece<T>) / 4>;
  // A piece of T each, or eight flags in the first two words.
  Words pieces[PIECES];

  // Keys from `end` on are not read, and must be hidden afterwards.
  template <typename Element, typename Keep>
  DEVICE void load_as(const brolly_mask_t& mask, brolly_query_t query, int key, int end,
                      Keep keep) {
    using Loaded = Vector<Element, PIECE>;
    constexpr int ALIGNMENT = sizeof(Loaded) < 16 ? sizeof(Loaded) : 16;
    const Element* row = (const Element*)mask.rows.data + brolly_mask_offset(&mask, query);
    if (mask.key_stride && key + (PIECES - 1) * SPAN_KEYS + PIECE <= end &&
        (uintptr_t)(row + key) % ALIGNMENT == 0) {
      UNROLL for (int i = 0; i < PIECES; ++i) {
        if constexpr (sizeof(Element) == 1) {
          keep(i, *(const uint2*)(row + key + i * SPAN_KEYS));
        } else {
          keep(i, load_aligned(row + key + i * SPAN_KEYS));
        }
      }
      return;
    }
    if (!mask.key_stride) {
      UNROLL for (int i = 0; i < PIECES; ++i) keep(i, (Loaded)*row);
      return;
    }
    UNROLL for (int i = 0; i < PIECES; ++i) {
      Loaded piece = 0;
      UNROLL for (int j = 0; j < PIECE; ++j) {
        if (i * SPAN_KEYS + j < end - key) piece[j] = (row + key)[i * SPAN_KEYS + j];
      }
      keep(i, piece);
    }
  }

  DEVICE_METHOD void load(const brolly_mask_t& mask, brolly_query_t query, int key, int end) {
    if (mask.rule.kind == BROLLY_MASK_BIAS) {
      load_as<T>(mask, query, key, end,
                 [&](int i, auto piece) INLINED { pieces[i] = BIT_CAST(Words, piece); });
    } else {
      load_as<uint8_t>(mask, query, key, end,
                       [&](int i, auto piece) INLINED { pieces[i].s01 = BIT_CAST(uint2, piece); });
    }
  }

  template <int QUERIES>
  DEVICE_METHOD void apply(brolly_mask_rule_t rule, int query,
                           float8 (&scores)[PIECES][QUERIES]) const {
    if (rule.kind == BROLLY_MASK_BIAS) {
      UNROLL for (int i = 0; i < PIECES; ++i) {
        scores[i][query] += CONVERT(float8, BIT_CAST(Piece<T>, pieces[i]));
      }
      return;
    }
    UNROLL for (int i = 0; i < PIECES; ++i) {
      UNROLL for (int j = 0; j < PIECE; ++j) {
        bool flag = pieces[i][j / 4] & 0xffu << j % 4 * 8;
        scores[i][query][j] = brolly_flag_score(rule, flag, scores[i][query][j]);
      }
    }
  }
};

#endif  // BROLLY_KERNELS_ATTENTION_MASK_H_
