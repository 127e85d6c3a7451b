// What the files of the GPU driver share.
#ifndef BROLLY_DRIVERS_GPU_H_
#define BROLLY_DRIVERS_GPU_H_

#include <stdatomic.h>

#include "src/drivers/driver.h"
#include "src/drivers/gpu_api.h"

typedef enum brolly_gpu_call_t {
#define BROLLY_GPU_SYMBOL(need, field, ...) BROLLY_GPU_CALL_##field,
#include "src/drivers/gpu_symbols.inc"
#undef BROLLY_GPU_SYMBOL
} brolly_gpu_call_t;

typedef struct brolly_gpu_t {
  brolly_context_t base;
  brolly_gpu_api_t api;
  int device;
  void* primary_context;  // CUDA only
  bool dependent_launch;  // the chip and the driver can overlap a kernel with the one before
  atomic_int vendor_pools;
} brolly_gpu_t;

static inline brolly_gpu_t* brolly_gpu(brolly_context_t* context) {
  return (brolly_gpu_t*)context;
}

static inline bool brolly_gpu_is_cuda(const brolly_gpu_t* gpu) {
  return gpu->api.backend == BROLLY_BACKEND_CUDA;
}

// Succeeds only if there is a device.
brolly_status_t brolly_gpu_api_load(brolly_backend_t backend, brolly_gpu_api_t* out_api);
void brolly_gpu_api_unload(brolly_gpu_api_t* api);

// Returns `error`, which a call has just given. From version 7 on HIP keeps a failure in the thread
// until someone reads it, and PyTorch would take ours for that of its next kernel.
static inline int brolly_gpu_api_forget(const brolly_gpu_api_t* api, int error) {
  if (error && api->take_last_error) api->take_last_error();
  return error;
}

// Also forgets the error.
brolly_status_t brolly_gpu_api_error(const brolly_gpu_api_t* api, brolly_gpu_call_t call,
                                     int error);

static inline brolly_status_t brolly_gpu_api_status(const brolly_gpu_api_t* api,
                                                    brolly_gpu_call_t call, int error) {
  return error ? brolly_gpu_api_error(api, call, error) : NULL;
}

// What brolly_gpu_leave must undo.
typedef struct brolly_gpu_visit_t {
  bool switched;
  int previous_device;
} brolly_gpu_visit_t;

// Makes the device current on this thread until brolly_gpu_leave, which follows a failure too.
brolly_status_t brolly_gpu_enter(const brolly_gpu_t* gpu, brolly_gpu_visit_t* out_visit);
void brolly_gpu_leave(const brolly_gpu_t* gpu, brolly_gpu_visit_t visit);

// The status of a vendor's call that needs no current device, or has it already.
#define BROLLY_API_CALL(api, field, ...) \
  brolly_gpu_api_status(api, BROLLY_GPU_CALL_##field, (api)->field(__VA_ARGS__))

// The status of a vendor's call made with the device current.
#define BROLLY_GPU_CALL(gpu, field, ...)                                      \
  __extension__({                                                             \
    brolly_gpu_visit_t visit_;                                                \
    brolly_status_t status_ = brolly_gpu_enter(gpu, &visit_);                 \
    if (!status_) status_ = BROLLY_API_CALL(&(gpu)->api, field, __VA_ARGS__); \
    brolly_gpu_leave(gpu, visit_);                                            \
    status_;                                                                  \
  })

// For giving things back, where a failure leaves nothing to be done.
#define BROLLY_GPU_DISCARD(gpu, field, ...) \
  brolly_status_free(BROLLY_GPU_CALL(gpu, field, __VA_ARGS__))

// Entries of brolly_gpu_driver, by the file that holds them.

// gpu_library.c
brolly_status_t brolly_gpu_count(brolly_backend_t backend, int32_t* out_count);
brolly_status_t brolly_gpu_query(brolly_backend_t backend, int32_t device_id,
                                 brolly_device_info_t* out_info);

// gpu_driver.c
brolly_status_t brolly_gpu_finish(brolly_context_t* context, void* stream);

// gpu_launch.c
brolly_status_t brolly_gpu_load_module(brolly_context_t* context, const void* code,
                                       void** out_module);
void brolly_gpu_unload_module(brolly_context_t* context, void* module);
brolly_status_t brolly_gpu_find_function(brolly_context_t* context, void* module, const char* name,
                                         brolly_launch_mode_t mode, void** out_function);
brolly_status_t brolly_gpu_launch(brolly_context_t* context, void* stream,
                                  const brolly_launch_t* launches, size_t count,
                                  brolly_launch_mode_t mode);
brolly_status_t brolly_gpu_build_graph(brolly_context_t* context, const brolly_launch_t* launches,
                                       size_t count, brolly_launch_mode_t mode, void** out_graph);
brolly_status_t brolly_gpu_patch_graph(brolly_context_t* context, void* stream, void* graph,
                                       size_t index, const brolly_launch_t* launch);
brolly_status_t brolly_gpu_launch_graph(brolly_context_t* context, void* stream, void* graph);
void brolly_gpu_destroy_graph(brolly_context_t* context, void* graph);

// gpu_import.c
void brolly_gpu_describe_imports(const brolly_gpu_api_t* api, brolly_device_info_t* info);
brolly_status_t brolly_gpu_import_memory(brolly_context_t* context,
                                         const brolly_memory_import_desc_t* desc,
                                         brolly_mapping_t* out_mapping);
void brolly_gpu_release_mapping(brolly_context_t* context, const brolly_mapping_t* mapping);
brolly_status_t brolly_gpu_import_fence(brolly_context_t* context,
                                        const brolly_fence_import_desc_t* desc, void** out_fence);
void brolly_gpu_destroy_fence(brolly_context_t* context, void* fence);
brolly_status_t brolly_gpu_wait_fence(brolly_context_t* context, void* stream, void* fence,
                                      uint64_t value);
brolly_status_t brolly_gpu_signal_fence(brolly_context_t* context, void* stream, void* fence,
                                        uint64_t value);

#endif  // BROLLY_DRIVERS_GPU_H_
