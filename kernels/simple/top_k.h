// One item of a pass of the merge sort behind TopK.
#ifndef BROLLY_KERNELS_SIMPLE_TOP_K_H_
#define BROLLY_KERNELS_SIMPLE_TOP_K_H_

#include "kernels/args/top_k.h"
#include "kernels/simple/element.h"

// An integer that is lower the earlier the element comes. NaN counts as the largest float.
DEVICE int64_t sort_key(const brolly_merge_t* a, int64_t at) {
  int64_t key;
  if (brolly_type_is_float(a->type)) {
    float value = load_float(a->x, a->type, at);
    key = bits_from_float(__builtin_fabsf(value));
    if (value < 0) key = -key;
    if (__builtin_isnan(value)) key = INT32_MAX;
  } else {
    key = load_integer(a->x, a->type, at);
  }
  return a->largest_first ? ~key : key;
}

DEVICE int64_t at_most(int64_t value, int64_t limit) {
  return value < limit ? value : limit;
}

DEVICE int64_t run_length(const brolly_merge_t* a, int64_t run) {
  return at_most(at_most(a->span, a->k), a->width - run * a->span);
}

DEVICE int64_t listed_index(const brolly_merge_t* a, int64_t row, int64_t run, int64_t slot) {
  return a->from ? a->from[(row * a->runs + run) * at_most(a->span, a->k) + slot] : run;
}

DEVICE void merge_item(const brolly_merge_t* a, int64_t item) {
  int64_t slots = at_most(a->span, a->k);
  int64_t run = quotient(item, slots);
  int64_t place = item - run * slots;
  int64_t row = quotient(run, a->runs);
  run -= row * a->runs;
  if (place >= run_length(a, run)) return;
  int64_t outer = quotient(row, a->stride);
  int64_t start = row + outer * (a->width - 1) * a->stride;
  int64_t index = listed_index(a, row, run, place);
  int64_t key = sort_key(a, start + index * a->stride);

  int64_t merged = run / BROLLY_MERGE_WAYS;
  int64_t end = at_most((merged + 1) * BROLLY_MERGE_WAYS, a->runs);
  for (int64_t other = merged * BROLLY_MERGE_WAYS; other < end && place < a->k; ++other) {
    int64_t low = 0;
    int64_t high = other == run ? 0 : run_length(a, other);
    while (low < high) {
      int64_t middle = (low + high) >> 1;
      int64_t rival = sort_key(a, start + listed_index(a, row, other, middle) * a->stride);
      // Of equal elements, the one with the lower index comes first.
      if (rival < key || (rival == key && other < run)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place += low;
  }
  if (place >= a->k) return;
  if (a->to) {
    int64_t runs = (a->runs + BROLLY_MERGE_WAYS - 1) / BROLLY_MERGE_WAYS;
    a->to[(row * runs + merged) * at_most(a->span * BROLLY_MERGE_WAYS, a->k) + place] =
        (int32_t)index;
    return;
  }
  int64_t at = row + (outer * (a->k - 1) + place) * a->stride;
  a->indices[at] = index;
  move_unit(a->values, at, a->x, start + index * a->stride, brolly_type_size(a->type));
}

#endif  // BROLLY_KERNELS_SIMPLE_TOP_K_H_
