// Makes the selector take one kernel for a product or a convolution, so that a small case reaches
// it.
#ifndef BROLLY_TESTS_KERNELS_STEERING_H_
#define BROLLY_TESTS_KERNELS_STEERING_H_

#include "tests/kernels/trial.h"

// The zero value leaves the selector alone.
typedef struct steering_t {
  const char* kernel;
  int processors;  // with many, a long k is split
} steering_t;

// Hides the kernel's rivals.
void steer(trial_t* trial, steering_t steering);

// Appends to a case's name.
void describe_steering(steering_t steering, char* name, size_t capacity);

// Whether the target has the kernel, if one is named.
bool can_steer(const brolly_target_t* target, steering_t steering);

#endif  // BROLLY_TESTS_KERNELS_STEERING_H_
