#include <inttypes.h>
#include <stdlib.h>

#include "src/runtime/scheduler.h"

typedef struct host_wait_t {
  const brolly_timepoint_t* points;
  size_t count;
  bool any;
} host_wait_t;

static void destroy_semaphore_locked(brolly_object_t* object) {
  brolly_semaphore_t* semaphore = (brolly_semaphore_t*)object;
  brolly_status_free(semaphore->failure);
  free(semaphore);
  brolly_process_drop();
}

brolly_status_t brolly_semaphore_create(uint64_t initial_value,
                                        brolly_semaphore_t** out_semaphore) {
  static const brolly_class_t class = {.destroy_locked = destroy_semaphore_locked};
  if (out_semaphore) *out_semaphore = NULL;
  BROLLY_BEGIN_CALL(out_semaphore);
  brolly_semaphore_t* semaphore = brolly_object_create(&class, sizeof(*semaphore));
  if (!semaphore) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_process_hold();
  semaphore->value = initial_value;
  *out_semaphore = semaphore;
  return NULL;
}

void brolly_semaphore_retain(brolly_semaphore_t* semaphore) {
  brolly_object_retain(semaphore);
}

void brolly_semaphore_release(brolly_semaphore_t* semaphore) {
  brolly_object_release(semaphore);
}

static brolly_signal_t* signal_at(brolly_link_t* link) {
  return BROLLY_OWNER(link, brolly_signal_t, link);
}

brolly_signal_t* brolly_semaphore_covering_locked(const brolly_semaphore_t* semaphore,
                                                  uint64_t value) {
  brolly_signal_t* low = signal_at(semaphore->pending.first);
  brolly_signal_t* high = signal_at(semaphore->pending.last);
  if (!high || high->value < value) return NULL;
  // Nearly every search ends close to one end or the other.
  for (; low->value < value; low = signal_at(low->link.next)) {
    brolly_signal_t* below = signal_at(high->link.previous);
    if (below->value < value) return high;
    high = below;
  }
  return low;
}

brolly_operation_t* brolly_find_producer_locked(const brolly_device_t* device,
                                                brolly_timepoint_t point) {
  if (point.semaphore->value >= point.value) return NULL;
  const brolly_signal_t* signal = brolly_semaphore_covering_locked(point.semaphore, point.value);
  if (!signal) return NULL;
  brolly_operation_t* producer = signal->operation;
  bool usable = producer->stage == BROLLY_STAGE_ISSUED && !producer->failure &&
                producer->queue->device == device &&
                (signal->implies_lower || !signal->link.previous);
  return usable ? producer : NULL;
}

void brolly_semaphore_update_locked(brolly_semaphore_t* semaphore) {
  brolly_object_retain(semaphore);
  for (brolly_signal_t* signal; (signal = signal_at(semaphore->pending.first));) {
    brolly_operation_t* operation = signal->operation;
    if (operation->stage != BROLLY_STAGE_ENDED) break;
    if (!semaphore->failure) {
      semaphore->failure = brolly_status_share(operation->failure);
      if (!operation->failure) semaphore->value = signal->value;
    }
    brolly_list_remove(&semaphore->pending, &signal->link);
    brolly_object_release_locked(semaphore);
    brolly_operation_drop_locked(operation);
  }
  while (semaphore->blocked_queues.first) {
    brolly_schedule_locked(
        BROLLY_OWNER(semaphore->blocked_queues.first, brolly_queue_t, schedule_link));
  }
  brolly_object_release_locked(semaphore);
}

brolly_status_t brolly_semaphore_query(brolly_semaphore_t* semaphore, uint64_t* out_value) {
  if (out_value) *out_value = 0;
  BROLLY_BEGIN_CALL(semaphore && out_value);
  brolly_lock();
  if (semaphore->pending.first) brolly_poll_locked();
  *out_value = semaphore->value;
  brolly_status_t status = brolly_status_share(semaphore->failure);
  brolly_unlock();
  return status;
}

static brolly_status_t signal_locked(brolly_semaphore_t* semaphore, uint64_t value) {
  if (semaphore->failure) return brolly_status_share(semaphore->failure);
  if (value <= semaphore->value) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "cannot signal %" PRIu64 ": the semaphore is already at %" PRIu64, value,
                        semaphore->value);
  }
  const brolly_signal_t* pending = signal_at(semaphore->pending.first);
  if (pending && value >= pending->value) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "cannot signal %" PRIu64 ": a queue has yet to signal %" PRIu64, value,
                        pending->value);
  }
  semaphore->value = value;
  brolly_semaphore_update_locked(semaphore);
  brolly_settle_locked();
  return NULL;
}

brolly_status_t brolly_semaphore_signal(brolly_semaphore_t* semaphore, uint64_t value) {
  BROLLY_BEGIN_CALL(semaphore);
  brolly_lock();
  // The caller may know of a signal's end by other means, before we have seen it.
  const brolly_signal_t* pending = signal_at(semaphore->pending.first);
  if (pending && value >= pending->value) brolly_poll_locked();
  brolly_status_t status = signal_locked(semaphore, value);
  brolly_unlock();
  return status;
}

brolly_status_t brolly_semaphore_fail(brolly_semaphore_t* semaphore, brolly_code_t code,
                                      const char* message) {
  BROLLY_BEGIN_CALL(semaphore);
  if (code == BROLLY_OK || (unsigned)code > UINT8_MAX) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "%d is not a code of failure", (int)code);
  }
  brolly_status_t cause =
      message ? brolly_error(code, "%s", message) : brolly_status_from_code(code);
  brolly_lock();
  semaphore->failure = brolly_status_join(semaphore->failure, cause);
  brolly_semaphore_update_locked(semaphore);
  brolly_settle_locked();
  brolly_unlock();
  return NULL;
}

static bool is_reached(brolly_timepoint_t point) {
  return point.semaphore->value >= point.value;
}

// The point that decides the wait; `count` if all are reached; SIZE_MAX while it is undecided.
static size_t find_decider(const host_wait_t* wait) {
  size_t reached = 0, failed = SIZE_MAX;
  for (size_t i = 0; i < wait->count; i++) {
    if (is_reached(wait->points[i])) {
      if (wait->any) return i;
      reached++;
    } else if (wait->points[i].semaphore->failure && failed == SIZE_MAX) {
      failed = i;
    }
  }
  return reached == wait->count ? reached : failed;
}

static bool is_decided(const void* wait) {
  return find_decider(wait) != SIZE_MAX;
}

static brolly_status_t wait_on_host(host_wait_t wait, uint64_t timeout_ns, size_t* out_index) {
  for (size_t i = 0; i < wait.count; i++) BROLLY_BEGIN_CALL(wait.points[i].semaphore);
  brolly_status_t status = NULL;
  brolly_lock();
  if (brolly_wait_until_locked(is_decided, &wait, brolly_deadline_after(timeout_ns))) {
    size_t index = find_decider(&wait);
    if (index < wait.count && !is_reached(wait.points[index])) {
      status = brolly_status_share(wait.points[index].semaphore->failure);
    }
    if (out_index) *out_index = index;
  } else {
    status = brolly_status_from_code(BROLLY_TIMED_OUT);
  }
  brolly_unlock();
  return status;
}

brolly_status_t brolly_semaphore_wait(brolly_semaphore_t* semaphore, uint64_t value,
                                      uint64_t timeout_ns) {
  BROLLY_BEGIN_CALL(semaphore);
  return brolly_semaphore_wait_all(&(brolly_timepoint_t){semaphore, value}, 1, timeout_ns);
}

brolly_status_t brolly_semaphore_wait_all(const brolly_timepoint_t* points, size_t count,
                                          uint64_t timeout_ns) {
  BROLLY_BEGIN_CALL(points || !count);
  return wait_on_host((host_wait_t){points, count, false}, timeout_ns, NULL);
}

brolly_status_t brolly_semaphore_wait_any(const brolly_timepoint_t* points, size_t count,
                                          uint64_t timeout_ns, size_t* out_index) {
  if (out_index) *out_index = 0;
  BROLLY_BEGIN_CALL(points || !count);
  return wait_on_host((host_wait_t){points, count, true}, timeout_ns, out_index);
}
