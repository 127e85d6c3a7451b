// Attention over keys and values that are plain tensors, as encoders and plain exports have it.
#ifndef BROLLY_KERNELS_ARGS_DOT_ATTENTION_H_
#define BROLLY_KERNELS_ARGS_DOT_ATTENTION_H_

#include "kernels/args/attention.h"

// A bound of the band that hides no key.
#define BROLLY_UNBOUNDED (2 * BROLLY_MAX_SEQUENCE_LENGTH)
// Kernels address a tile of keys or values in 32 bits.
#define BROLLY_MAX_ROW_STRIDE (1 << 22)

// A matrix with dense rows for each sequence and head. Strides are in elements, and may be zero.
typedef struct brolly_heads_t {
  void* data;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t row_stride;
  int32_t group;          // heads in a row that share one matrix
  int32_t column_stride;  // 1; or, for a mask that is the same for every key, 0
} brolly_heads_t;

// output = softmax(softcap(scale * query key') + mask) value, over the keys that each query sees. A
// query that sees none, or only ones that the mask takes to minus infinity, gives zeros.
// Tensors are aligned to their element only. The struct has no padding.
typedef struct brolly_dot_attention_t {
  brolly_heads_t query;   // [queries, head_size]
  brolly_heads_t key;     // [keys, head_size]
  brolly_heads_t value;   // [keys, value_size]
  brolly_heads_t mask;    // [queries, keys]; its data may be NULL
  brolly_heads_t output;  // [queries, value_size]
  // Each is NULL or [batch].
  const int64_t* filled;  // how many keys there are; the queries are the last of them
  const int32_t* starts;  // padding lies outside [start, end), unless that leaves no key
  const int32_t* ends;
  brolly_type_t type;  // F16 or F32
  int32_t batch;       // this and the next three are at least 1
  int32_t heads;
  int32_t queries;
  int32_t value_size;
  int32_t head_size;
  int32_t keys;
  int32_t past;    // the first query's position among the keys
  int32_t before;  // a query sees the keys from so many before its position to so many after
  int32_t after;
  float scale;
  float softcap;  // 0 for none
} brolly_dot_attention_t;

// Query i of a sequence sees the keys in both [start, end) and [i + lowest, i + highest].
typedef struct brolly_sight_t {
  int32_t start;
  int32_t end;
  int32_t lowest;
  int32_t highest;
} brolly_sight_t;

BROLLY_INLINE int32_t brolly_clamp_key(int64_t key, int32_t lowest, int32_t highest) {
  return key < lowest ? lowest : key > highest ? highest : (int32_t)key;
}

// The range is narrowed to what the queries from `first` to `last` see.
BROLLY_INLINE brolly_sight_t brolly_find_sight(const brolly_dot_attention_t* a, int32_t sequence,
                                               int32_t first, int32_t last) {
  int32_t start = a->starts ? brolly_clamp_key(a->starts[sequence], 0, a->keys) : 0;
  int32_t end = a->ends ? brolly_clamp_key(a->ends[sequence], 0, a->keys) : a->keys;
  if (start >= end) {
    start = 0;
    end = a->keys;
  }
  int32_t past = a->past;
  if (a->filled) {
    int32_t filled = brolly_clamp_key(a->filled[sequence], 0, BROLLY_MAX_SEQUENCE_LENGTH);
    end = brolly_clamp_key(filled, 0, end);
    past = filled - a->queries;
  }
  brolly_sight_t sight = {0, 0, past - a->before, past + a->after};
  sight.start = brolly_clamp_key(first + sight.lowest, start, end);
  sight.end = brolly_clamp_key(last + sight.highest + 1, sight.start, end);
  return sight;
}

// In elements.
BROLLY_INLINE int64_t brolly_row_start(const brolly_heads_t* x, int32_t sequence, int32_t head,
                                       int32_t row) {
  return sequence * x->batch_stride + head / x->group * x->head_stride + row * x->row_stride;
}

// NVIDIA's kernels: a block takes so many queries, and holds two tiles each of keys and values.
#define BROLLY_DOT_QUERIES 64
#define BROLLY_DOT_KEYS(head_size) (4096 / (head_size))

#endif  // BROLLY_KERNELS_ARGS_DOT_ATTENTION_H_
