// The two steps of NonZero, between which a scan adds up the counts.
#ifndef BROLLY_KERNELS_COMPACT_NONZERO_H_
#define BROLLY_KERNELS_COMPACT_NONZERO_H_

#include "kernels/compact/args.h"

// A bit for each of the eight bytes, set unless the byte is zero.
DEVICE uint32_t pack_bools(uint64_t bytes) {
  const uint64_t low = 0x7f7f7f7f7f7f7f7f;
  uint64_t tops = (((bytes & low) + low) | bytes) & ~low;
  return (uint32_t)((tops >> 7) * 0x0102040810204080 >> 56);
}

DEVICE void tally_item(const brolly_tally_t* a, int64_t item) {
  const uint8_t* bools = a->mask + item * BROLLY_WORD_BITS;
  int64_t left = a->length - item * BROLLY_WORD_BITS;
  uint32_t word = 0;
  if (left >= BROLLY_WORD_BITS && (uintptr_t)bools % sizeof(uint64_t) == 0) {
    UNROLL for (int i = 0; i < BROLLY_WORD_BITS / 8; ++i) {
      word |= pack_bools(((const uint64_t*)bools)[i]) << 8 * i;
    }
  } else {
    KEEP_ROLLED for (int i = 0; i < BROLLY_WORD_BITS && i < left; ++i) {
      word |= (uint32_t)(bools[i] != 0) << i;
    }
  }
  a->words[item] = word;
  a->counts[item] = __builtin_popcount(word);
}

DEVICE void position_item(const brolly_positions_t* a, int64_t element) {
  int64_t word = (int64_t)((uint64_t)element / BROLLY_WORD_BITS);
  uint32_t rest = a->words[word] >> (uint64_t)element % BROLLY_WORD_BITS;
  if (!(rest & 1)) return;
  int64_t* column = a->y + a->ends[word] - __builtin_popcount(rest);
  KEEP_ROLLED for (int axis = (int)a->rank - 1; axis > 0; --axis) {
    column[axis * a->total] = brolly_take_long_digit(&element, a->dims[axis]);
  }
  column[0] = element;
}

#endif  // BROLLY_KERNELS_COMPACT_NONZERO_H_
