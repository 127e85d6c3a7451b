// The engine's own kernels, as a device runs them.
#ifndef BROLLY_RUNTIME_ENGINE_KERNELS_H_
#define BROLLY_RUNTIME_ENGINE_KERNELS_H_

#include "brolly/device.h"
#include "src/base/status.h"
#include "src/drivers/driver.h"

// Success if this build holds code that the device runs; otherwise the reason. Needs no context.
brolly_status_t brolly_engine_kernels_check(const brolly_device_info_t* info);

// The functions by brolly_kernel_id_t, with NULL for those that the device lacks. The first call
// loads them, and they live as long as the device.
brolly_status_t brolly_engine_kernels(brolly_device_t* device, void* const** out_functions);

// For the runtime: how to launch those functions, and their end.
brolly_launch_mode_t brolly_engine_launch_mode(const brolly_device_t* device);
void brolly_engine_kernels_unload(brolly_device_t* device);

#endif  // BROLLY_RUNTIME_ENGINE_KERNELS_H_
