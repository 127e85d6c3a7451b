// How the kernels of this family see a tensor: as [outer, length, inner], which is outer * inner
// lines of `length` elements, `inner` apart. Lines are rows if inner is one, and otherwise columns.
#ifndef BROLLY_KERNELS_REDUCE_LINES_H_
#define BROLLY_KERNELS_REDUCE_LINES_H_

#include "kernels/items.h"

// The sets of element types that a kernel's row can name.
enum {
  BROLLY_TYPE_SET_F16 = 1 << BROLLY_TYPE_F16,
  BROLLY_TYPE_SET_BF16 = 1 << BROLLY_TYPE_BF16,
  BROLLY_TYPE_SET_HALVES = BROLLY_TYPE_SET_F16 | BROLLY_TYPE_SET_BF16,
  BROLLY_TYPE_SET_FLOATS = BROLLY_TYPE_SET_HALVES | 1 << BROLLY_TYPE_F32,
  BROLLY_TYPE_SET_BYTES = 1 << BROLLY_TYPE_BOOL | 1 << BROLLY_TYPE_U8 | 1 << BROLLY_TYPE_I8,
  BROLLY_TYPE_SET_SHORTS = 1 << BROLLY_TYPE_U16 | 1 << BROLLY_TYPE_I16,
  // The integers of up to 32 bits.
  BROLLY_TYPE_SET_INTS =
      BROLLY_TYPE_SET_BYTES | BROLLY_TYPE_SET_SHORTS | 1 << BROLLY_TYPE_U32 | 1 << BROLLY_TYPE_I32,
  BROLLY_TYPE_SET_NARROW = BROLLY_TYPE_SET_FLOATS | BROLLY_TYPE_SET_INTS,
  BROLLY_TYPE_SET_LONGS = 1 << BROLLY_TYPE_I64 | 1 << BROLLY_TYPE_U64,
  BROLLY_TYPE_SET_DOUBLES = 1 << BROLLY_TYPE_F64,
};

// Which neighbours make up the vector that a GPU thread loads or stores at once.
typedef enum brolly_line_access_t {
  BROLLY_LINE_ALONG,  // those of a row
  // One element from each of some columns. A vector of one thus serves any lines, backwards too.
  BROLLY_LINE_ACROSS,
} brolly_line_access_t;

// Division of numbers of any size by one that the host knows.
typedef struct brolly_reciprocal_t {
  int64_t value;
  uint64_t multiplier;
} brolly_reciprocal_t;

BROLLY_INLINE brolly_reciprocal_t brolly_reciprocal(int64_t value) {
  if (value < 1) __builtin_unreachable();
  brolly_reciprocal_t reciprocal = {value, UINT64_MAX / (uint64_t)value};
  return reciprocal;
}

BROLLY_INLINE int64_t brolly_quotient(int64_t number, brolly_reciprocal_t divisor) {
  __extension__ typedef unsigned __int128 product_t;
  // The estimate is right or one too small.
  int64_t estimate = (int64_t)((product_t)(uint64_t)number * divisor.multiplier >> 64);
  return estimate + (number - estimate * divisor.value >= divisor.value);
}

// How a launch divides the lines. A block takes one part of each line of a tile, and neighbouring
// blocks take neighbouring tiles.
//
// On a GPU a team of threads shares a line. From its low bits up, a thread's index says which of
// several neighbouring teams it is in, which member of that team it is, and which group of such
// teams. A team is thus a thread, some lanes of a wave, or several waves.
typedef struct brolly_division_t {
  int64_t lines;
  int64_t length;
  int64_t stride;  // inner, or its negative to go through each line backwards
  brolly_reciprocal_t inner;
  brolly_reciprocal_t tiles;
  int64_t part_length;  // on a GPU, at most 2^30
  int32_t parts;
  int32_t tile_lines;
  int32_t neighbour_bits;
  int32_t team_bits;
} brolly_division_t;

#endif  // BROLLY_KERNELS_REDUCE_LINES_H_
