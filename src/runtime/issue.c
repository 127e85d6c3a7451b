// Moves operations from their queue's parked list onto its stream.
#include "src/runtime/buffer.h"
#include "src/runtime/scheduler.h"

// Queues whose first parked operation may be able to start.
static brolly_list_t ready_queues;
static uint64_t last_sequence;

uint64_t brolly_next_sequence_locked(brolly_queue_t* queue) {
  queue->issued_sequence = ++last_sequence;
  if (queue->device->driver->synchronous || queue->device->loss) {
    brolly_retire_locked(queue, last_sequence);
  } else {
    brolly_watch_queue_locked(queue);
  }
  return queue->issued_sequence;
}

void brolly_unschedule_locked(brolly_queue_t* queue) {
  if (queue->scheduled_in) brolly_list_remove(queue->scheduled_in, &queue->schedule_link);
  queue->scheduled_in = NULL;
}

static void move_queue_locked(brolly_queue_t* queue, brolly_list_t* list) {
  brolly_unschedule_locked(queue);
  queue->scheduled_in = list;
  brolly_list_append(list, &queue->schedule_link);
}

void brolly_schedule_locked(brolly_queue_t* queue) {
  move_queue_locked(queue, &ready_queues);
}

static void unpark_locked(brolly_operation_t* operation) {
  brolly_queue_t* queue = operation->queue;
  brolly_list_remove(&queue->parked, &operation->link);
  queue->parked_count--;
  if (queue->parked.first) {
    brolly_schedule_locked(queue);
  } else {
    brolly_unschedule_locked(queue);
  }
}

static void conclude_locked(brolly_operation_t* operation, bool issued) {
  if (operation->action->conclude_locked) operation->action->conclude_locked(operation, issued);
}

// Ends a parked operation, which has touched no data. Consumes `cause`.
static void abandon_locked(brolly_operation_t* operation, brolly_status_t cause) {
  operation->failure = cause;
  unpark_locked(operation);
  conclude_locked(operation, false);
  brolly_operation_end_locked(operation);
}

void brolly_cancel_locked(brolly_queue_t* queue, uint64_t ticket) {
  brolly_status_t loss = queue->device->loss;
  for (brolly_link_t *link = queue->parked.first, *next; link; link = next) {
    next = link->next;
    brolly_operation_t* operation = BROLLY_OWNER(link, brolly_operation_t, link);
    if (ticket != BROLLY_ALL_OPERATIONS && operation->ticket != ticket) continue;
    if (operation->stage == BROLLY_STAGE_RUNNING) {
      operation->cancelled = true;
    } else {
      abandon_locked(operation,
                     loss ? brolly_status_share(loss) : brolly_status_from_code(BROLLY_CANCELLED));
    }
  }
}

// Why the operation must not run, if so. Borrowed.
static brolly_status_t find_obstacle_locked(const brolly_operation_t* operation) {
  for (size_t i = 0; i < operation->wait_count; i++) {
    const brolly_wait_t* wait = &operation->waits[i];
    if (wait->point.semaphore->failure && wait->point.semaphore->value < wait->point.value) {
      return wait->point.semaphore->failure;
    }
  }
  for (size_t i = 0; i < operation->signal_count; i++) {
    if (operation->signals[i].semaphore->failure) return operation->signals[i].semaphore->failure;
  }
  for (size_t i = 0; i < operation->buffer_count; i++) {
    if (operation->buffers[i]->root->failure) return operation->buffers[i]->root->failure;
  }
  return operation->queue->device->loss;
}

static brolly_semaphore_t* find_blocker_locked(const brolly_operation_t* operation) {
  for (size_t i = 0; i < operation->wait_count; i++) {
    const brolly_wait_t* wait = &operation->waits[i];
    if (wait->point.semaphore->value >= wait->point.value) continue;
    if (operation->on_worker ||
        !brolly_find_producer_locked(operation->queue->device, wait->point)) {
      return wait->point.semaphore;
    }
  }
  return NULL;
}

static bool follows_lower_signals_locked(const brolly_signal_t* signal) {
  const brolly_signal_t* lower = BROLLY_OWNER(signal->link.previous, brolly_signal_t, link);
  if (!lower) return true;
  const brolly_operation_t* operation = signal->operation;
  if (lower->implies_lower && lower->operation->stage == BROLLY_STAGE_ISSUED &&
      lower->operation->queue == operation->queue) {
    return true;
  }
  for (size_t i = 0; i < operation->wait_count; i++) {
    const brolly_wait_t* wait = &operation->waits[i];
    if (wait->point.semaphore == signal->semaphore && wait->point.value >= lower->value)
      return true;
  }
  return false;
}

static void start_locked(brolly_operation_t* operation) {
  operation->stage = BROLLY_STAGE_RUNNING;
  for (size_t i = 0; i < operation->wait_count; i++) {
    brolly_wait_t* wait = &operation->waits[i];
    if (wait->point.semaphore->value >= wait->point.value) continue;
    const brolly_operation_t* producer =
        brolly_find_producer_locked(operation->queue->device, wait->point);
    if (producer->queue == operation->queue) continue;
    wait->mark = producer->mark;
    wait->mark->holders++;
  }
  for (size_t i = 0; i < operation->signal_count; i++) {
    const brolly_signal_t* signal = &operation->signals[i];
    if (signal->semaphore->highest_started < signal->value) {
      signal->semaphore->highest_started = signal->value;
    }
  }
}

static brolly_status_t put_on_stream(brolly_operation_t* operation) {
  const brolly_queue_t* queue = operation->queue;
  const brolly_device_t* device = queue->device;
  for (size_t i = 0; i < operation->wait_count; i++) {
    const brolly_mark_t* mark = operation->waits[i].mark;
    if (mark) BROLLY_TRY(device->driver->wait_event(device->context, queue->stream, mark->event));
  }
  if (operation->action->run) BROLLY_TRY(operation->action->run(operation));
  if (!operation->mark) return NULL;
  return device->driver->record_event(device->context, queue->stream, operation->mark->event);
}

// Even a failed operation may have put work on the stream, so it too ends in the stream's order.
static void finish_issue_locked(brolly_operation_t* operation, brolly_status_t status,
                                bool drained) {
  brolly_queue_t* queue = operation->queue;
  brolly_device_t* device = queue->device;
  if (brolly_status_code(status) == BROLLY_DEVICE_LOST) brolly_lose_device_locked(device, status);
  operation->failure = brolly_status_join(brolly_device_check(device), status);
  operation->sequence = brolly_next_sequence_locked(queue);
  operation->stage = BROLLY_STAGE_ISSUED;
  conclude_locked(operation, !operation->failure);
  unpark_locked(operation);
  brolly_list_append(&queue->issued, &operation->link);
  for (size_t i = 0; i < operation->wait_count; i++) {
    brolly_mark_drop_locked(device, operation->waits[i].mark);
  }
  if (drained || *brolly_completed_sequence(queue) >= operation->sequence) {
    brolly_retire_locked(queue, operation->sequence);
  } else if (operation->mark && !operation->failure) {
    operation->mark->sequence = operation->sequence;
    operation->mark->holders++;
    brolly_list_append(&queue->marks, &operation->mark->link);
    for (size_t i = 0; i < operation->signal_count; i++) {
      brolly_signal_t* signal = &operation->signals[i];
      signal->implies_lower = follows_lower_signals_locked(signal);
      if (signal->semaphore->blocked_queues.first)
        brolly_semaphore_update_locked(signal->semaphore);
    }
  }
}

static void issue_locked(brolly_operation_t* operation) {
  brolly_device_t* device = operation->queue->device;
  brolly_status_t status = NULL;
  if (!device->driver->synchronous) {
    if (operation->signal_count) status = brolly_mark_take_locked(device, &operation->mark);
    if (!status) {
      brolly_unlock();
      status = put_on_stream(operation);
      brolly_lock();
    }
  }
  finish_issue_locked(operation, status, false);
}

static void advance_locked(brolly_queue_t* queue) {
  brolly_operation_t* operation = brolly_first_operation(&queue->parked);
  if (!operation || operation->stage != BROLLY_STAGE_PARKED) return;
  brolly_status_t obstacle = find_obstacle_locked(operation);
  if (obstacle) {
    abandon_locked(operation, brolly_status_share(obstacle));
    return;
  }
  brolly_semaphore_t* blocker = find_blocker_locked(operation);
  if (blocker) {
    move_queue_locked(queue, &blocker->blocked_queues);
    return;
  }
  start_locked(operation);
  if (operation->on_worker) {
    brolly_condition_wake_all(&queue->worker_wake);
  } else {
    issue_locked(operation);
  }
}

void brolly_settle_locked(void) {
  while (ready_queues.first) {
    brolly_queue_t* queue = BROLLY_OWNER(ready_queues.first, brolly_queue_t, schedule_link);
    brolly_unschedule_locked(queue);
    advance_locked(queue);
  }
  brolly_wake_waiters_locked();
}

static void run_on_worker_locked(brolly_operation_t* operation) {
  const brolly_queue_t* queue = operation->queue;
  const brolly_device_t* device = queue->device;
  brolly_unlock();
  brolly_status_t status = device->driver->finish(device->context, queue->stream);
  if (!status) status = operation->action->run(operation);
  brolly_status_t undrained = device->driver->finish(device->context, queue->stream);
  brolly_lock();
  finish_issue_locked(operation, brolly_status_join(undrained, status), !undrained);
  brolly_settle_locked();
}

void brolly_worker_main(void* context) {
  brolly_queue_t* queue = context;
  brolly_lock();
  while (queue->parked.first || !queue->closing) {
    brolly_operation_t* operation = brolly_first_operation(&queue->parked);
    if (operation && operation->on_worker && operation->stage == BROLLY_STAGE_RUNNING) {
      run_on_worker_locked(operation);
    } else {
      brolly_sleep_locked(&queue->worker_wake, UINT64_MAX);
    }
  }
  brolly_unlock();
}
