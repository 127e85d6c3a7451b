// One item of a rotary embedding, in either form.
#ifndef BROLLY_KERNELS_ELEMENTWISE_ROTARY_H_
#define BROLLY_KERNELS_ELEMENTWISE_ROTARY_H_

#include "kernels/arch/lanes.h"
#include "kernels/elementwise/half_rotation_args.h"
#include "kernels/elementwise/rotary_args.h"

DEVICE int rotary_stream(const brolly_rotary_t* a, int pair) {
  if (!a->sections_alternate)
    return (pair >= a->sections[0]) + (pair >= a->sections[0] + a->sections[1]);
  return pair / 3 < (pair % 3 == 1 ? a->sections[1] : a->sections[2]) ? pair % 3 : 0;
}

// The row of the tables that a token takes.
DEVICE int64_t rotary_position(const brolly_rotary_t* a, int64_t sequence, int64_t token,
                               int64_t pair) {
  if (!a->positions) return a->table_rows > a->tokens ? sequence * a->tokens + token : token;
  int64_t stream = a->stream_stride ? rotary_stream(a, (int)pair) * a->stream_stride : 0;
  int64_t position = a->positions_count_up ? wrapping_add(a->positions[0], token)
                                           : a->positions[stream + sequence * a->tokens + token];
  if (position >= 0 && position < a->table_rows) return position;
  brolly_report_fault(a->fault, BROLLY_FAULT_POSITION, position, a->table_rows);
  return 0;
}

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void rotary_item(const brolly_rotary_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t coordinates[4];
  UNROLL for (int axis = 0; axis < 4; ++axis) {
    coordinates[axis] = brolly_advance(&a->iterator, &cursor, axis);
  }
  int64_t channel = coordinates[0];
  int64_t step = brolly_dense_lane_stride(&a->iterator);
  float values[LANES];
  load_float_lanes(values, cursor.count, a->x, a->type, cursor.at, step);
  if (channel < a->width) {
    int64_t pairs = a->width / 2;
    bool second = a->interleaved ? channel % 2 == 1 : channel >= pairs;
    int64_t distance = a->interleaved ? 1 : pairs;
    int64_t pair = a->interleaved ? channel / 2 : channel - (second ? pairs : 0);
    int64_t token = a->heads_first ? coordinates[1] : coordinates[2];
    int64_t angle = rotary_position(a, coordinates[3], token, pair) * pairs + pair;
    float others[LANES];
    load_float_lanes(others, cursor.count, a->x, a->type,
                     cursor.at + (second ? -distance : distance), step);
    float cos = load_float(a->cos, a->type, angle);
    float sin = load_float(a->sin, a->type, angle) * (second ? 1.0f : -1.0f);
    FOR_LANES(i, cursor.count) values[i] = values[i] * cos + others[i] * sin;
  }
  store_float_lanes(values, cursor.count, a->y, a->type, cursor.at, step);
}

DEVICE void load_channels(float* lanes, int count, const brolly_strided_floats_t* from,
                          int64_t at) {
  load_float_lanes(lanes, count, from->data, (brolly_type_t)from->type, at, from->strides[0]);
}

DEVICE void half_rotation_item(const brolly_half_rotation_t* a, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t x_at = 0;
  int64_t cos_at = 0;
  int64_t sin_at = 0;
  bool is_negated = false;
  KEEP_ROLLED for (int axis = 0; axis < a->iterator.rank; ++axis) {
    int64_t coordinate = brolly_advance(&a->iterator, &cursor, axis);
    if (axis == 0) is_negated = coordinate < a->negated;
    x_at += coordinate * a->x.strides[axis];
    cos_at += coordinate * a->cos.strides[axis];
    sin_at += coordinate * a->sin.strides[axis];
  }
  float values[LANES];
  float others[LANES];
  float cosines[LANES];
  float sines[LANES];
  load_channels(values, cursor.count, &a->x, x_at);
  load_channels(others, cursor.count, &a->x,
                x_at + (is_negated ? a->cut : -a->negated) * a->x.strides[0]);
  load_channels(cosines, cursor.count, &a->cos, cos_at);
  load_channels(sines, cursor.count, &a->sin, sin_at);
  FOR_LANES(i, cursor.count) {
    values[i] = values[i] * cosines[i] + (is_negated ? -others[i] : others[i]) * sines[i];
  }
  store_float_lanes(values, cursor.count, a->y, (brolly_type_t)a->type, cursor.at, 1);
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_ELEMENTWISE_ROTARY_H_
