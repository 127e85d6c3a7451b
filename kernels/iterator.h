// Shares the elements of a dense result among items, for kernels whose operands are strided.
//
// An item finds its coordinates once, and takes several lanes that differ along one axis alone. So
// each operand's lanes lie a fixed distance apart, and the divisions are paid once for all of them.
// On a GPU the lanes are far apart and neighbouring threads take neighbouring elements, which
// coalesces at any length and alignment. On the CPU the lanes themselves are neighbours.
#ifndef BROLLY_KERNELS_ITERATOR_H_
#define BROLLY_KERNELS_ITERATOR_H_

#include "kernels/items.h"

// A grid with more blocks than this has several rows.
#define BROLLY_ITERATOR_GRID_WIDTH (1 << 22)

// Division of any number below 2^63 by a multiplication.
typedef struct brolly_long_divisor_t {
  int64_t value;
  uint64_t reciprocal;
} brolly_long_divisor_t;

// `value` is at least 1.
BROLLY_INLINE brolly_long_divisor_t brolly_long_divisor(int64_t value) {
  brolly_long_divisor_t divisor = {value, UINT64_MAX / (uint64_t)value};
  return divisor;
}

// Returns the remainder, and leaves the quotient in `number`.
BROLLY_INLINE int64_t brolly_take_long_digit(int64_t* number, brolly_long_divisor_t divisor) {
  // The reciprocal was rounded down, so this estimate is right or one too small.
  int64_t estimate = (int64_t)((__uint128_t)(uint64_t)*number * divisor.reciprocal >> 64);
  int64_t remainder = *number - estimate * divisor.value;
  bool is_short = remainder >= divisor.value;
  *number = estimate + is_short;
  return is_short ? remainder - divisor.value : remainder;
}

typedef struct brolly_iterator_axis_t {
  brolly_long_divisor_t items;
  int64_t stride;  // of the dense result
} brolly_iterator_axis_t;

// Along the lane axis, lane i of item j lies at j * item_step + i * lane_step.
typedef struct brolly_iterator_t {
  int64_t item_step;
  int64_t lane_step;
  int64_t full_items;  // so many have `lanes` lanes, and the others `fewer_lanes`
  int16_t lanes;
  int16_t fewer_lanes;
  int16_t lane_axis;
  int16_t rank;                                  // at least 1
  brolly_iterator_axis_t axes[BROLLY_MAX_RANK];  // innermost first
} brolly_iterator_t;

// An item on its way through the axes. `at` and `count` hold once it has passed them all.
typedef struct brolly_cursor_t {
  int64_t rest;
  int64_t at;  // of its first lane in the dense result
  int count;   // of its lanes
} brolly_cursor_t;

BROLLY_INLINE brolly_cursor_t brolly_cursor(int64_t item) {
  brolly_cursor_t cursor = {item, 0, 1};
  return cursor;
}

// The coordinate of the item's first lane. Call it for each axis in turn.
BROLLY_INLINE int64_t brolly_advance(const brolly_iterator_t* iterator, brolly_cursor_t* cursor,
                                     int axis) {
  int64_t coordinate = cursor->rest;
  if (axis + 1 < iterator->rank) {
    brolly_long_divisor_t items = iterator->axes[axis].items;
    coordinate = items.value > 1 ? brolly_take_long_digit(&cursor->rest, items) : 0;
  }
  if (axis == iterator->lane_axis) {
    cursor->count = coordinate < iterator->full_items ? iterator->lanes : iterator->fewer_lanes;
    coordinate *= iterator->item_step;
  }
  cursor->at += coordinate * iterator->axes[axis].stride;
  return coordinate;
}

// The same in a third of the instructions, where the dense result has fewer than 2^31 elements.
BROLLY_INLINE int32_t brolly_advance_short(const brolly_iterator_t* iterator,
                                           brolly_cursor_t* cursor, int axis) {
  brolly_long_divisor_t items = iterator->axes[axis].items;
  uint32_t number = (uint32_t)cursor->rest;
  // Adding one makes up for the rounding of the reciprocal.
  uint32_t rest = (uint32_t)((__uint128_t)(number + 1) * items.reciprocal >> 64);
  int32_t coordinate = (int32_t)(number - rest * (uint32_t)items.value);
  cursor->rest = rest;
  if (axis == iterator->lane_axis) {
    bool is_full = coordinate < (int32_t)iterator->full_items;
    cursor->count = is_full ? iterator->lanes : iterator->fewer_lanes;
    coordinate *= (int32_t)iterator->item_step;
  }
  cursor->at = (int32_t)cursor->at + coordinate * (int32_t)iterator->axes[axis].stride;
  return coordinate;
}

// The distance between the lanes of an operand that has these strides.
BROLLY_INLINE int64_t brolly_lane_stride(const brolly_iterator_t* iterator,
                                         const int64_t* strides) {
  return iterator->lane_step * strides[iterator->lane_axis];
}

// Likewise, in the dense result.
BROLLY_INLINE int64_t brolly_dense_lane_stride(const brolly_iterator_t* iterator) {
  return iterator->lane_step * iterator->axes[iterator->lane_axis].stride;
}

#endif  // BROLLY_KERNELS_ITERATOR_H_
