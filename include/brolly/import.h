// Importing a renderer's memory and fences. The device's info says which handle types it takes.
// The caller keeps its own handle, and may close it as soon as the import returns.
#ifndef BROLLY_IMPORT_H_
#define BROLLY_IMPORT_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/queue.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum brolly_memory_handle_t {
  BROLLY_MEMORY_HANDLE_VULKAN_FD = 0,
  BROLLY_MEMORY_HANDLE_VULKAN_WIN32 = 1,
  BROLLY_MEMORY_HANDLE_D3D12_HEAP = 2,
  BROLLY_MEMORY_HANDLE_D3D12_RESOURCE = 3,
} brolly_memory_handle_t;

typedef enum brolly_fence_handle_t {
  BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_FD = 0,
  BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_WIN32 = 1,
  BROLLY_FENCE_HANDLE_D3D12 = 2,
} brolly_fence_handle_t;

typedef struct brolly_memory_import_desc_t {
  size_t size;
  brolly_memory_handle_t type;
  uint32_t dedicated;  // 1 for a dedicated Vulkan allocation; implied for a D3D12 resource
  intptr_t handle;     // a file descriptor or an NT handle
  uint64_t bytes;      // of the whole memory object
} brolly_memory_import_desc_t;

typedef struct brolly_fence_import_desc_t {
  size_t size;
  brolly_fence_handle_t type;
  intptr_t handle;
} brolly_fence_import_desc_t;

typedef struct brolly_fence_t brolly_fence_t;

// Maps the whole object once, as device memory. Take views of it for parts.
BROLLY_API brolly_status_t brolly_buffer_import(brolly_device_t* device,
                                                const brolly_memory_import_desc_t* desc,
                                                brolly_buffer_t** out_buffer);

BROLLY_API brolly_status_t brolly_fence_import(brolly_device_t* device,
                                               const brolly_fence_import_desc_t* desc,
                                               brolly_fence_t** out_fence);
BROLLY_API void brolly_fence_release(brolly_fence_t* fence);

// This wait happens on the device and cannot be cancelled, so submit the renderer's signal first.
BROLLY_API brolly_status_t brolly_queue_wait_fence(brolly_queue_t* queue,
                                                   const brolly_order_t* order,
                                                   brolly_fence_t* fence, uint64_t value);

BROLLY_API brolly_status_t brolly_queue_signal_fence(brolly_queue_t* queue,
                                                     const brolly_order_t* order,
                                                     brolly_fence_t* fence, uint64_t value);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_IMPORT_H_
