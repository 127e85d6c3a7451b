// Checks of attention against a reference in double precision.
#ifndef BROLLY_TESTS_KERNELS_ATTENTION_H_
#define BROLLY_TESTS_KERNELS_ATTENTION_H_

#include "src/prims/attention/attention.h"
#include "tests/kernels/trial.h"

enum {
  ATTENTION_GROWING = 1 << 0,         // past and present are different buffers
  ATTENTION_GROWING_VALUES = 1 << 1,  // the same, for the values alone
  ATTENTION_SEPARATE = 1 << 2,        // queries, keys and values are not packed into one tensor
  ATTENTION_ROTARY = 1 << 3,
  ATTENTION_PARTIAL = 1 << 4,  // rotary on half of the head
  ATTENTION_INTERLEAVED = 1 << 5,
  ATTENTION_POSITION_IDS = 1 << 6,
  ATTENTION_NORM = 1 << 7,
  ATTENTION_BIAS = 1 << 8,
  ATTENTION_BROADCAST_MASK = 1 << 9,  // one bias for all heads and sequences, with -inf in it
  ATTENTION_SINK = 1 << 10,
  ATTENTION_SMOOTH = 1 << 11,
  ATTENTION_SOFTCAP = 1 << 12,
  ATTENTION_RAGGED = 1 << 13,  // later sequences are shorter
  ATTENTION_MISALIGNED = 1 << 14,
  ATTENTION_BAD_LENGTH = 1 << 15,
  ATTENTION_BAD_POSITION = 1 << 16,
  ATTENTION_UNCACHED = 1 << 17,  // keys and values are plain tensors; the next five need this
  ATTENTION_BIDIRECTIONAL = 1 << 18,
  ATTENTION_NARROW_VALUES = 1 << 19,
  ATTENTION_PENALTY = 1 << 20,  // a mask of flags, after any bias
  ATTENTION_REPLACE = 1 << 21,  // likewise; it hides all from the second token
  ATTENTION_GUARDED = 1 << 22,  // BROLLY_ZERO_IF_NAN, with NaN in the first query
  ATTENTION_SPLIT = 1 << 23,    // on a device with processors to spare
  // A packed batch, whose blocks lie in reverse. The capacity must be whole blocks.
  ATTENTION_PAGED = 1 << 24,
  ATTENTION_CODED = 1 << 25,  // an int8 cache, which needs ATTENTION_UNCACHED
};

enum { ATTENTION_BLOCK_SHIFT = 4, ATTENTION_BLOCK = 1 << ATTENTION_BLOCK_SHIFT };

typedef struct attention_case_t {
  brolly_type_t type;
  int batch;
  int tokens;
  int past;
  int spare;  // cache slots past the live length; if negative, the cache is a window that overflows
  int heads;
  int kv_heads;
  int head_size;
  int window;
  int flags;
  // Of the GPU's loops, the selector sees those whose names contain this; or with `is_row`, just
  // that.
  const char* kernel;
  bool is_row;
} attention_case_t;

typedef void (*attention_visitor_t)(const attention_case_t* test, void* context);

void attention_visit_cases(const brolly_target_t* target, bool large, attention_visitor_t visit,
                           void* context);
void attention_describe(const attention_case_t* test, char* name, size_t capacity);

void attention_check(trial_t* trial, const attention_case_t* test);

#endif  // BROLLY_TESTS_KERNELS_ATTENTION_H_
