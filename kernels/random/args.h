// Random numbers that depend on the key, the draw and an element's index alone, so every device
// gives the same.
#ifndef BROLLY_KERNELS_RANDOM_ARGS_H_
#define BROLLY_KERNELS_RANDOM_ARGS_H_

#include "kernels/items.h"

// An item makes so many neighbouring elements.
#define BROLLY_RANDOM_LANES 8

typedef struct brolly_random_t {
  brolly_work_t work;
  void* y;
  int64_t count;
  uint64_t key;
  uint64_t draw;
  float parameters[2];  // the bounds, or the mean and the deviation
  brolly_type_t type;
  int32_t is_normal;
} brolly_random_t;

// For each fraction in [0, 1), the class whose share of its row's probability holds it.
typedef struct brolly_choose_class_t {
  brolly_work_t work;
  const float* fractions;  // [rows, samples], like y
  const float* probabilities;
  const float* cumulative;  // [rows, classes], like the probabilities
  void* y;
  int64_t samples;
  int64_t classes;
  int64_t type;
} brolly_choose_class_t;

#endif  // BROLLY_KERNELS_RANDOM_ARGS_H_
