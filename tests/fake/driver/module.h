// Modules. An image must be real code for the chip, and says what each function needs; what then
// runs is the host build of the kernel with that name.
#ifndef BROLLY_TESTS_FAKE_DRIVER_MODULE_H_
#define BROLLY_TESTS_FAKE_DRIVER_MODULE_H_

#include "tests/fake/device/executor.h"
#include "tests/fake/driver/state.h"

// What a block may have without opting in.
#define DEFAULT_SHARED_BYTES (FAKE_HIP ? current_chip()->shared_bytes : 48 << 10)

typedef struct function_t {
  struct function_t* next;
  void* handle;
  const fake_kernel_t* kernel;
  int device;
  int static_shared_bytes;
  int max_dynamic_shared_bytes;
} function_t;

// A launch whose arguments have been checked and copied.
typedef struct launch_t {
  void* function;
  uint32_t blocks[3];
  uint32_t shared_bytes;
  // Whether it may start before the previous kernel has ended.
  bool dependent;
  void* arguments;
} launch_t;

// A launch as the entry points take it.
typedef struct launch_request_t {
  void* function;
  uint32_t blocks[3];
  uint32_t threads[3];
  uint32_t shared_bytes;
  void** parameters;
  void** extra;
} launch_request_t;

result_t load_module(void** out_module, const void* image);
result_t unload_module(void* handle);
result_t get_function(void** out_function, void* handle, const char* name);
result_t allow_shared_bytes(void* handle, int bytes);

static inline bool has_dependent_launch(void) {
  return !FAKE_HIP && current_chip()->major >= 9;
}

// The caller frees out_launch->arguments.
result_t prepare_launch(const launch_request_t* request, launch_t* out_launch);
launch_t copy_launch(const launch_t* launch);
void run_launch(const launch_t* launch, uint32_t chain);

#endif  // BROLLY_TESTS_FAKE_DRIVER_MODULE_H_
