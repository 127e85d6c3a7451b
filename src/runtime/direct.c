#include "src/runtime/direct.h"

#include <stdlib.h>
#include <string.h>

#include "src/base/counters.h"
#include "src/base/features.h"
#include "src/base/trace.h"
#include "src/runtime/scheduler.h"
#include "src/runtime/transfers.h"

// Downloads up to this size land in pinned memory first. Larger ones the driver pipelines better.
#define LANDING_BYTES ((size_t)1 << 20)

brolly_status_t brolly_direct_allocate(brolly_device_t* device, brolly_memory_kind_t kind,
                                       size_t bytes, void** out_memory) {
  *out_memory = NULL;
  BROLLY_BEGIN_CALL(device);
  return brolly_device_allocate(device, kind, bytes, out_memory);
}

void brolly_direct_free(brolly_device_t* device, brolly_memory_kind_t kind, void* memory) {
  if (memory && !brolly_process_forked()) device->driver->free(device->context, kind, memory);
}

brolly_status_t brolly_direct_begin(brolly_queue_t* queue) {
  BROLLY_BEGIN_CALL(queue);
  if (queue->parked_count) {
    brolly_lock();
    brolly_queue_flush_locked(queue, UINT64_MAX);
    brolly_unlock();
  }
  return brolly_device_check(queue->device);
}

static brolly_status_t copy(brolly_queue_t* queue, brolly_direction_t direction, void* target,
                            const void* source, size_t bytes) {
  brolly_device_t* device = queue->device;
  return brolly_device_watch(device, device->driver->copy(device->context, queue->stream, direction,
                                                          target, source, bytes));
}

brolly_status_t brolly_direct_copy(brolly_queue_t* queue, brolly_direction_t direction,
                                   void* target, const void* source, size_t bytes) {
  BROLLY_TRY(brolly_direct_begin(queue));
  if (!bytes) return NULL;
  if (!brolly_is_tracing()) return copy(queue, direction, target, source, bytes);

  static const char* const names[] = {"to device", "to host", "on device"};
  BROLLY_TRY(brolly_direct_finish(queue));
  uint64_t start = brolly_now();
  BROLLY_TRY(copy(queue, direction, target, source, bytes));
  BROLLY_TRY(brolly_direct_finish(queue));
  brolly_trace((brolly_trace_event_t){"copy", names[direction], NULL, start, brolly_now(), bytes});
  return NULL;
}

static brolly_status_t copy_and_finish(brolly_queue_t* queue, void* target, const void* source,
                                       size_t bytes) {
  BROLLY_TRY(brolly_direct_copy(queue, BROLLY_DEVICE_TO_HOST, target, source, bytes));
  return brolly_direct_finish(queue);
}

static brolly_status_t download_by_landing(brolly_queue_t* queue, void* target, const void* source,
                                           size_t bytes) {
  if (!queue->landing) {
    BROLLY_TRY(brolly_direct_pool_allocate(queue->device, BROLLY_MEMORY_HOST, LANDING_BYTES,
                                           &queue->landing));
  }
  BROLLY_TRY(copy_and_finish(queue, queue->landing, source, bytes));
  memcpy(target, queue->landing, bytes);
  return NULL;
}

brolly_status_t brolly_direct_download(brolly_queue_t* queue, void* target, const void* source,
                                       size_t bytes) {
  BROLLY_BEGIN_CALL(queue);
  if (queue->device->driver->synchronous || !bytes || bytes > LANDING_BYTES) {
    return copy_and_finish(queue, target, source, bytes);
  }
  brolly_mutex_lock(&queue->landing_lock);
  brolly_status_t status = download_by_landing(queue, target, source, bytes);
  brolly_mutex_unlock(&queue->landing_lock);
  return status;
}

brolly_status_t brolly_direct_fill(brolly_queue_t* queue, void* target, uint8_t value,
                                   size_t bytes) {
  BROLLY_TRY(brolly_direct_begin(queue));
  if (!bytes) return NULL;
  brolly_device_t* device = queue->device;
  return brolly_device_watch(
      device, device->driver->fill(device->context, queue->stream, target, bytes, value, 1));
}

static brolly_status_t launch(brolly_queue_t* queue, const brolly_launch_t* launches, size_t count,
                              brolly_launch_mode_t mode) {
  brolly_device_t* device = queue->device;
  brolly_count(BROLLY_COUNTER_LAUNCHES, count);
  return brolly_device_watch(
      device, device->driver->launch(device->context, queue->stream, launches, count, mode));
}

// Overlap needs the wait in the kernel. All code that runs on a chip that can overlap is built for
// sm_90 or later, and so has it.
brolly_launch_mode_t brolly_direct_launch_mode(const brolly_device_t* device) {
  bool is_serial =
      device->driver->synchronous || device->disabled_features & BROLLY_FEATURE_OVERLAP;
  return is_serial ? BROLLY_LAUNCH_SERIAL : BROLLY_LAUNCH_OVERLAPPED;
}

brolly_status_t brolly_direct_launch(brolly_queue_t* queue, const brolly_launch_t* launches,
                                     size_t count) {
  BROLLY_TRY(brolly_direct_begin(queue));
  return count ? launch(queue, launches, count, brolly_direct_launch_mode(queue->device)) : NULL;
}

// `events` has room for one more than the launches.
static brolly_status_t time_with_events(brolly_queue_t* queue, const brolly_launch_t* launches,
                                        size_t count, void** events, double* out_microseconds) {
  const brolly_driver_t* driver = queue->device->driver;
  brolly_context_t* context = queue->device->context;
  for (size_t i = 0; i <= count; i++) BROLLY_TRY(driver->create_event(context, true, &events[i]));
  for (size_t i = 0; i <= count; i++) {
    BROLLY_TRY(driver->record_event(context, queue->stream, events[i]));
    if (i < count) BROLLY_TRY(launch(queue, &launches[i], 1, BROLLY_LAUNCH_SERIAL));
  }
  BROLLY_TRY(brolly_direct_finish(queue));
  for (size_t i = 0; i < count; i++) {
    float milliseconds;
    BROLLY_TRY(driver->time_events(context, events[i], events[i + 1], &milliseconds));
    out_microseconds[i] = milliseconds * 1e3;
  }
  return NULL;
}

brolly_status_t brolly_direct_time(brolly_queue_t* queue, const brolly_launch_t* launches,
                                   size_t count, double* out_microseconds) {
  BROLLY_TRY(brolly_direct_begin(queue));
  const brolly_device_t* device = queue->device;
  if (device->driver->synchronous) {
    for (size_t i = 0; i < count; i++) {
      uint64_t start = brolly_now();
      BROLLY_TRY(launch(queue, &launches[i], 1, BROLLY_LAUNCH_SERIAL));
      out_microseconds[i] = (double)(brolly_now() - start) / 1e3;
    }
    return NULL;
  }
  void** events = (void**)calloc(count + 1, sizeof(void*));
  if (!events) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_status_t status = time_with_events(queue, launches, count, events, out_microseconds);
  for (size_t i = 0; i <= count && events[i]; i++) {
    device->driver->destroy_event(device->context, events[i]);
  }
  free((void*)events);
  return status;
}

brolly_status_t brolly_direct_finish(brolly_queue_t* queue) {
  BROLLY_TRY(brolly_direct_begin(queue));
  brolly_device_t* device = queue->device;
  return brolly_device_watch(device, device->driver->finish(device->context, queue->stream));
}

brolly_status_t brolly_direct_finish_device(brolly_queue_t* queue) {
  BROLLY_TRY(brolly_direct_begin(queue));
  brolly_device_t* device = queue->device;
  if (device->driver->synchronous) return NULL;
  return brolly_device_watch(device, device->driver->finish_device(device->context));
}

static brolly_status_t order_streams(brolly_device_t* device, void* first, void* second) {
  const brolly_driver_t* driver = device->driver;
  if (driver->synchronous) return NULL;
  void* event;
  BROLLY_TRY(brolly_device_watch(device, driver->create_event(device->context, false, &event)));
  brolly_status_t status = driver->record_event(device->context, first, event);
  if (!status) status = driver->wait_event(device->context, second, event);
  driver->destroy_event(device->context, event);
  return brolly_device_watch(device, status);
}

brolly_status_t brolly_direct_follow(brolly_queue_t* queue, void* native_stream) {
  BROLLY_TRY(brolly_direct_begin(queue));
  return order_streams(queue->device, native_stream, queue->stream);
}

brolly_status_t brolly_direct_precede(brolly_queue_t* queue, void* native_stream) {
  BROLLY_TRY(brolly_direct_begin(queue));
  return order_streams(queue->device, queue->stream, native_stream);
}

brolly_status_t brolly_direct_read(brolly_queue_t* queue, const brolly_file_range_t* ranges,
                                   size_t count) {
  BROLLY_TRY(brolly_direct_begin(queue));
  if (!count) return NULL;
  for (size_t i = 0; i < count; i++) {
    BROLLY_TRY(
        brolly_file_check(ranges[i].file, BROLLY_ACCESS_READ, ranges[i].offset, ranges[i].bytes));
  }
  brolly_device_t* device = queue->device;
  BROLLY_TRY(brolly_transfers_prepare(device));
  brolly_transfer_t transfer = {.ranges = ranges,
                                .range_count = count,
                                .memory_on_host = device->driver->synchronous,
                                .stream = queue->stream};
  BROLLY_TRY(brolly_device_watch(device, brolly_transfers_run(device, &transfer)));
  if (!brolly_device_info(device)->integrated || device->driver->synchronous) return NULL;
  for (size_t i = 0; i < count; i++) {
    const brolly_file_t* file = ranges[i].file;
    if (file->path && (i == 0 || file != ranges[i - 1].file)) brolly_os_uncache(file->handle);
  }
  return NULL;
}
