#include "src/ep/sync_stream.h"

#include <stdlib.h>

#include "src/base/thread.h"

typedef struct sync_stream_t {
  OrtSyncStreamImpl base;
  brolly_factory_t* factory;
  brolly_shared_device_t* device;
  brolly_stream_t* stream;
  brolly_caller_stream_t caller;
  bool is_pooled;
  brolly_semaphore_t* timeline;  // shared by the stream's notifications
  brolly_mutex_t mutex;          // keeps its signals in rising order
  uint64_t last_signal;
} sync_stream_t;

// ORT releases a notification before its stream.
typedef struct notification_t {
  OrtSyncNotificationImpl base;
  sync_stream_t* producer;
  brolly_timepoint_t point;
  uint64_t mark;
} notification_t;

static _Thread_local bool thread_is_running;

static OrtStatus* to_ort(const sync_stream_t* stream, brolly_status_t status) {
  return brolly_status_to_ort(&stream->factory->ort, status);
}

static OrtStatus* ORT_API_CALL activate(OrtSyncNotificationImpl* base) {
  notification_t* notification = (notification_t*)base;
  sync_stream_t* producer = notification->producer;
  brolly_order_t order = {.size = sizeof(order),
                          .signals = &notification->point,
                          .signal_count = 1,
                          .room_timeout_ns = BROLLY_FOREVER};
  notification->mark = brolly_stream_mark(producer->stream);
  brolly_mutex_lock(&producer->mutex);
  notification->point.value = ++producer->last_signal;
  brolly_status_t status = brolly_queue_barrier(brolly_stream_queue(producer->stream), &order);
  brolly_mutex_unlock(&producer->mutex);
  return to_ort(producer, status);
}

static OrtStatus* ORT_API_CALL wait_on_host(OrtSyncNotificationImpl* base) {
  const notification_t* notification = (const notification_t*)base;
  brolly_status_t status = brolly_semaphore_wait_all(&notification->point, 1, BROLLY_FOREVER);
  if (!status) brolly_stream_note_finished(notification->producer->stream, notification->mark);
  return to_ort(notification->producer, status);
}

static OrtStatus* ORT_API_CALL wait_on_device(OrtSyncNotificationImpl* base,
                                              OrtSyncStream* ort_consumer) {
  const notification_t* notification = (const notification_t*)base;
  const sync_stream_t* producer = notification->producer;
  const OrtApi* api = producer->factory->ort.api;
  const void* native = ort_consumer ? api->SyncStream_GetHandle(ort_consumer) : NULL;
  brolly_stream_t* consumer = brolly_stream_find(producer->device, native);
  if (!consumer) return wait_on_host(base);
  brolly_order_t order = {.size = sizeof(order),
                          .waits = &notification->point,
                          .wait_count = 1,
                          .room_timeout_ns = BROLLY_FOREVER};
  return to_ort(producer, brolly_queue_barrier(brolly_stream_queue(consumer), &order));
}

static void ORT_API_CALL release_notification(OrtSyncNotificationImpl* base) {
  free(base);
}

static OrtStatus* ORT_API_CALL create_notification(OrtSyncStreamImpl* base,
                                                   OrtSyncNotificationImpl** out_notification) {
  sync_stream_t* stream = (sync_stream_t*)base;
  notification_t* notification = malloc(sizeof(*notification));
  if (!notification) {
    return to_ort(stream, brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a notification"));
  }
  *notification = (notification_t){.base = {.ort_version_supported = base->ort_version_supported,
                                            .Release = release_notification,
                                            .Activate = activate,
                                            .WaitOnDevice = wait_on_device,
                                            .WaitOnHost = wait_on_host},
                                   .producer = stream,
                                   .point = {.semaphore = stream->timeline}};
  *out_notification = &notification->base;
  return NULL;
}

static void* ORT_API_CALL get_handle(OrtSyncStreamImpl* base) {
  return brolly_queue_native_stream(brolly_stream_queue(((sync_stream_t*)base)->stream));
}

// ORT ends a run with OnSessionRunEnd and then Flush. It fails the run with the first one's error
// and only logs the second's, so the first must be the one that waits and collects faults.
static OrtStatus* ORT_API_CALL finish(OrtSyncStreamImpl* base) {
  sync_stream_t* stream = (sync_stream_t*)base;
  return to_ort(stream, brolly_stream_finish(stream->stream));
}

// ORT also flushes in the middle of a run, where a fault that we collected would be lost.
static OrtStatus* ORT_API_CALL flush(OrtSyncStreamImpl* base) {
  sync_stream_t* stream = (sync_stream_t*)base;
  return to_ort(stream, brolly_stream_wait(stream->stream));
}

static void ORT_API_CALL release(OrtSyncStreamImpl* base) {
  sync_stream_t* stream = (sync_stream_t*)base;
  brolly_stream_destroy(stream->stream);
  brolly_semaphore_release(stream->timeline);
  brolly_factory_release(stream->factory);
  free(stream);
}

brolly_status_t brolly_sync_stream_create(brolly_factory_t* factory, const OrtMemoryDevice* memory,
                                          const brolly_caller_stream_t* caller,
                                          OrtSyncStreamImpl** out_stream) {
  const brolly_offer_t* offer = brolly_offer_for_memory(&factory->ort, &factory->offers, memory);
  if (!offer) return brolly_error(BROLLY_INVALID_ARGUMENT, "that device has no streams");
  sync_stream_t* stream = malloc(sizeof(*stream));
  if (!stream) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a stream");
  *stream = (sync_stream_t){.base = {.ort_version_supported = factory->ort.version,
                                     .Release = release,
                                     .GetHandle = get_handle,
                                     .CreateNotification = create_notification,
                                     .Flush = flush,
                                     .OnSessionRunEnd = finish},
                            .factory = brolly_factory_retain(factory),
                            .device = offer->device,
                            .caller = caller ? *caller : (brolly_caller_stream_t){0},
                            .is_pooled = caller != NULL};
  brolly_status_t status = brolly_stream_create(offer->device, &stream->stream);
  if (!status) status = brolly_semaphore_create(0, &stream->timeline);
  if (status) {
    release(&stream->base);
    return status;
  }
  *out_stream = &stream->base;
  return NULL;
}

// NULL for another provider's.
static const sync_stream_t* find_own(const brolly_ort_t* ort, OrtSyncStream* stream) {
  const OrtSyncStreamImpl* base = ort->ep_api->SyncStream_GetImpl(stream);
  return base && base->Release == release ? (const sync_stream_t*)base : NULL;
}

brolly_caller_stream_t brolly_sync_stream_caller(const brolly_ort_t* ort, OrtSyncStream* stream) {
  const sync_stream_t* own = find_own(ort, stream);
  return own ? own->caller : (brolly_caller_stream_t){0};
}

void brolly_note_running(bool is_running) {
  thread_is_running = is_running;
}

// A user_compute_stream already orders all the session's streams.
bool brolly_sync_stream_is_borrowed(const brolly_ort_t* ort, OrtSyncStream* stream) {
  const sync_stream_t* own = find_own(ort, stream);
  return own && own->is_pooled && !own->caller.is_given && !thread_is_running;
}
