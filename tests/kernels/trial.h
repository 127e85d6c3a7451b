// One case on one family of kernels: its tensors, its launches and its verdict.
#ifndef BROLLY_TESTS_KERNELS_TRIAL_H_
#define BROLLY_TESTS_KERNELS_TRIAL_H_

#include "kernels/common.h"
#include "src/prims/core/emitter.h"
#include "tests/kernels/device.h"

// Memory on the device with a mirror on the host. Both start out as 0xff bytes, which are NaN in
// either float type, and have guards of the same on both sides.
typedef struct tensor_t {
  const char* name;
  brolly_type_t type;
  int64_t count;
  void* host;
  void* device;
  size_t front_bytes;  // of guard
  bool is_uploaded;
  struct tensor_t* next;
} tensor_t;

typedef struct trial_t {
  device_t* device;
  brolly_target_t target;  // a copy of the device's, which a case may change to steer the selector
  brolly_emitter_t* emitter;
  uint64_t random_state;
  tensor_t* tensors;
  double worst_error;
  bool has_lost_device;  // a kernel crashed, and the driver will refuse further work
  char failure[400];     // the first one; empty if none
  char kernels[400];     // the names of those launched
} trial_t;

// The data of a trial depends on `name` alone.
void trial_begin(trial_t* trial, device_t* device, const char* name);

// Checks the guards of every tensor, then frees them.
void trial_end(trial_t* trial);

__attribute__((format(printf, 2, 3))) void trial_fail(trial_t* trial, const char* format, ...);

// Consumes the status of an emit function, runs what it emitted, and returns whether all is well.
// Tensors are uploaded before the first run that follows their making.
bool trial_run(trial_t* trial, brolly_status_t emitted);

// The error is relative to the expected value, or to 1 if that is larger: cases scale their data
// so that a typical result is near 1.
void trial_compare(trial_t* trial, const tensor_t* tensor, int64_t index, double expected);
void trial_compare_exactly(trial_t* trial, const tensor_t* tensor, int64_t index, double expected);

// Fails if any element is still NaN; for a result that is compared only on a sample.
void trial_expect_written(trial_t* trial, const tensor_t* tensor);

// Fails unless the kernels reported this fault, or none for BROLLY_FAULT_NONE.
brolly_fault_sink_t trial_fault_sink(trial_t* trial);
void trial_expect_fault(trial_t* trial, brolly_fault_kind_t kind, int64_t value, int64_t limit);

uint64_t trial_random(trial_t* trial);
int64_t trial_random_below(trial_t* trial, int64_t limit);
double trial_uniform(trial_t* trial, double low, double high);

// The i-th of `count` indices below `extent`: both ends, and one from each stretch between.
int64_t trial_sample(trial_t* trial, int64_t i, int64_t count, int64_t extent);

// Aligned to 256 bytes, or with `misaligned` to the element only. Lives until trial_end.
__attribute__((returns_nonnull)) tensor_t* tensor_make(trial_t* trial, const char* name,
                                                       brolly_type_t type, int64_t count,
                                                       bool misaligned);
__attribute__((returns_nonnull)) tensor_t* tensor_make_uniform(trial_t* trial, const char* name,
                                                               brolly_type_t type, int64_t count,
                                                               bool misaligned, double low,
                                                               double high);
void tensor_download(trial_t* trial, tensor_t* tensor);

// These two work on the host's mirror.
double tensor_get(const tensor_t* tensor, int64_t index);
void tensor_set(tensor_t* tensor, int64_t index, double value);

static inline void* tensor_address(const tensor_t* tensor) {
  return tensor ? tensor->device : NULL;
}

static inline double dot(const double* a, const double* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Zeroed; ends the program when memory runs out.
void* allocate_or_exit(size_t count, size_t element_size);

#endif  // BROLLY_TESTS_KERNELS_TRIAL_H_
