// Finding and opening devices.
#ifndef BROLLY_DEVICE_H_
#define BROLLY_DEVICE_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum brolly_backend_t {
  BROLLY_BACKEND_CPU = 0,
  BROLLY_BACKEND_CUDA = 1,
  BROLLY_BACKEND_HIP = 2,
} brolly_backend_t;

typedef enum brolly_memory_kind_t {
  BROLLY_MEMORY_DEVICE = 0,  // for kernels; the host cannot address it
  BROLLY_MEMORY_HOST = 1,    // pinned, for transfers; not for kernels
  BROLLY_MEMORY_SHARED = 2,  // pinned and mapped into the device, at one address for both
} brolly_memory_kind_t;

typedef struct brolly_device_info_t {
  size_t size;
  brolly_backend_t backend;
  int32_t device_id;
  char name[256];
  char architecture[32];  // "sm_90", "gfx942", "x86_64"
  char pci_address[32];   // "0000:3b:00.0"; empty for the CPU
  uint8_t uuid[16];       // zero where the driver gives none
  uint8_t luid[8];        // Windows only
  uint32_t pci_vendor_id;
  uint32_t processors;        // multiprocessors, compute units, or physical cores we may run on
  uint32_t wave_size;         // 1 on the CPU
  uint32_t max_shared_bytes;  // the most that a block can ask for
  uint64_t memory_bytes;
  uint32_t integrated;  // 1 if the device's memory is the host's
  // Bit (1 << kind) is set for each brolly_memory_kind_t that brolly's pools, or the vendor's,
  // serve.
  uint32_t pool_kinds;
  uint32_t vendor_pool_kinds;
  // Bit (1 << type) is set for each brolly_memory_handle_t or brolly_fence_handle_t that imports.
  uint32_t memory_handles;
  uint32_t fence_handles;
} brolly_device_info_t;

typedef struct brolly_device_desc_t {
  size_t size;
  brolly_backend_t backend;
  int32_t device_id;
  // Threads for file transfers, at most 64, each with 2 MiB of pinned staging memory. The default
  // is one a processor, up to 16. Ignored if the device is already open.
  uint32_t transfer_threads;
} brolly_device_desc_t;

typedef struct brolly_device_t brolly_device_t;

// "cpu", "cuda" or "hip".
BROLLY_API const char* brolly_backend_name(brolly_backend_t backend);

// These two load the vendor's driver and create no context. When a backend has no device the
// result is BROLLY_UNAVAILABLE, and the message says why.
BROLLY_API brolly_status_t brolly_device_count(brolly_backend_t backend, int32_t* out_count);
// The caller sets out_info->size.
BROLLY_API brolly_status_t brolly_device_query(brolly_backend_t backend, int32_t device_id,
                                               brolly_device_info_t* out_info);

// Opening a device that is already open gives another reference to it. On CUDA it uses the primary
// context. No call changes the thread's current context or device.
BROLLY_API brolly_status_t brolly_device_open(const brolly_device_desc_t* desc,
                                              brolly_device_t** out_device);
BROLLY_API void brolly_device_retain(brolly_device_t* device);
BROLLY_API void brolly_device_release(brolly_device_t* device);

// Lives as long as the device.
BROLLY_API const brolly_device_info_t* brolly_device_info(const brolly_device_t* device);

// The bytes of a GPU's memory that no process holds, as its driver tells. What a pool keeps counts
// as held. On the CPU the result is BROLLY_UNSUPPORTED.
BROLLY_API brolly_status_t brolly_device_unused_memory(brolly_device_t* device,
                                                       uint64_t* out_bytes);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_DEVICE_H_
