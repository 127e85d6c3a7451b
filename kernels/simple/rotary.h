// One element of a rotary embedding.
#ifndef BROLLY_KERNELS_SIMPLE_ROTARY_H_
#define BROLLY_KERNELS_SIMPLE_ROTARY_H_

#include "kernels/simple/element.h"

// The table row for a head's vector, counted over the whole tensor.
DEVICE int64_t rotary_position(const brolly_rotary_t* a, int64_t vector) {
  int64_t sequence = quotient(vector, a->tokens * a->heads);
  int64_t within = vector - sequence * a->tokens * a->heads;
  int64_t token = a->heads_first ? within - quotient(within, a->tokens) * a->tokens
                                 : quotient(within, a->heads);
  if (!a->positions) return (sequence * a->tokens + token) % a->table_rows;
  int64_t position = a->positions_count_up ? wrapping_add(a->positions[0], token)
                                           : a->positions[sequence * a->tokens + token];
  if (position >= 0 && position < a->table_rows) return position;
  brolly_report_fault(a->fault, BROLLY_FAULT_POSITION, position, a->table_rows);
  return 0;
}

DEVICE void rotary_item(const brolly_rotary_t* a, int64_t item) {
  int64_t vector = quotient(item, a->head_size);
  int64_t channel = item - vector * a->head_size;
  float value = load_float(a->x, a->type, item);
  if (channel < a->width) {
    int64_t pairs = a->width / 2;
    bool second = a->interleaved ? channel % 2 == 1 : channel >= pairs;
    int64_t distance = a->interleaved ? 1 : pairs;
    int64_t pair = a->interleaved ? channel / 2 : channel - (second ? pairs : 0);
    int64_t angle = rotary_position(a, vector) * pairs + pair;
    float other = second ? load_float(a->x, a->type, item - distance)
                         : -load_float(a->x, a->type, item + distance);
    value = value * load_float(a->cos, a->type, angle) + other * load_float(a->sin, a->type, angle);
  }
  store_float(a->y, a->type, item, value);
}

#endif  // BROLLY_KERNELS_SIMPLE_ROTARY_H_
