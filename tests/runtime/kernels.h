// The arguments of the tests' kernels, on the CPU and on GPUs.
#ifndef BROLLY_TESTS_RUNTIME_KERNELS_H_
#define BROLLY_TESTS_RUNTIME_KERNELS_H_

#include <stdint.h>

#define AFFINE_THREADS 64

// words[i] = words[i] * factor + addend. Two such steps give another result in the other order.
typedef struct affine_t {
  uint32_t* words;
  uint64_t count;
  uint32_t factor;
  uint32_t addend;
} affine_t;

// Spins until the word is not zero, or for some seconds.
typedef struct gate_t {
  uint32_t* open;
} gate_t;

#endif  // BROLLY_TESTS_RUNTIME_KERNELS_H_
