// The arguments of a kernel that can be told to go wrong in each way that the fakes must catch.
#ifndef BROLLY_TESTS_FAKE_FLAWED_H_
#define BROLLY_TESTS_FAKE_FLAWED_H_

#include <stdint.h>

#define FLAWED_THREADS 128

typedef enum flaw_t {
  FLAW_NONE,
  FLAW_NO_BARRIER_AFTER_WRITE,
  FLAW_NO_BARRIER_AFTER_READ,
  FLAW_NO_WAVE_BARRIER,
  FLAW_DIVERGENT_SHUFFLE,
  FLAW_UNWRITTEN_SHARED,
  FLAW_SHARED_OVERRUN,
  FLAW_ARRAY_OVERRUN,
  FLAW_MISALIGNED,
  FLAW_NO_COPY_WAIT,
  FLAW_NO_WAIT,
  FLAW_EARLY_READ,
  FLAW_EARLY_WRITE,
} flaw_t;

// Without a flaw, output[i] = input[FLAWED_THREADS - 1 - i] + 1. The launch needs a float of
// dynamic shared memory for each thread.
typedef struct flawed_t {
  const float* input;
  float* output;
  int64_t flaw;
} flawed_t;

#endif  // BROLLY_TESTS_FAKE_FLAWED_H_
