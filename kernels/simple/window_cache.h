// The steps before and after attention over a cache that holds only a window.
#ifndef BROLLY_KERNELS_SIMPLE_WINDOW_CACHE_H_
#define BROLLY_KERNELS_SIMPLE_WINDOW_CACHE_H_

#include "kernels/simple/element.h"

typedef struct window_lengths_t {
  int64_t past;  // positions before the new tokens
  int64_t wide;  // live slots of the wide copy
  int64_t kept;  // the last so many of those are the present
} window_lengths_t;

DEVICE int64_t window_slots(const brolly_window_cache_t* a, int64_t length) {
  if (length <= a->capacity) return length;
  return length - a->eviction * quotient(length - a->capacity + a->eviction - 1, a->eviction);
}

// A right-padded first prompt is shorter than `tokens`.
DEVICE window_lengths_t window_lengths_of(const brolly_window_cache_t* a, int64_t sequence) {
  int64_t length = (int64_t)a->last_positions[sequence] + 1;
  if (length < 0) {
    brolly_report_fault(a->fault, BROLLY_FAULT_SEQUENCE_LENGTH, length, INT32_MAX);
    length = 0;
  }
  int64_t past = length > a->tokens ? length - a->tokens : 0;
  window_lengths_t lengths = {past, window_slots(a, past) + length - past, window_slots(a, length)};
  return lengths;
}

// An item is one sequence.
DEVICE void window_lengths_item(const brolly_window_cache_t* a, int64_t item) {
  window_lengths_t lengths = window_lengths_of(a, item);
  a->last_slots[item] = (int32_t)(lengths.wide - 1);
  a->first_positions[item] = lengths.past;
}

// An item is one unit of the keys and one of the values.
DEVICE void window_evict_item(const brolly_window_cache_t* a, int64_t item) {
  int64_t row = quotient(item, a->row_units);
  int64_t head = quotient(row, a->capacity);
  int64_t slot = row - head * a->capacity;
  window_lengths_t lengths = window_lengths_of(a, quotient(head, a->heads));
  // Slots that are not live get the last row: any defined bytes will do.
  int64_t wide_capacity = a->capacity + a->tokens;
  int64_t source = slot < lengths.kept ? slot + lengths.wide - lengths.kept : wide_capacity - 1;
  int64_t from = item + (head * wide_capacity + source - row) * a->row_units;
  move_unit(a->present[0], item, a->wide[0], from, a->unit_bytes);
  move_unit(a->present[1], item, a->wide[1], from, a->unit_bytes);
}

#endif  // BROLLY_KERNELS_SIMPLE_WINDOW_CACHE_H_
