// Launching your own code.
#ifndef BROLLY_KERNEL_H_
#define BROLLY_KERNEL_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/cpu_kernel.h"
#include "brolly/queue.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct brolly_executable_t brolly_executable_t;
typedef struct brolly_kernel_t brolly_kernel_t;

typedef struct brolly_launch_desc_t {
  size_t size;
  brolly_kernel_t* kernel;
  uint32_t grid[3];       // zero in y or z means one; zero in x launches nothing
  uint32_t threads;       // a block, in x; ignored on the CPU
  uint32_t shared_bytes;  // dynamic shared memory, or scratch memory on the CPU
  // The kernel's parameters, laid out as the fields of a C struct; at most 768 bytes.
  const void* arguments;
  size_t argument_bytes;
  // The buffers that the arguments point into, to be checked and kept alive.
  brolly_buffer_t* const* buffers;
  size_t buffer_count;
} brolly_launch_desc_t;

// Loads a cubin, PTX or an AMD code object, which is copied. The vendor's driver trusts its
// contents. Loading may wait for the device, so do it ahead of time.
BROLLY_API brolly_status_t brolly_executable_load(brolly_device_t* device, const void* code,
                                                  size_t code_bytes,
                                                  brolly_executable_t** out_executable);
BROLLY_API void brolly_executable_release(brolly_executable_t* executable);

// The kernel keeps the executable alive.
BROLLY_API brolly_status_t brolly_kernel_find(brolly_executable_t* executable, const char* name,
                                              brolly_kernel_t** out_kernel);

// For the CPU device.
BROLLY_API brolly_status_t brolly_kernel_from_function(brolly_device_t* device,
                                                       brolly_cpu_kernel_t function,
                                                       brolly_kernel_t** out_kernel);
BROLLY_API void brolly_kernel_release(brolly_kernel_t* kernel);

BROLLY_API brolly_status_t brolly_queue_launch(brolly_queue_t* queue, const brolly_order_t* order,
                                               const brolly_launch_desc_t* desc);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_KERNEL_H_
