// What a backend provides: in-order streams, events, memory and code, with no scheduling of its
// own. Every entry may be called from any thread.
#ifndef BROLLY_DRIVERS_DRIVER_H_
#define BROLLY_DRIVERS_DRIVER_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "brolly/device.h"
#include "brolly/import.h"
#include "src/base/launch.h"
#include "src/base/status.h"

#define BROLLY_BACKEND_COUNT 3
#define BROLLY_MEMORY_KIND_COUNT 3

typedef enum brolly_direction_t {
  BROLLY_HOST_TO_DEVICE,
  BROLLY_DEVICE_TO_HOST,
  BROLLY_DEVICE_TO_DEVICE,
} brolly_direction_t;

typedef enum brolly_launch_mode_t {
  BROLLY_LAUNCH_SERIAL,      // the engine's kernels, each after the one before has ended
  BROLLY_LAUNCH_OVERLAPPED,  // the engine's kernels, which wait for the one before themselves
  BROLLY_LAUNCH_PACKED,      // users' kernels, whose arguments may be several parameters
} brolly_launch_mode_t;

// An open device. Each driver extends it.
typedef struct brolly_context_t {
  const struct brolly_driver_t* driver;
  brolly_device_info_t info;
  bool patches_take_memory;  // a graph keeps the arguments of every patch until it is destroyed
} brolly_context_t;

// Memory of another API, mapped into the device.
typedef struct brolly_mapping_t {
  void* address;
  void* object;
  size_t object_bytes;
} brolly_mapping_t;

typedef struct brolly_driver_t {
  // Work ends before the call that starts it returns, and all memory is the host's. Such a driver
  // has no optional entry but forget_threads.
  bool synchronous;

  // Fail with BROLLY_UNAVAILABLE when the backend has no device, and with BROLLY_INVALID_STATE
  // when a fork has cut this process off from it.
  brolly_status_t (*count)(brolly_backend_t backend, int32_t* out_count);
  brolly_status_t (*query)(brolly_backend_t backend, int32_t device_id,
                           brolly_device_info_t* out_info);
  brolly_status_t (*open)(const brolly_device_info_t* info, brolly_context_t** out_context);
  void (*close)(brolly_context_t* context);

  brolly_status_t (*allocate)(brolly_context_t* context, brolly_memory_kind_t kind, size_t bytes,
                              void** out_memory);
  void (*free)(brolly_context_t* context, brolly_memory_kind_t kind, void* memory);
  // Optional.
  brolly_status_t (*unused_memory)(brolly_context_t* context, size_t* out_bytes);
  brolly_status_t (*import_memory)(brolly_context_t* context,
                                   const brolly_memory_import_desc_t* desc,
                                   brolly_mapping_t* out_mapping);
  void (*release_mapping)(brolly_context_t* context, const brolly_mapping_t* mapping);

  brolly_status_t (*create_stream)(brolly_context_t* context, uint32_t cpu_threads,
                                   void** out_stream);
  void (*destroy_stream)(brolly_context_t* context, void* stream);
  brolly_status_t (*finish)(brolly_context_t* context, void* stream);
  brolly_status_t (*copy)(brolly_context_t* context, void* stream, brolly_direction_t direction,
                          void* target, const void* source, size_t bytes);
  brolly_status_t (*fill)(brolly_context_t* context, void* stream, void* target, size_t bytes,
                          uint32_t pattern, size_t pattern_bytes);
  brolly_status_t (*launch)(brolly_context_t* context, void* stream,
                            const brolly_launch_t* launches, size_t count,
                            brolly_launch_mode_t mode);

  // The rest is optional.

  // Waits for every stream of the device, those of other libraries too.
  brolly_status_t (*finish_device)(brolly_context_t* context);
  // Called in a forked child, in which the stream's threads no longer exist.
  void (*forget_threads)(brolly_context_t* context, void* stream);

  // A NULL stream is the device's default stream.
  brolly_status_t (*create_event)(brolly_context_t* context, bool timed, void** out_event);
  void (*destroy_event)(brolly_context_t* context, void* event);
  brolly_status_t (*record_event)(brolly_context_t* context, void* stream, void* event);
  brolly_status_t (*query_event)(brolly_context_t* context, void* event, bool* out_done);
  brolly_status_t (*finish_event)(brolly_context_t* context, void* event);
  brolly_status_t (*wait_event)(brolly_context_t* context, void* stream, void* event);
  brolly_status_t (*time_events)(brolly_context_t* context, void* start, void* end,
                                 float* out_milliseconds);

  // `code` ends with a zero byte, and outlives the module.
  brolly_status_t (*load_module)(brolly_context_t* context, const void* code, void** out_module);
  void (*unload_module)(brolly_context_t* context, void* module);
  // Gives NULL for a missing function. Any other may use all the device's shared memory, and is
  // set up for launches in `mode`.
  brolly_status_t (*find_function)(brolly_context_t* context, void* module, const char* name,
                                   brolly_launch_mode_t mode, void** out_function);

  // A chain of the engine's kernels. Calls on one graph do not overlap.
  brolly_status_t (*build_graph)(brolly_context_t* context, const brolly_launch_t* launches,
                                 size_t count, brolly_launch_mode_t mode, void** out_graph);
  // The function stays the same. `stream` is where the graph may still be running.
  brolly_status_t (*patch_graph)(brolly_context_t* context, void* stream, void* graph, size_t index,
                                 const brolly_launch_t* launch);
  brolly_status_t (*launch_graph)(brolly_context_t* context, void* stream, void* graph);
  // The graph is not running.
  void (*destroy_graph)(brolly_context_t* context, void* graph);

  // The vendor's stream-ordered allocator. max_bytes is a cap that it may keep; zero sets none.
  brolly_status_t (*create_pool)(brolly_context_t* context, size_t max_bytes, void** out_pool);
  void (*destroy_pool)(brolly_context_t* context, void* pool);
  brolly_status_t (*pool_allocate)(brolly_context_t* context, void* stream, void* pool,
                                   size_t bytes, void** out_memory);
  brolly_status_t (*pool_free)(brolly_context_t* context, void* stream, void* memory);
  brolly_status_t (*trim_pool)(brolly_context_t* context, void* pool, size_t keep_bytes);
  brolly_status_t (*pool_reserved)(brolly_context_t* context, void* pool, uint64_t* out_bytes);

  brolly_status_t (*import_fence)(brolly_context_t* context, const brolly_fence_import_desc_t* desc,
                                  void** out_fence);
  void (*destroy_fence)(brolly_context_t* context, void* fence);
  brolly_status_t (*wait_fence)(brolly_context_t* context, void* stream, void* fence,
                                uint64_t value);
  brolly_status_t (*signal_fence)(brolly_context_t* context, void* stream, void* fence,
                                  uint64_t value);
} brolly_driver_t;

extern const brolly_driver_t brolly_cpu_driver;
extern const brolly_driver_t brolly_gpu_driver;

// The file of the vendor's library that we use, even if it finds no device; or NULL. The caller
// frees it with free.
char* brolly_gpu_library_path(brolly_backend_t backend);

// Fails if HIP is too old to load code that was compiled for a whole family of chips.
brolly_status_t brolly_hip_check_generic_code(void);

// 90 for sm_90, 0x942 for gfx942, 0 for the CPU.
int32_t brolly_architecture_number(const brolly_device_info_t* info);

// Repeats the first pattern_bytes of `pattern` over host memory.
void brolly_fill_host(void* target, size_t bytes, uint32_t pattern, size_t pattern_bytes);

#endif  // BROLLY_DRIVERS_DRIVER_H_
