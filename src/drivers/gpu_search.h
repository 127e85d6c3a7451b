// Where the vendors' libraries are installed.
#ifndef BROLLY_DRIVERS_GPU_SEARCH_H_
#define BROLLY_DRIVERS_GPU_SEARCH_H_

#include "brolly/device.h"
#include "src/base/status.h"

// Takes a library by its path or bare name, or says why not.
typedef brolly_status_t (*brolly_try_library_t)(void* context, const char* file);

// Offers each candidate in the order of preference, until one is taken. Otherwise returns the most
// telling refusal.
brolly_status_t brolly_gpu_search(brolly_backend_t backend, brolly_try_library_t try_library,
                                  void* context);

#endif  // BROLLY_DRIVERS_GPU_SEARCH_H_
