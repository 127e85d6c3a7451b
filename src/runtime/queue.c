// A queue's life, and the calls that concern it as a whole.
#include <stdlib.h>

#include "src/runtime/direct.h"
#include "src/runtime/pool.h"
#include "src/runtime/scheduler.h"

#define DEFAULT_CAPACITY 4096
#define MAX_CPU_THREADS 1024

typedef struct milestone_t {
  const brolly_queue_t* queue;
  uint64_t number;
} milestone_t;

static bool has_issued_ticket(const void* context) {
  const milestone_t* milestone = context;
  const brolly_operation_t* head = brolly_first_operation(&milestone->queue->parked);
  return !head || head->ticket > milestone->number;
}

static bool has_completed_sequence(const void* context) {
  const milestone_t* milestone = context;
  return *brolly_completed_sequence(milestone->queue) >= milestone->number;
}

static bool is_at_rest(const void* context) {
  const brolly_queue_t* queue = context;
  return !queue->pending_count && !queue->busy;
}

bool brolly_queue_flush_locked(brolly_queue_t* queue, uint64_t deadline) {
  return brolly_wait_until_locked(has_issued_ticket, &(milestone_t){queue, queue->last_ticket},
                                  deadline);
}

static void destroy_queue(brolly_object_t* object) {
  brolly_queue_t* queue = (brolly_queue_t*)object;
  brolly_device_t* device = queue->device;
  brolly_lock();
  brolly_cancel_locked(queue, BROLLY_ALL_OPERATIONS);
  brolly_settle_locked();
  brolly_wait_until_locked(is_at_rest, queue, UINT64_MAX);
  if (device->queues[queue->slot] == queue) device->queues[queue->slot] = NULL;
  brolly_mark_drop_locked(device, queue->own_mark);
  queue->closing = true;
  brolly_condition_wake_all(&queue->worker_wake);
  brolly_unlock();
  brolly_thread_join(queue->worker);

  if (queue->stream) {
    brolly_status_free(device->driver->finish(device->context, queue->stream));
    device->driver->destroy_stream(device->context, queue->stream);
  }
  brolly_direct_pool_free(device, BROLLY_MEMORY_HOST, queue->landing);
  brolly_status_free(queue->unreported_failure);
  free(queue);
  brolly_service_drop();
  brolly_device_release(device);
}

static brolly_status_t enrol_locked(brolly_queue_t* queue) {
  brolly_device_t* device = queue->device;
  if (!device->driver->synchronous) BROLLY_TRY(brolly_mark_take_locked(device, &queue->own_mark));
  uint32_t slot = 0;
  while (slot < device->slot_count && device->queues[slot]) slot++;
  if (slot == BROLLY_MAX_QUEUES) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "a device has at most %d queues", BROLLY_MAX_QUEUES);
  }
  if (slot == device->slot_count) device->slot_count++;
  queue->slot = slot;
  device->queues[slot] = queue;
  return NULL;
}

brolly_status_t brolly_queue_create(brolly_device_t* device, const brolly_queue_desc_t* desc,
                                    brolly_queue_t** out_queue) {
  static const brolly_class_t class = {.destroy = destroy_queue};
  static const brolly_queue_desc_t defaults = {.size = sizeof(defaults)};
  if (out_queue) *out_queue = NULL;
  BROLLY_BEGIN_CALL(device && out_queue);
  if (!desc) desc = &defaults;
  BROLLY_TRY(brolly_check_struct(desc, sizeof(*desc), true));
  if (desc->cpu_threads > MAX_CPU_THREADS) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "%u threads were asked for; the most is %d",
                        desc->cpu_threads, MAX_CPU_THREADS);
  }
  BROLLY_TRY(brolly_device_check(device));
  BROLLY_TRY(brolly_service_hold());
  brolly_queue_t* queue = brolly_object_create(&class, sizeof(*queue));
  if (!queue) {
    brolly_service_drop();
    return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  }
  brolly_device_retain(device);
  queue->device = device;
  queue->capacity = desc->capacity ? desc->capacity : DEFAULT_CAPACITY;
  void* stream;
  brolly_status_t status = BROLLY_CALL_WITH_ROOM(device, create_stream, desc->cpu_threads, &stream);
  if (!status) {
    queue->stream = stream;
    brolly_lock();
    status = enrol_locked(queue);
    brolly_unlock();
  }
  if (status) {
    brolly_queue_release(queue);
    return brolly_device_watch(device, status);
  }
  *out_queue = queue;
  return NULL;
}

void brolly_queue_retain(brolly_queue_t* queue) {
  brolly_object_retain(queue);
}

void brolly_queue_release(brolly_queue_t* queue) {
  brolly_object_release(queue);
}

brolly_device_t* brolly_queue_device(const brolly_queue_t* queue) {
  return queue ? queue->device : NULL;
}

void* brolly_queue_native_stream(const brolly_queue_t* queue) {
  return queue && !queue->device->driver->synchronous ? queue->stream : NULL;
}

brolly_status_t brolly_queue_wait_idle(brolly_queue_t* queue, uint64_t timeout_ns) {
  BROLLY_BEGIN_CALL(queue);
  uint64_t deadline = brolly_deadline_after(timeout_ns);
  brolly_lock();
  bool idle = brolly_queue_flush_locked(queue, deadline) &&
              brolly_wait_until_locked(has_completed_sequence,
                                       &(milestone_t){queue, queue->issued_sequence}, deadline);
  brolly_status_t failure = idle ? queue->unreported_failure : NULL;
  if (idle) queue->unreported_failure = NULL;
  brolly_unlock();
  if (!idle) return brolly_status_from_code(BROLLY_TIMED_OUT);
  brolly_pools_trim(queue->device, false);
  return brolly_status_join(brolly_device_check(queue->device), failure);
}

void brolly_queue_cancel(brolly_queue_t* queue, uint64_t ticket) {
  if (!queue || brolly_process_forked()) return;
  brolly_lock();
  brolly_cancel_locked(queue, ticket);
  brolly_settle_locked();
  brolly_unlock();
}

brolly_status_t brolly_queue_barrier(brolly_queue_t* queue, const brolly_order_t* order) {
  BROLLY_BEGIN_CALL(queue);
  return brolly_submit(queue, order, &(brolly_submission_t){0});
}
