// The GPU driver's contexts, memory, streams and events, over CUDA or HIP.
#include <stdlib.h>

#include "src/base/counters.h"
#include "src/base/thread.h"
#include "src/drivers/gpu.h"

// Graphs take programmatic edges from CUDA 12.3 on.
#define DEPENDENT_LAUNCH_VERSION 12030
#define DEPENDENT_LAUNCH_ARCHITECTURE 90

// Keeps a thread of ours from breaking a stream capture that the application has under way.
static void relax_capture_mode(const brolly_gpu_api_t* api) {
  static _Thread_local bool relaxed[BROLLY_BACKEND_COUNT];
  if (!brolly_thread_is_ours() || relaxed[api->backend] || !api->exchange_capture_mode) return;
  int mode = BROLLY_GPU_CAPTURE_RELAXED;
  relaxed[api->backend] = brolly_gpu_api_forget(api, api->exchange_capture_mode(&mode)) == 0;
}

brolly_status_t brolly_gpu_enter(const brolly_gpu_t* gpu, brolly_gpu_visit_t* out_visit) {
  const brolly_gpu_api_t* api = &gpu->api;
  *out_visit = (brolly_gpu_visit_t){0};
  relax_capture_mode(api);
  if (brolly_gpu_is_cuda(gpu)) {
    void* current;
    BROLLY_TRY(BROLLY_API_CALL(api, context_current, &current));
    if (current == gpu->primary_context) return NULL;
    BROLLY_TRY(BROLLY_API_CALL(api, context_push, gpu->primary_context));
  } else {
    BROLLY_TRY(BROLLY_API_CALL(api, device_current, &out_visit->previous_device));
    if (out_visit->previous_device == gpu->device) return NULL;
    BROLLY_TRY(BROLLY_API_CALL(api, device_select, gpu->device));
  }
  out_visit->switched = true;
  return NULL;
}

void brolly_gpu_leave(const brolly_gpu_t* gpu, brolly_gpu_visit_t visit) {
  if (!visit.switched) return;
  if (brolly_gpu_is_cuda(gpu)) {
    void* popped;
    gpu->api.context_pop(&popped);
  } else {
    brolly_gpu_api_forget(&gpu->api, gpu->api.device_select(visit.previous_device));
  }
}

static void close_gpu(brolly_context_t* context) {
  brolly_gpu_t* gpu = brolly_gpu(context);
  if (gpu->primary_context) gpu->api.context_release(gpu->device);
  brolly_gpu_api_unload(&gpu->api);
  free(gpu);
}

static brolly_status_t attach(brolly_gpu_t* gpu) {
  const brolly_device_info_t* info = &gpu->base.info;
  BROLLY_TRY(brolly_gpu_api_load(info->backend, &gpu->api));
  BROLLY_TRY(BROLLY_API_CALL(&gpu->api, device_get, &gpu->device, info->device_id));
  if (!brolly_gpu_is_cuda(gpu)) return NULL;
  gpu->dependent_launch = gpu->api.version_number >= DEPENDENT_LAUNCH_VERSION &&
                          gpu->api.graph_add_edges &&
                          brolly_architecture_number(info) >= DEPENDENT_LAUNCH_ARCHITECTURE;
  void* context;
  BROLLY_TRY(BROLLY_API_CALL(&gpu->api, context_retain, &context, gpu->device));
  gpu->primary_context = context;
  return NULL;
}

static brolly_status_t open_gpu(const brolly_device_info_t* info, brolly_context_t** out_context) {
  brolly_gpu_t* gpu = calloc(1, sizeof(*gpu));
  if (!gpu) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  gpu->base = (brolly_context_t){&brolly_gpu_driver, *info,
                                 .patches_take_memory = info->backend == BROLLY_BACKEND_HIP};
  brolly_status_t status = attach(gpu);
  if (status) {
    close_gpu(&gpu->base);
    return status;
  }
  *out_context = &gpu->base;
  return NULL;
}

static brolly_status_t allocate(brolly_context_t* context, brolly_memory_kind_t kind, size_t bytes,
                                void** out_memory) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  if (kind != BROLLY_MEMORY_DEVICE) {
    // With unified addressing, which 64-bit drivers always have, the device uses the same address.
    unsigned flags =
        BROLLY_GPU_HOST_PORTABLE | (kind == BROLLY_MEMORY_SHARED ? BROLLY_GPU_HOST_MAPPED : 0);
    return brolly_status_prefix(BROLLY_GPU_CALL(gpu, host_allocate, out_memory, bytes, flags),
                                "cannot pin %zu bytes of host memory", bytes);
  }
  brolly_status_t status = BROLLY_GPU_CALL(gpu, device_allocate, out_memory, bytes);
  if (brolly_status_code(status) != BROLLY_OUT_OF_MEMORY) return status;
  size_t available = 0, total = 0;
  BROLLY_GPU_DISCARD(gpu, memory_info, &available, &total);
  return brolly_status_prefix(
      status, "cannot allocate %zu bytes of memory on %s, where %zu of %zu MiB are free", bytes,
      context->info.name, available >> 20, total >> 20);
}

static brolly_status_t unused_memory(brolly_context_t* context, size_t* out_bytes) {
  size_t total;
  return BROLLY_GPU_CALL(brolly_gpu(context), memory_info, out_bytes, &total);
}

static void free_memory(brolly_context_t* context, brolly_memory_kind_t kind, void* memory) {
  if (kind == BROLLY_MEMORY_DEVICE) {
    BROLLY_GPU_DISCARD(brolly_gpu(context), device_free, memory);
  } else {
    BROLLY_GPU_DISCARD(brolly_gpu(context), host_free, memory);
  }
}

static brolly_status_t create_stream(brolly_context_t* context, uint32_t cpu_threads,
                                     void** out_stream) {
  (void)cpu_threads;
  return BROLLY_GPU_CALL(brolly_gpu(context), stream_create, out_stream,
                         BROLLY_GPU_STREAM_NON_BLOCKING);
}

static void destroy_stream(brolly_context_t* context, void* stream) {
  BROLLY_GPU_DISCARD(brolly_gpu(context), stream_destroy, stream);
}

brolly_status_t brolly_gpu_finish(brolly_context_t* context, void* stream) {
  return BROLLY_GPU_CALL(brolly_gpu(context), stream_synchronize, stream);
}

static brolly_status_t finish_device(brolly_context_t* context) {
  return BROLLY_GPU_CALL(brolly_gpu(context), device_synchronize, );
}

static brolly_status_t copy(brolly_context_t* context, void* stream, brolly_direction_t direction,
                            void* target, const void* source, size_t bytes) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  switch (direction) {
    case BROLLY_HOST_TO_DEVICE:
      brolly_count(BROLLY_COUNTER_BYTES_TO_DEVICE, bytes);
      return BROLLY_GPU_CALL(gpu, copy_to_device, target, source, bytes, stream);
    case BROLLY_DEVICE_TO_HOST:
      brolly_count(BROLLY_COUNTER_BYTES_TO_HOST, bytes);
      return BROLLY_GPU_CALL(gpu, copy_to_host, target, source, bytes, stream);
    default:
      return BROLLY_GPU_CALL(gpu, copy_on_device, target, source, bytes, stream);
  }
}

static brolly_status_t fill(brolly_context_t* context, void* stream, void* target, size_t bytes,
                            uint32_t pattern, size_t pattern_bytes) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  switch (pattern_bytes) {
    case 1:
      return BROLLY_GPU_CALL(gpu, fill8, target, (uint8_t)pattern, bytes, stream);
    case 2:
      return BROLLY_GPU_CALL(gpu, fill16, target, (uint16_t)pattern, bytes / 2, stream);
    default:
      return BROLLY_GPU_CALL(gpu, fill32, target, pattern, bytes / 4, stream);
  }
}

static brolly_status_t create_event(brolly_context_t* context, bool timed, void** out_event) {
  return BROLLY_GPU_CALL(brolly_gpu(context), event_create, out_event,
                         timed ? 0 : BROLLY_GPU_EVENT_DISABLE_TIMING);
}

static void destroy_event(brolly_context_t* context, void* event) {
  BROLLY_GPU_DISCARD(brolly_gpu(context), event_destroy, event);
}

static brolly_status_t record_event(brolly_context_t* context, void* stream, void* event) {
  return BROLLY_GPU_CALL(brolly_gpu(context), event_record, event, stream);
}

static brolly_status_t query_event(brolly_context_t* context, void* event, bool* out_done) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  brolly_gpu_visit_t visit;
  brolly_status_t status = brolly_gpu_enter(gpu, &visit);
  int error = status ? BROLLY_GPU_ERROR_NOT_READY : gpu->api.event_query(event);
  // CUDA's pools release a block only once a wait, which a query is not, has seen its free end.
  if (error == 0 && gpu->vendor_pools) error = gpu->api.event_synchronize(event);
  brolly_gpu_leave(gpu, visit);
  *out_done = error == 0;
  if (error == BROLLY_GPU_ERROR_NOT_READY) return status;
  return brolly_gpu_api_status(&gpu->api, BROLLY_GPU_CALL_event_query, error);
}

static brolly_status_t finish_event(brolly_context_t* context, void* event) {
  return BROLLY_GPU_CALL(brolly_gpu(context), event_synchronize, event);
}

static brolly_status_t wait_event(brolly_context_t* context, void* stream, void* event) {
  return BROLLY_GPU_CALL(brolly_gpu(context), stream_wait_event, stream, event, 0);
}

static brolly_status_t time_events(brolly_context_t* context, void* start, void* end,
                                   float* out_milliseconds) {
  return BROLLY_GPU_CALL(brolly_gpu(context), event_elapsed, out_milliseconds, start, end);
}

static void destroy_pool(brolly_context_t* context, void* pool) {
  BROLLY_GPU_DISCARD(brolly_gpu(context), pool_destroy, pool);
  brolly_gpu(context)->vendor_pools--;
}

static brolly_status_t create_pool(brolly_context_t* context, size_t max_bytes, void** out_pool) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  // HIP 6.3 refuses allocations that fit under its cap, so there the runtime keeps the cap alone.
  brolly_gpu_pool_properties_t properties = {.allocation_type = BROLLY_GPU_ALLOCATION_PINNED,
                                             .location_type = BROLLY_GPU_LOCATION_DEVICE,
                                             .location_id = gpu->device,
                                             .max_bytes = brolly_gpu_is_cuda(gpu) ? max_bytes : 0};
  void* pool;
  BROLLY_TRY(BROLLY_GPU_CALL(gpu, pool_create, &pool, &properties));
  brolly_gpu(context)->vendor_pools++;
  // HIP has returned zeroed buffers under any lower threshold, so we trim by hand instead.
  uint64_t keep_all = UINT64_MAX;
  int hidden_waits = 0;
  brolly_status_t status =
      BROLLY_GPU_CALL(gpu, pool_set_attribute, pool, BROLLY_GPU_POOL_RELEASE_THRESHOLD, &keep_all);
  if (!status) {
    status = BROLLY_GPU_CALL(gpu, pool_set_attribute, pool, BROLLY_GPU_POOL_INTERNAL_DEPENDENCIES,
                             &hidden_waits);
  }
  if (status) {
    destroy_pool(context, pool);
    return status;
  }
  *out_pool = pool;
  return NULL;
}

static brolly_status_t pool_allocate(brolly_context_t* context, void* stream, void* pool,
                                     size_t bytes, void** out_memory) {
  return BROLLY_GPU_CALL(brolly_gpu(context), pool_allocate, out_memory, bytes, pool, stream);
}

static brolly_status_t pool_free(brolly_context_t* context, void* stream, void* memory) {
  return BROLLY_GPU_CALL(brolly_gpu(context), pool_free, memory, stream);
}

static brolly_status_t trim_pool(brolly_context_t* context, void* pool, size_t keep_bytes) {
  return BROLLY_GPU_CALL(brolly_gpu(context), pool_trim, pool, keep_bytes);
}

static brolly_status_t pool_reserved(brolly_context_t* context, void* pool, uint64_t* out_bytes) {
  return BROLLY_GPU_CALL(brolly_gpu(context), pool_attribute, pool, BROLLY_GPU_POOL_RESERVED,
                         out_bytes);
}

const brolly_driver_t brolly_gpu_driver = {
    .count = brolly_gpu_count,
    .query = brolly_gpu_query,
    .open = open_gpu,
    .close = close_gpu,
    .allocate = allocate,
    .free = free_memory,
    .unused_memory = unused_memory,
    .import_memory = brolly_gpu_import_memory,
    .release_mapping = brolly_gpu_release_mapping,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .finish = brolly_gpu_finish,
    .copy = copy,
    .fill = fill,
    .launch = brolly_gpu_launch,
    .finish_device = finish_device,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .query_event = query_event,
    .finish_event = finish_event,
    .wait_event = wait_event,
    .time_events = time_events,
    .load_module = brolly_gpu_load_module,
    .unload_module = brolly_gpu_unload_module,
    .find_function = brolly_gpu_find_function,
    .build_graph = brolly_gpu_build_graph,
    .patch_graph = brolly_gpu_patch_graph,
    .launch_graph = brolly_gpu_launch_graph,
    .destroy_graph = brolly_gpu_destroy_graph,
    .create_pool = create_pool,
    .destroy_pool = destroy_pool,
    .pool_allocate = pool_allocate,
    .pool_free = pool_free,
    .trim_pool = trim_pool,
    .pool_reserved = pool_reserved,
    .import_fence = brolly_gpu_import_fence,
    .destroy_fence = brolly_gpu_destroy_fence,
    .wait_fence = brolly_gpu_wait_fence,
    .signal_fence = brolly_gpu_signal_fence,
};
