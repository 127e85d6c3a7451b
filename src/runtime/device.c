#include "src/runtime/device.h"

#include <inttypes.h>
#include <stdlib.h>

#include "src/base/checked.h"
#include "src/base/counters.h"
#include "src/base/features.h"
#include "src/base/os.h"
#include "src/runtime/pool.h"
#include "src/runtime/scheduler.h"
#include "src/runtime/transfers.h"

#define DEFAULT_TRANSFER_THREADS 16
#define MAX_TRANSFER_THREADS 64

static brolly_list_t open_devices;

static const brolly_driver_t* driver_of(brolly_backend_t backend) {
  return backend == BROLLY_BACKEND_CPU ? &brolly_cpu_driver : &brolly_gpu_driver;
}

const char* brolly_backend_name(brolly_backend_t backend) {
  static const char* const names[BROLLY_BACKEND_COUNT] = {"cpu", "cuda", "hip"};
  return (unsigned)backend < BROLLY_BACKEND_COUNT ? names[backend] : "unknown";
}

brolly_status_t brolly_device_count(brolly_backend_t backend, int32_t* out_count) {
  if (out_count) *out_count = 0;
  BROLLY_BEGIN_CALL(out_count);
  if ((unsigned)backend >= BROLLY_BACKEND_COUNT) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "there is no backend %d", (int)backend);
  }
  return driver_of(backend)->count(backend, out_count);
}

brolly_status_t brolly_device_query(brolly_backend_t backend, int32_t device_id,
                                    brolly_device_info_t* out_info) {
  BROLLY_BEGIN_CALL(out_info);
  BROLLY_TRY(brolly_check_struct(out_info, sizeof(*out_info), false));
  int32_t count;
  BROLLY_TRY(brolly_device_count(backend, &count));
  if (device_id < 0 || device_id >= count) {
    return brolly_error(BROLLY_NOT_FOUND, "there is no %s device %d; the ids run from 0 to %d",
                        brolly_backend_name(backend), device_id, count - 1);
  }
  brolly_device_info_t info;
  BROLLY_TRY(driver_of(backend)->query(backend, device_id, &info));
  info.size = sizeof(info);
  info.pool_kinds = (1U << BROLLY_MEMORY_KIND_COUNT) - 1;
  *out_info = info;
  return NULL;
}

static void destroy_device(brolly_object_t* object) {
  brolly_device_t* device = (brolly_device_t*)object;
  brolly_lock();
  brolly_list_remove(&open_devices, &device->link);
  brolly_unlock();
  brolly_transfers_destroy(device);
  brolly_attachment_t* attachment = device->attachment;
  if (attachment) attachment->destroy(device);
  brolly_default_pools_destroy(device);
  brolly_marks_destroy(device);
  device->driver->close(device->context);
  brolly_status_free(device->loss);
  if (!device->driver->synchronous) brolly_process_drop();
  free(device);
}

static brolly_device_t* find_open_locked(const brolly_device_desc_t* desc) {
  for (brolly_link_t* link = open_devices.first; link; link = link->next) {
    brolly_device_t* device = BROLLY_OWNER(link, brolly_device_t, link);
    const brolly_device_info_t* info = &device->context->info;
    if (info->backend == desc->backend && info->device_id == desc->device_id &&
        brolly_object_try_retain(device)) {
      return device;
    }
  }
  return NULL;
}

static brolly_status_t create_device(const brolly_device_desc_t* desc,
                                     brolly_device_t** out_device) {
  static const brolly_class_t class = {.destroy = destroy_device};
  brolly_device_info_t info = {.size = sizeof(info)};
  BROLLY_TRY(brolly_device_query(desc->backend, desc->device_id, &info));
  uint32_t disabled_features;
  BROLLY_TRY(brolly_disabled_features(&disabled_features));
  brolly_device_t* device = brolly_object_create(&class, sizeof(*device));
  if (!device) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  device->driver = driver_of(desc->backend);
  device->disabled_features = disabled_features;
  device->transfer_threads =
      desc->transfer_threads ? desc->transfer_threads
                             : brolly_min(brolly_host_describe().threads, DEFAULT_TRANSFER_THREADS);
  brolly_status_t status = device->driver->open(&info, &device->context);
  if (status) {
    free(device);
    return brolly_status_prefix(status, "cannot open %s", info.name);
  }
  brolly_process_watch();
  if (!device->driver->synchronous) brolly_process_hold();

  // Another thread may have opened it meanwhile; then ours is the one to go.
  brolly_lock();
  brolly_device_t* earlier = find_open_locked(desc);
  brolly_list_append(&open_devices, &device->link);
  if (earlier) brolly_object_release_locked(device);
  brolly_unlock();
  *out_device = earlier ? earlier : device;
  return NULL;
}

brolly_status_t brolly_device_open(const brolly_device_desc_t* desc, brolly_device_t** out_device) {
  if (out_device) *out_device = NULL;
  BROLLY_BEGIN_CALL(desc && out_device);
  BROLLY_TRY(brolly_check_struct(desc, sizeof(*desc), true));
  if (desc->transfer_threads > MAX_TRANSFER_THREADS) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "transfer_threads is %u; the most is %d",
                        desc->transfer_threads, MAX_TRANSFER_THREADS);
  }
  brolly_lock();
  *out_device = find_open_locked(desc);
  brolly_unlock();
  return *out_device ? NULL : create_device(desc, out_device);
}

// What the lost threads owned is left behind, as they may have been changing it.
bool brolly_devices_forget_threads_locked(void) {
  for (brolly_link_t* link = open_devices.first; link; link = link->next) {
    brolly_device_t* device = BROLLY_OWNER(link, brolly_device_t, link);
    device->setup_lock = (brolly_mutex_t){0};
    device->transfers = NULL;
    for (uint32_t slot = 0; slot < device->slot_count; slot++) {
      brolly_queue_t* queue = device->queues[slot];
      if (!queue) continue;
      if (queue->pending_count || queue->busy) return false;
      queue->worker = NULL;
      queue->worker_wake = (brolly_condition_t){0};
      device->driver->forget_threads(device->context, queue->stream);
    }
  }
  return true;
}

void brolly_device_retain(brolly_device_t* device) {
  brolly_object_retain(device);
}

void brolly_device_release(brolly_device_t* device) {
  brolly_object_release(device);
}

const brolly_device_info_t* brolly_device_info(const brolly_device_t* device) {
  return device ? &device->context->info : NULL;
}

brolly_status_t brolly_device_unused_memory(brolly_device_t* device, uint64_t* out_bytes) {
  if (!device || !out_bytes) return brolly_refuse_call(__func__);
  *out_bytes = 0;
  BROLLY_TRY(brolly_device_check(device));
  if (!device->driver->unused_memory) {
    return brolly_error(BROLLY_UNSUPPORTED, "only a GPU reports its unused memory");
  }
  size_t bytes;
  BROLLY_TRY(brolly_device_watch(device, device->driver->unused_memory(device->context, &bytes)));
  *out_bytes = bytes;
  return NULL;
}

brolly_status_t brolly_device_watch(brolly_device_t* device, brolly_status_t status) {
  if (status && brolly_status_code(status) == BROLLY_DEVICE_LOST) {
    brolly_lock();
    brolly_lose_device_locked(device, status);
    brolly_settle_locked();
    brolly_unlock();
  }
  return status;
}

brolly_status_t brolly_check_memory_kind(brolly_memory_kind_t kind) {
  if ((unsigned)kind < BROLLY_MEMORY_KIND_COUNT) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "there is no memory kind %d", (int)kind);
}

bool brolly_device_make_room(brolly_device_t* device, brolly_status_t status) {
  if (brolly_status_code(status) != BROLLY_OUT_OF_MEMORY) return false;
  brolly_status_free(status);
  brolly_pools_trim(device, true);
  return true;
}

brolly_status_t brolly_device_allocate(brolly_device_t* device, brolly_memory_kind_t kind,
                                       uint64_t bytes, void** out_memory) {
  *out_memory = NULL;
  BROLLY_TRY(brolly_device_check(device));
  if (bytes > BROLLY_MAX_ALLOCATION) {
    return brolly_error(BROLLY_OUT_OF_MEMORY, "no device has %" PRIu64 " bytes of memory", bytes);
  }
  void* memory;
  size_t size = bytes ? bytes : 1;
  brolly_status_t status = BROLLY_CALL_WITH_ROOM(device, allocate, kind, size, &memory);
  BROLLY_TRY(brolly_device_watch(device, status));
  brolly_count(BROLLY_COUNTER_DRIVER_ALLOCATIONS, 1);
  *out_memory = memory;
  return NULL;
}
