// Our declarations of CUDA's driver API (12.0 and newer) and HIP's runtime API (6 and newer), so
// that building needs neither SDK. A name with `gpu` in it is the same for both vendors.
#ifndef BROLLY_DRIVERS_GPU_API_H_
#define BROLLY_DRIVERS_GPU_API_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/device.h"

enum {
  BROLLY_GPU_ERROR_OUT_OF_MEMORY = 2,
  BROLLY_GPU_ERROR_NOT_INITIALIZED = 3,
  BROLLY_GPU_ERROR_NO_DEVICE = 100,
  BROLLY_GPU_ERROR_NOT_FOUND = 500,
  BROLLY_GPU_ERROR_NOT_READY = 600,
  BROLLY_GPU_ERROR_LAUNCH_FAILED = 719,
  BROLLY_GPU_ERROR_NOT_SUPPORTED = 801,

  BROLLY_GPU_STREAM_NON_BLOCKING = 1,
  BROLLY_GPU_EVENT_DISABLE_TIMING = 2,
  BROLLY_GPU_HOST_PORTABLE = 1,
  BROLLY_GPU_HOST_MAPPED = 2,
  BROLLY_GPU_CAPTURE_RELAXED = 2,

  // Keys in a launch's `extra` list.
  BROLLY_GPU_LAUNCH_BUFFER = 1,
  BROLLY_GPU_LAUNCH_BUFFER_SIZE = 2,
  BROLLY_CUDA_LAUNCH_END = 0,
  BROLLY_HIP_LAUNCH_END = 3,

  BROLLY_GPU_ALLOCATION_PINNED = 1,
  BROLLY_GPU_LOCATION_DEVICE = 1,
  BROLLY_GPU_POOL_INTERNAL_DEPENDENCIES = 3,
  BROLLY_GPU_POOL_RELEASE_THRESHOLD = 4,
  BROLLY_GPU_POOL_RESERVED = 5,

  BROLLY_GPU_MEMORY_OPAQUE_FD = 1,
  BROLLY_GPU_MEMORY_OPAQUE_WIN32 = 2,
  BROLLY_GPU_MEMORY_D3D12_HEAP = 4,
  BROLLY_GPU_MEMORY_D3D12_RESOURCE = 5,
  BROLLY_GPU_MEMORY_DEDICATED = 1,
  BROLLY_GPU_FENCE_D3D12 = 4,
  BROLLY_GPU_FENCE_TIMELINE_FD = 9,
  BROLLY_GPU_FENCE_TIMELINE_WIN32 = 10,

  BROLLY_CUDA_ATTRIBUTE_WAVE_SIZE = 10,
  BROLLY_CUDA_ATTRIBUTE_PROCESSORS = 16,
  BROLLY_CUDA_ATTRIBUTE_INTEGRATED = 18,
  BROLLY_CUDA_ATTRIBUTE_MAJOR = 75,
  BROLLY_CUDA_ATTRIBUTE_MINOR = 76,
  BROLLY_CUDA_ATTRIBUTE_SHARED_BYTES = 97,
  BROLLY_CUDA_ATTRIBUTE_POOLS = 115,
  BROLLY_CUDA_FUNCTION_STATIC_SHARED_BYTES = 1,
  BROLLY_CUDA_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8,
  BROLLY_CUDA_FUNCTION_SHARED_CARVEOUT = 9,
  BROLLY_CUDA_LAUNCH_PROGRAMMATIC = 6,
  BROLLY_CUDA_PORT_PROGRAMMATIC = 1,
  BROLLY_CUDA_EDGE_PROGRAMMATIC = 1,

  BROLLY_HIP_ATTRIBUTE_INTEGRATED = 16,
  BROLLY_HIP_ATTRIBUTE_PROCESSORS = 63,
  BROLLY_HIP_ATTRIBUTE_SHARED_BYTES = 74,
  BROLLY_HIP_ATTRIBUTE_WAVE_SIZE = 87,
  BROLLY_HIP_ATTRIBUTE_POOLS = 88,
};

// hipDeviceProp_tR0600
typedef struct brolly_hip_properties_t {
  _Alignas(8) char name[256];
  uint8_t uuid[16];
  uint8_t luid[8];
  char unused[880];
  char architecture[256];
  char unused_tail[56];
} brolly_hip_properties_t;

// CUlaunchAttribute
typedef struct brolly_cuda_launch_attribute_t {
  int id;
  _Alignas(8) int value;
  char unused[60];
} brolly_cuda_launch_attribute_t;

// CUlaunchConfig
typedef struct brolly_cuda_launch_config_t {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void* stream;
  brolly_cuda_launch_attribute_t* attributes;
  unsigned attribute_count;
} brolly_cuda_launch_config_t;

// CUDA_KERNEL_NODE_PARAMS_v2
typedef struct brolly_cuda_kernel_node_t {
  void* function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void** parameters;
  void** extra;
  void* kernel;
  void* context;
} brolly_cuda_kernel_node_t;

// hipKernelNodeParams
typedef struct brolly_hip_kernel_node_t {
  unsigned block[3];
  void** extra;
  void* function;
  unsigned grid[3];
  void** parameters;
  unsigned shared_bytes;
} brolly_hip_kernel_node_t;

// CUgraphEdgeData
typedef struct brolly_cuda_edge_t {
  unsigned char from_port;
  unsigned char to_port;
  unsigned char type;
  unsigned char reserved[5];
} brolly_cuda_edge_t;

// CUmemPoolProps, hipMemPoolProps
typedef struct brolly_gpu_pool_properties_t {
  int allocation_type;
  int handle_types;
  int location_type;
  int location_id;
  void* security_attributes;
  size_t max_bytes;
  unsigned char reserved[56];
} brolly_gpu_pool_properties_t;

typedef union brolly_gpu_os_handle_t {
  struct {
    void* handle;
    const void* name;
  } win32;
  int descriptor;
} brolly_gpu_os_handle_t;

// CUDA_EXTERNAL_MEMORY_HANDLE_DESC, hipExternalMemoryHandleDesc
typedef struct brolly_gpu_external_memory_t {
  int type;
  brolly_gpu_os_handle_t handle;
  unsigned long long bytes;
  unsigned flags;
  unsigned reserved[16];
} brolly_gpu_external_memory_t;

// CUDA_EXTERNAL_MEMORY_BUFFER_DESC, hipExternalMemoryBufferDesc
typedef struct brolly_gpu_external_range_t {
  unsigned long long offset;
  unsigned long long bytes;
  unsigned flags;
  unsigned reserved[16];
} brolly_gpu_external_range_t;

// CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC, hipExternalSemaphoreHandleDesc
typedef struct brolly_gpu_external_fence_t {
  int type;
  brolly_gpu_os_handle_t handle;
  unsigned flags;
  unsigned reserved[16];
} brolly_gpu_external_fence_t;

// The parameters of both a wait and a signal of an external semaphore.
typedef struct brolly_gpu_fence_value_t {
  unsigned long long value;
  unsigned reserved[34];
} brolly_gpu_fence_value_t;

// A loaded and initialised vendor library. Calls that it lacks are NULL.
typedef struct brolly_gpu_api_t {
  brolly_backend_t backend;
  void* library;
  int version_number;
  int devices;
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators, not expressions.
#define BROLLY_GPU_SYMBOL(need, field, cuda_name, hip_name, parameters) int(*field) parameters;
#include "src/drivers/gpu_symbols.inc"
#undef BROLLY_GPU_SYMBOL
} brolly_gpu_api_t;

#endif  // BROLLY_DRIVERS_GPU_API_H_
