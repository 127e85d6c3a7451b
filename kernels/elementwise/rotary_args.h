// Rotary embedding outside attention.
#ifndef BROLLY_KERNELS_ELEMENTWISE_ROTARY_ARGS_H_
#define BROLLY_KERNELS_ELEMENTWISE_ROTARY_ARGS_H_

#include "kernels/iterator.h"

// Both tensors are [batch, tokens, heads, head_size] or, with heads_first, [batch, heads, tokens,
// head_size]. Those are the iterator's axes, and its lanes are heads, which share their angles.
typedef struct brolly_rotary_t {
  brolly_work_t work;
  const void* x;
  const int64_t* positions;  // [batch, tokens], the first alone, or NULL for a row each
  const void* cos;           // [table_rows, width / 2]
  const void* sin;
  void* y;
  brolly_fault_sink_t fault;
  int64_t tokens;
  int64_t heads;
  int64_t head_size;
  int64_t width;
  int64_t table_rows;  // at least 1
  // Unless 0, the positions are three streams this far apart, and pairs take them by `sections`.
  int64_t stream_stride;
  int32_t sections[3];
  int32_t sections_alternate;
  brolly_type_t type;
  int32_t interleaved;
  int32_t heads_first;
  int32_t positions_count_up;
  brolly_iterator_t iterator;
} brolly_rotary_t;

#endif  // BROLLY_KERNELS_ELEMENTWISE_ROTARY_ARGS_H_
