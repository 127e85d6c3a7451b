// The beginning and the end of an operation: checks, its record, and what it holds.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/runtime/buffer.h"
#include "src/runtime/scheduler.h"

// Records of this size are recycled. It takes a launch with a few waits, signals and buffers.
#define USUAL_STORAGE_BYTES 1024
#define MAX_SPARE_OPERATIONS 8192

static const brolly_action_t no_action = {0};

static brolly_list_t spare_operations;
static size_t spare_count;

static brolly_status_t check_length(const char* what, const void* list, size_t count) {
  if (count > BROLLY_MAX_LIST_LENGTH) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "an operation lists %zu %s; the most is %d", count,
                        what, BROLLY_MAX_LIST_LENGTH);
  }
  if (count && !list) return brolly_error(BROLLY_INVALID_ARGUMENT, "the list of %s is NULL", what);
  return NULL;
}

static brolly_status_t check_points(const char* what, const brolly_timepoint_t* points,
                                    size_t count) {
  BROLLY_TRY(check_length(what, points, count));
  for (size_t i = 0; i < count; i++) {
    if (points[i].semaphore) continue;
    return brolly_error(BROLLY_INVALID_ARGUMENT, "entry %zu of the %s has no semaphore", i, what);
  }
  return NULL;
}

brolly_status_t brolly_check_order(const brolly_order_t* order) {
  BROLLY_TRY(brolly_check_struct(order, sizeof(*order), true));
  if (order->out_ticket) *order->out_ticket = 0;
  BROLLY_TRY(check_points("waits", order->waits, order->wait_count));
  return check_points("signals", order->signals, order->signal_count);
}

static brolly_status_t check_submission(const brolly_queue_t* queue, const brolly_order_t* order,
                                        const brolly_submission_t* submission) {
  BROLLY_TRY(brolly_check_order(order));
  BROLLY_TRY(check_length("buffers", (const void*)submission->buffers, submission->buffer_count));
  for (size_t i = 0; i < submission->buffer_count; i++) {
    if (submission->buffers[i]->device == queue->device) continue;
    return brolly_error(BROLLY_WRONG_DEVICE, "a buffer belongs to another device than the queue");
  }
  return NULL;
}

static brolly_operation_t* take_record_locked(size_t storage_bytes) {
  brolly_operation_t* operation = NULL;
  if (storage_bytes <= USUAL_STORAGE_BYTES) {
    storage_bytes = USUAL_STORAGE_BYTES;
    operation = BROLLY_OWNER(brolly_list_pop(&spare_operations), brolly_operation_t, link);
    if (operation) spare_count--;
  }
  if (!operation) operation = malloc(sizeof(*operation) + storage_bytes);
  if (operation) *operation = (brolly_operation_t){.storage_bytes = storage_bytes, .holders = 1};
  return operation;
}

void brolly_operation_drop_locked(brolly_operation_t* operation) {
  if (--operation->holders) return;
  brolly_status_free(operation->failure);
  if (operation->storage_bytes == USUAL_STORAGE_BYTES && spare_count < MAX_SPARE_OPERATIONS) {
    brolly_list_insert(&spare_operations, NULL, &operation->link);
    spare_count++;
  } else {
    free(operation);
  }
}

void brolly_free_spare_operations_locked(void) {
  for (; spare_count; spare_count--) {
    free(BROLLY_OWNER(brolly_list_pop(&spare_operations), brolly_operation_t, link));
  }
}

// Copies the submission, and takes no references yet.
static brolly_operation_t* create_operation_locked(brolly_queue_t* queue,
                                                   const brolly_order_t* order,
                                                   const brolly_submission_t* submission) {
  size_t payload_bytes = (submission->payload_bytes + 15) & ~(size_t)15;
  brolly_operation_t* operation = take_record_locked(
      payload_bytes + order->wait_count * sizeof(brolly_wait_t) +
      order->signal_count * sizeof(brolly_signal_t) + submission->buffer_count * sizeof(void*));
  if (!operation) return NULL;
  operation->queue = queue;
  operation->action = submission->action ? submission->action : &no_action;
  operation->object = submission->object;
  operation->wait_count = order->wait_count;
  operation->signal_count = order->signal_count;
  operation->buffer_count = submission->buffer_count;
  operation->payload = operation->storage;
  operation->waits = (brolly_wait_t*)(operation->storage + payload_bytes);
  operation->signals = (brolly_signal_t*)(operation->waits + order->wait_count);
  operation->buffers = (brolly_buffer_t**)(operation->signals + order->signal_count);
  if (payload_bytes) memcpy(operation->payload, submission->payload, submission->payload_bytes);
  for (size_t i = 0; i < order->wait_count; i++) {
    operation->waits[i] = (brolly_wait_t){order->waits[i]};
  }
  for (size_t i = 0; i < order->signal_count; i++) {
    operation->signals[i] = (brolly_signal_t){.semaphore = order->signals[i].semaphore,
                                              .value = order->signals[i].value,
                                              .operation = operation};
  }
  for (size_t i = 0; i < submission->buffer_count; i++) {
    operation->buffers[i] = submission->buffers[i];
  }
  return operation;
}

static brolly_status_t link_signal_locked(brolly_signal_t* signal) {
  brolly_semaphore_t* semaphore = signal->semaphore;
  brolly_signal_t* next = brolly_semaphore_covering_locked(semaphore, signal->value);
  if (signal->value <= semaphore->value || signal->value <= semaphore->highest_started ||
      (next && next->value == signal->value)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "cannot signal %" PRIu64 ": it is not above the semaphore's %" PRIu64
                        ", or another operation signals it or has started to pass it",
                        signal->value, semaphore->value);
  }
  brolly_list_insert(&semaphore->pending, next ? next->link.previous : semaphore->pending.last,
                     &signal->link);
  return NULL;
}

static brolly_status_t admit_locked(brolly_operation_t* operation) {
  BROLLY_TRY(brolly_device_check(operation->queue->device));
  for (size_t i = 0; i < operation->buffer_count; i++) {
    BROLLY_TRY(brolly_buffer_check_live_locked(operation->buffers[i]));
  }
  brolly_status_t status = NULL;
  size_t linked = 0;
  while (linked < operation->signal_count &&
         !(status = link_signal_locked(&operation->signals[linked]))) {
    linked++;
  }
  if (!status && operation->action->accept_locked) operation->action->accept_locked(operation);
  for (size_t i = 0; status && i < linked; i++) {
    brolly_list_remove(&operation->signals[i].semaphore->pending, &operation->signals[i].link);
  }
  return status;
}

static void park_locked(brolly_operation_t* operation) {
  brolly_queue_t* queue = operation->queue;
  for (size_t i = 0; i < operation->wait_count; i++) {
    brolly_object_retain(operation->waits[i].point.semaphore);
  }
  for (size_t i = 0; i < operation->signal_count; i++) {
    brolly_object_retain(operation->signals[i].semaphore);
  }
  for (size_t i = 0; i < operation->buffer_count; i++) brolly_object_retain(operation->buffers[i]);
  brolly_object_retain(operation->object);
  operation->holders += operation->signal_count;
  operation->ticket = ++queue->last_ticket;
  queue->pending_count++;
  queue->parked_count++;
  brolly_list_append(&queue->parked, &operation->link);
  if (queue->parked.first == &operation->link) brolly_schedule_locked(queue);
}

static bool has_room(const void* context) {
  const brolly_queue_t* queue = context;
  return queue->pending_count < queue->capacity;
}

static brolly_status_t submit_locked(brolly_queue_t* queue, const brolly_order_t* order,
                                     const brolly_submission_t* submission) {
  uint64_t timeout = order->room_timeout_ns;
  if (!has_room(queue) &&
      !brolly_wait_until_locked(has_room, queue, brolly_deadline_after(timeout))) {
    return brolly_status_from_code(timeout ? BROLLY_TIMED_OUT : BROLLY_WOULD_BLOCK);
  }
  BROLLY_TRY(brolly_service_start_locked());
  bool on_worker = submission->blocks || (queue->device->driver->synchronous &&
                                          submission->action && submission->action->run);
  if (on_worker && !queue->worker) {
    BROLLY_TRY(brolly_thread_start("brolly-queue", brolly_worker_main, queue, &queue->worker));
  }
  brolly_operation_t* operation = create_operation_locked(queue, order, submission);
  if (!operation) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  operation->on_worker = on_worker;
  brolly_status_t status = admit_locked(operation);
  if (status) {
    brolly_operation_drop_locked(operation);
    return status;
  }
  park_locked(operation);
  if (order->out_ticket) *order->out_ticket = operation->ticket;
  brolly_settle_locked();
  return NULL;
}

brolly_status_t brolly_submit(brolly_queue_t* queue, const brolly_order_t* order,
                              const brolly_submission_t* submission) {
  static const brolly_order_t unordered = {.size = sizeof(unordered)};
  if (!order) order = &unordered;
  BROLLY_TRY(check_submission(queue, order, submission));
  brolly_lock();
  brolly_status_t status = submit_locked(queue, order, submission);
  brolly_unlock();
  return status;
}

void brolly_operation_end_locked(brolly_operation_t* operation) {
  brolly_queue_t* queue = operation->queue;
  for (size_t i = 0; i < operation->wait_count; i++) {
    brolly_semaphore_t* semaphore = operation->waits[i].point.semaphore;
    // A wait that the device resolved can still have been failed from the host.
    if (!operation->failure && semaphore->value < operation->waits[i].point.value) {
      operation->failure = brolly_status_share(semaphore->failure);
    }
    brolly_object_release_locked(semaphore);
  }
  for (size_t i = 0; i < operation->buffer_count; i++) {
    brolly_release_later_locked(operation->buffers[i]);
  }
  brolly_release_later_locked(operation->object);
  brolly_mark_drop_locked(queue->device, operation->mark);
  if (!operation->signal_count && !queue->unreported_failure) {
    queue->unreported_failure = brolly_status_share(operation->failure);
  }
  queue->pending_count--;

  // Publishing one signal can publish the others, and so drop the references that they hold.
  operation->stage = BROLLY_STAGE_ENDED;
  for (size_t i = 0; i < operation->signal_count; i++) {
    brolly_object_retain(operation->signals[i].semaphore);
  }
  for (size_t i = 0; i < operation->signal_count; i++) {
    brolly_semaphore_update_locked(operation->signals[i].semaphore);
    brolly_object_release_locked(operation->signals[i].semaphore);
  }
  brolly_operation_drop_locked(operation);
}
