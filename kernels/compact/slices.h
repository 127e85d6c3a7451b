// A stable merge sort of whole slices, and the test of which differ from the one before.
#ifndef BROLLY_KERNELS_COMPACT_SLICES_H_
#define BROLLY_KERNELS_COMPACT_SLICES_H_

#include "kernels/arch/element.h"
#include "kernels/compact/args.h"

// Keys are ordered as the elements are. The two zeros are equal, and NaN is the largest float.
DEVICE int64_t load_key(const void* x, brolly_type_t type, int64_t at) {
  if (type == BROLLY_TYPE_U64) return ((const int64_t*)x)[at] ^ INT64_MIN;
  bool is_double = type == BROLLY_TYPE_F64;
  if (!is_double && !brolly_type_is_float(type)) return load_integer(x, type, at);
  int64_t bits =
      is_double ? ((const int64_t*)x)[at] : (int32_t)bits_from_float(load_float(x, type, at));
  int64_t magnitude = bits & (is_double ? INT64_MAX : INT32_MAX);
  if (magnitude > (is_double ? (int64_t)0x7ff << 52 : 0x7f800000)) return INT64_MAX;
  return bits < 0 ? -magnitude : magnitude;
}

DEVICE int64_t slice_at(const brolly_slices_t* a, int64_t place) {
  return a->order ? a->order[place] : place;
}

// The sign of `left` less `right`. All `threads` threads get it, and each takes every so many
// elements.
DEVICE int compare_slices(const brolly_slices_t* a, int64_t left, int64_t right, int thread,
                          int threads) {
  KEEP_ROLLED for (int64_t first = 0; first < a->width; first += threads) {
    // The earliest difference has the highest vote, and an odd one if `left` is the larger.
    int vote = 0;
    int64_t outer = first + thread;
    if (outer < a->width) {
      int64_t at = brolly_take_long_digit(&outer, a->inner);
      at += outer * a->work.items * a->inner.value;
      int64_t own = load_key(a->x, (brolly_type_t)a->type, at + left * a->inner.value);
      int64_t other = load_key(a->x, (brolly_type_t)a->type, at + right * a->inner.value);
      if (own != other) vote = 2 * (threads - thread) + (own > other);
    }
    vote = (int)max_over_threads((float)vote, threads);
    if (vote) return vote % 2 ? 1 : -1;
  }
  return 0;
}

// A slice finds its place by a binary search of the other run.
DEVICE void merge_slices_item(const brolly_slices_t* a, int64_t item, int thread, int threads) {
  int64_t count = a->work.items;
  int64_t slice = slice_at(a, item);
  bool is_second = item & a->run;
  int64_t start = (item ^ a->run) & -a->run;
  int64_t low = start;
  int64_t high = start + a->run < count ? start + a->run : count;
  KEEP_ROLLED while (low < high) {
    int64_t middle = (low + high) / 2;
    // Of equal slices, those of the first run come first.
    if (compare_slices(a, slice_at(a, middle), slice, thread, threads) < (int)is_second) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (thread == 0) ((int64_t*)a->y)[(item & ~a->run) + low - start] = slice;
}

DEVICE void mark_changes_item(const brolly_slices_t* a, int64_t item, int thread, int threads) {
  bool differs =
      item == 0 || compare_slices(a, slice_at(a, item - 1), slice_at(a, item), thread, threads);
  if (thread == 0) ((uint8_t*)a->y)[item] = differs;
}

#endif  // BROLLY_KERNELS_COMPACT_SLICES_H_
