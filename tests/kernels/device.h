// The device under test. Every call waits for its work. A failure of the runtime itself, as
// opposed to a kernel's, ends the program.
#ifndef BROLLY_TESTS_KERNELS_DEVICE_H_
#define BROLLY_TESTS_KERNELS_DEVICE_H_

#include "kernels/common.h"
#include "src/base/launch.h"
#include "src/base/status.h"
#include "src/prims/core/target.h"

typedef struct device_t device_t;

// Kernels whose names contain `hidden`, if it is not NULL, are left out of the target, so that
// families fall back on those that a lesser device would run.
device_t* device_open(const char* backend, const char* hidden);
void device_close(device_t* device);

const brolly_target_t* device_target(const device_t* device);
const char* kernel_name(brolly_kernel_id_t kernel);

// Aligned to 256 bytes.
void* device_allocate(device_t* device, size_t bytes);
void device_free(device_t* device, void* memory);
void device_write(device_t* device, void* destination, const void* source, size_t bytes);
void device_read(device_t* device, void* destination, const void* source, size_t bytes);
brolly_status_t device_launch(device_t* device, const brolly_launch_t* launches, size_t count);

// Both the host and the device can address it.
brolly_fault_t* device_fault_record(device_t* device);

void exit_on_error(brolly_status_t status);

#endif  // BROLLY_TESTS_KERNELS_DEVICE_H_
