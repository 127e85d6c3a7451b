// Checks of an attention family against a reference in double precision.
#ifndef BROLLY_TESTS_KERNELS_ATTENTION_H_
#define BROLLY_TESTS_KERNELS_ATTENTION_H_

#include "src/prims/attention_family.h"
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
};

typedef struct attention_case_t {
  brolly_type_t type;
  int batch;
  int tokens;
  int past;
  int spare;  // cache slots past the live length
  int heads;
  int kv_heads;
  int head_size;
  int window;
  int flags;
} attention_case_t;

typedef void (*attention_visitor_t)(const attention_case_t* test, void* context);

void attention_visit_cases(bool large, attention_visitor_t visit, void* context);
void attention_describe(const attention_case_t* test, char* name, size_t capacity);

// Returns false, having run nothing, if the family does not accept the problem.
bool attention_check(trial_t* trial, const brolly_attention_family_t* family,
                     const attention_case_t* test);

#endif  // BROLLY_TESTS_KERNELS_ATTENTION_H_
