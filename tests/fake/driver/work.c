// The entry points for memory, streams, events, modules and launches.
#include "tests/fake/driver/entry.h"
#include "tests/fake/driver/stream.h"

static result_t get_memory_info(size_t* out_free, size_t* out_total) {
  *out_free = free_device_bytes(current_device);
  *out_total = driver.memory_bytes;
  return SUCCESS;
}

// With unified addressing, the vendors map pinned memory whatever the flags say.
static result_t allocate_host_memory(void** out_pointer, size_t size, unsigned flags) {
  if (flags & ~(BROLLY_GPU_HOST_PORTABLE | BROLLY_GPU_HOST_MAPPED))
    misuse("flags %u are not modelled", flags);
  return allocate_pinned_memory(out_pointer, size);
}

// clang-format off
SHARED_ENTRY(cuMemGetInfo_v2, hipMemGetInfo, (size_t* available, size_t* total),
             NEEDS_CONTEXT, get_memory_info(available, total))
SHARED_ENTRY(cuMemAlloc_v2, hipMalloc, (void** memory, size_t size),
             NEEDS_CONTEXT, allocate_device_memory(memory, size))
SHARED_ENTRY(cuMemFree_v2, hipFree, (void* memory),
             NEEDS_CONTEXT | RELEASES, free_memory(memory, ON_DEVICE))
SHARED_ENTRY(cuMemHostAlloc, hipHostMalloc, (void** memory, size_t size, unsigned flags),
             NEEDS_CONTEXT, allocate_host_memory(memory, size, flags))
SHARED_ENTRY(cuMemFreeHost, hipHostFree, (void* memory),
             NEEDS_CONTEXT | RELEASES, free_memory(memory, PINNED))

#define COPY_PARAMETERS (void* target, const void* source, size_t size, void* stream)
SHARED_ENTRY(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, COPY_PARAMETERS,
             NEEDS_CONTEXT, enqueue_copy(stream, TO_DEVICE, target, source, size))
SHARED_ENTRY(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, COPY_PARAMETERS,
             NEEDS_CONTEXT, enqueue_copy(stream, TO_HOST, target, source, size))
SHARED_ENTRY(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync, COPY_PARAMETERS,
             NEEDS_CONTEXT, enqueue_copy(stream, WITHIN_DEVICE, target, source, size))

#define FILL_ENTRY(bits)                                                       \
  SHARED_ENTRY(cuMemsetD##bits##Async, hipMemsetD##bits##Async,                \
               (void* target, uint##bits##_t value, size_t count, void* stream), \
               NEEDS_CONTEXT, enqueue_fill(stream, target, value, sizeof value, count))
FILL_ENTRY(8)
FILL_ENTRY(16)
FILL_ENTRY(32)

SHARED_ENTRY(cuStreamCreate, hipStreamCreateWithFlags, (void** stream, unsigned flags),
             NEEDS_CONTEXT, create_stream(stream, flags))
SHARED_ENTRY(cuStreamDestroy_v2, hipStreamDestroy, (void* stream),
             RELEASES, destroy_stream(stream))
SHARED_ENTRY(cuStreamSynchronize, hipStreamSynchronize, (void* stream),
             WAITS, synchronise_stream(stream))
SHARED_ENTRY(cuCtxSynchronize, hipDeviceSynchronize, (void),
             NEEDS_CONTEXT | WAITS, synchronise_device(current_device))
SHARED_ENTRY(cuStreamWaitEvent, hipStreamWaitEvent, (void* stream, void* event, unsigned flags),
             NEEDS_CONTEXT, enqueue_wait(stream, event, flags))

SHARED_ENTRY(cuEventCreate, hipEventCreateWithFlags, (void** event, unsigned flags),
             NEEDS_CONTEXT, create_event(event, flags))
SHARED_ENTRY(cuEventDestroy_v2, hipEventDestroy, (void* event),
             RELEASES, destroy_event(event))
SHARED_ENTRY(cuEventRecord, hipEventRecord, (void* event, void* stream),
             NEEDS_CONTEXT, record_event(event, stream))
SHARED_ENTRY(cuEventQuery, hipEventQuery, (void* event),
             WAITS, query_event(event))
SHARED_ENTRY(cuEventSynchronize, hipEventSynchronize, (void* event),
             WAITS, synchronise_event(event))
SHARED_ENTRY(cuEventElapsedTime, hipEventElapsedTime, (float* milliseconds, void* start, void* end),
             0, time_between(milliseconds, start, end))

SHARED_ENTRY(cuModuleLoadData, hipModuleLoadData, (void** module, const void* image),
             NEEDS_CONTEXT, load_module(module, image))
SHARED_ENTRY(cuModuleUnload, hipModuleUnload, (void* module),
             NEEDS_CONTEXT | RELEASES, unload_module(module))
SHARED_ENTRY(cuModuleGetFunction, hipModuleGetFunction,
             (void** function, void* module, const char* name),
             NEEDS_CONTEXT, get_function(function, module, name))
SHARED_ENTRY(cuLaunchKernel, hipModuleLaunchKernel,
             (void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
              unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
              void** parameters, void** extra),
             NEEDS_CONTEXT,
             launch_kernel(stream, &(launch_request_t){function, {grid_x, grid_y, grid_z},
                                                       {block_x, block_y, block_z}, shared_bytes,
                                                       parameters, extra}, false))
// clang-format on
