// Learns what the devices have finished. A thread that waits polls for itself for a while; a
// background thread polls for those asleep, and another runs destructors that may block.
#include <stdlib.h>

#include "src/runtime/pool.h"
#include "src/runtime/scheduler.h"

#define SPIN_NS 200000
#define SPINS_BEFORE_YIELD 16
#define EAGER_POLL_NS 50000
#define LAZY_POLL_NS 1000000
// Idle polls before the thread sleeps for good, after which a submission has to wake it.
#define IDLE_POLLS 20

typedef struct waiter_t {
  brolly_link_t link;
  bool (*done)(const void*);
  const void* context;
  brolly_condition_t wake;
} waiter_t;

typedef struct service_t {
  size_t holders;
  brolly_thread_t* poller;
  brolly_thread_t* janitor;
  brolly_condition_t poller_wake;
  brolly_condition_t janitor_wake;
  brolly_list_t dead;
  bool poller_dormant;
  bool janitor_working;
  bool janitor_frees_service;
} service_t;

static brolly_list_t busy_queues;
static brolly_list_t waiters;
static service_t* service;

brolly_status_t brolly_mark_take_locked(brolly_device_t* device, brolly_mark_t** out_mark) {
  brolly_mark_t* mark = BROLLY_OWNER(brolly_list_pop(&device->spare_marks), brolly_mark_t, link);
  if (!mark) {
    mark = calloc(1, sizeof(*mark));
    if (!mark) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
    brolly_unlock();
    brolly_status_t status = device->driver->create_event(device->context, false, &mark->event);
    brolly_lock();
    if (status) {
      free(mark);
      return status;
    }
  }
  mark->holders = 1;
  *out_mark = mark;
  return NULL;
}

void brolly_mark_drop_locked(brolly_device_t* device, brolly_mark_t* mark) {
  if (mark && --mark->holders == 0) brolly_list_append(&device->spare_marks, &mark->link);
}

void brolly_marks_destroy(brolly_device_t* device) {
  for (brolly_link_t* link; (link = brolly_list_pop(&device->spare_marks));) {
    brolly_mark_t* mark = BROLLY_OWNER(link, brolly_mark_t, link);
    device->driver->destroy_event(device->context, mark->event);
    free(mark);
  }
}

void brolly_watch_queue_locked(brolly_queue_t* queue) {
  if (queue->busy) return;
  queue->busy = true;
  brolly_list_append(&busy_queues, &queue->busy_link);
  if (service->poller_dormant || waiters.first) brolly_condition_wake_all(&service->poller_wake);
}

void brolly_retire_locked(brolly_queue_t* queue, uint64_t sequence) {
  uint64_t* completed = brolly_completed_sequence(queue);
  if (*completed < sequence) *completed = sequence;
  for (brolly_mark_t* mark; (mark = BROLLY_OWNER(queue->marks.first, brolly_mark_t, link));) {
    if (mark->sequence > *completed) break;
    brolly_list_pop(&queue->marks);
    brolly_mark_drop_locked(queue->device, mark);
  }
  for (brolly_operation_t* operation; (operation = brolly_first_operation(&queue->issued));) {
    if (operation->sequence > *completed) break;
    brolly_list_pop(&queue->issued);
    if (!operation->failure) operation->failure = brolly_device_check(queue->device);
    brolly_operation_end_locked(operation);
  }
  for (brolly_link_t *link = queue->dying_pools.first, *next; link; link = next) {
    next = link->next;
    brolly_pool_t* pool = BROLLY_OWNER(link, brolly_pool_t, object.link);
    if (pool->awaited_sequence > *completed) continue;
    brolly_list_remove(&queue->dying_pools, link);
    brolly_release_later_locked(pool);
  }
}

void brolly_lose_device_locked(brolly_device_t* device, brolly_status_t cause) {
  if (device->loss) return;
  device->loss = brolly_status_share(cause);
  for (uint32_t slot = 0; slot < device->slot_count; slot++) {
    brolly_queue_t* queue = device->queues[slot];
    if (!queue) continue;
    brolly_retire_locked(queue, queue->issued_sequence);
    brolly_cancel_locked(queue, BROLLY_ALL_OPERATIONS);
  }
}

// When events fail, only the stream itself can say whether its work is over.
static void recover_locked(brolly_queue_t* queue, brolly_status_t status) {
  brolly_device_t* device = queue->device;
  uint64_t sequence = queue->issued_sequence;
  if (brolly_status_code(status) != BROLLY_DEVICE_LOST) {
    brolly_status_free(status);
    brolly_unlock();
    status = device->driver->finish(device->context, queue->stream);
    brolly_lock();
  }
  if (brolly_status_code(status) == BROLLY_DEVICE_LOST) brolly_lose_device_locked(device, status);
  for (brolly_link_t* link = queue->issued.first; link && status; link = link->next) {
    brolly_operation_t* operation = BROLLY_OWNER(link, brolly_operation_t, link);
    if (operation->sequence > sequence) break;
    if (!operation->failure) operation->failure = brolly_status_share(status);
  }
  brolly_status_free(status);
  brolly_retire_locked(queue, sequence);
}

// Work without signals has no event of its own.
static void cover_locked(brolly_queue_t* queue) {
  const brolly_device_t* device = queue->device;
  brolly_mark_t* mark = queue->own_mark;
  mark->sequence = queue->issued_sequence;
  brolly_unlock();
  brolly_status_t status =
      device->driver->record_event(device->context, queue->stream, mark->event);
  brolly_lock();
  if (status) {
    recover_locked(queue, status);
  } else if (mark->sequence > *brolly_completed_sequence(queue)) {
    mark->holders++;
    brolly_list_insert(&queue->marks, NULL, &mark->link);
  }
}

// Returns whether the mark has been passed.
static bool check_mark_locked(brolly_queue_t* queue, brolly_link_t* link) {
  brolly_device_t* device = queue->device;
  brolly_mark_t* mark = BROLLY_OWNER(link, brolly_mark_t, link);
  bool passed = false;
  mark->holders++;
  brolly_unlock();
  brolly_status_t status = device->driver->query_event(device->context, mark->event, &passed);
  brolly_lock();
  if (passed) brolly_retire_locked(queue, mark->sequence);
  brolly_mark_drop_locked(device, mark);
  if (status) recover_locked(queue, status);
  return passed;
}

static bool is_drained(const brolly_queue_t* queue) {
  return *brolly_completed_sequence(queue) >= queue->issued_sequence;
}

static void poll_queue_locked(brolly_queue_t* queue) {
  // A worker drains the stream itself, and HIP would block our call while it does.
  const brolly_operation_t* head = brolly_first_operation(&queue->parked);
  bool draining = head && head->on_worker && head->stage == BROLLY_STAGE_RUNNING;
  if (queue->marks.first != queue->marks.last) check_mark_locked(queue, queue->marks.last);
  while (queue->marks.first && check_mark_locked(queue, queue->marks.first)) continue;
  if (queue->marks.first || is_drained(queue) || draining) return;
  cover_locked(queue);
  if (queue->marks.first) check_mark_locked(queue, queue->marks.first);
}

void brolly_poll_locked(void) {
  // Only the thread that polls a queue takes it off the list, so its place there stays valid.
  for (brolly_link_t* link = busy_queues.first; link;) {
    brolly_queue_t* queue = BROLLY_OWNER(link, brolly_queue_t, busy_link);
    if (queue->polling) {
      link = link->next;
      continue;
    }
    queue->polling = true;
    poll_queue_locked(queue);
    queue->polling = false;
    link = link->next;
    if (is_drained(queue)) {
      queue->busy = false;
      brolly_list_remove(&busy_queues, &queue->busy_link);
    }
  }
  brolly_settle_locked();
}

void brolly_wake_waiters_locked(void) {
  for (brolly_link_t* link = waiters.first; link; link = link->next) {
    waiter_t* waiter = BROLLY_OWNER(link, waiter_t, link);
    if (waiter->done(waiter->context)) brolly_condition_wake_all(&waiter->wake);
  }
}

bool brolly_wait_until_locked(bool (*done)(const void*), const void* context, uint64_t deadline) {
  uint64_t stop_spinning = 0;
  for (int spins = 0; !done(context); spins++) {
    brolly_poll_locked();
    if (done(context)) return true;
    uint64_t now = brolly_now();
    if (now >= deadline) return false;
    if (!spins) stop_spinning = now + SPIN_NS;
    if (now >= stop_spinning || !busy_queues.first) break;
    brolly_unlock();
    if (spins >= SPINS_BEFORE_YIELD) brolly_thread_yield();
    brolly_lock();
  }
  if (done(context)) return true;
  waiter_t waiter = {.done = done, .context = context};
  brolly_list_append(&waiters, &waiter.link);
  if (busy_queues.first) brolly_condition_wake_all(&service->poller_wake);
  while (!done(context) && brolly_now() < deadline) brolly_sleep_locked(&waiter.wake, deadline);
  brolly_list_remove(&waiters, &waiter.link);
  return done(context);
}

static void poller_main(void* context) {
  service_t* own = context;
  brolly_lock();
  for (int idle_polls = IDLE_POLLS; own->holders;) {
    idle_polls = busy_queues.first ? 0 : idle_polls + (idle_polls < IDLE_POLLS);
    if (busy_queues.first) brolly_poll_locked();
    if (!own->holders) break;
    own->poller_dormant = idle_polls == IDLE_POLLS;
    uint64_t pause = waiters.first && busy_queues.first ? EAGER_POLL_NS : LAZY_POLL_NS;
    brolly_sleep_locked(&own->poller_wake,
                        own->poller_dormant ? UINT64_MAX : brolly_deadline_after(pause));
  }
  brolly_unlock();
}

static void janitor_main(void* context) {
  service_t* own = context;
  brolly_lock();
  while (own->holders || own->dead.first) {
    brolly_object_t* object = BROLLY_OWNER(brolly_list_pop(&own->dead), brolly_object_t, link);
    if (!object) {
      brolly_sleep_locked(&own->janitor_wake, UINT64_MAX);
      continue;
    }
    own->janitor_working = true;
    brolly_unlock();
    object->class->destroy(object);
    brolly_lock();
    own->janitor_working = false;
    brolly_wake_waiters_locked();
  }
  bool frees_service = own->janitor_frees_service;
  brolly_unlock();
  if (frees_service) free(own);
}

void brolly_release_later_locked(void* object) {
  brolly_object_release_into_locked(object, &service->dead);
  if (service->dead.first) brolly_condition_wake_all(&service->janitor_wake);
}

// Lets go of the lock.
static void stop_service(service_t* stopped) {
  service = NULL;
  // A user's callback may release the last queue, and then this is the janitor's own thread.
  bool on_janitor = stopped->janitor && brolly_thread_is_current(stopped->janitor);
  stopped->janitor_frees_service = on_janitor;
  brolly_condition_wake_all(&stopped->poller_wake);
  brolly_condition_wake_all(&stopped->janitor_wake);
  brolly_free_spare_operations_locked();
  brolly_unlock();
  brolly_thread_join(stopped->poller);
  brolly_thread_join(stopped->janitor);
  if (!on_janitor) free(stopped);
}

void brolly_service_forget_threads_locked(void) {
  waiters = (brolly_list_t){0};
  if (service) *service = (service_t){.holders = service->holders, .dead = service->dead};
}

brolly_status_t brolly_service_start_locked(void) {
  if (!service->poller) {
    BROLLY_TRY(brolly_thread_start("brolly-progress", poller_main, service, &service->poller));
  }
  if (service->janitor) return NULL;
  return brolly_thread_start("brolly-release", janitor_main, service, &service->janitor);
}

brolly_status_t brolly_service_hold(void) {
  brolly_lock();
  if (!service) service = calloc(1, sizeof(*service));
  brolly_status_t status =
      service ? brolly_service_start_locked() : brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  if (status && service && !service->holders) {
    stop_service(service);
    return status;
  }
  if (!status) service->holders++;
  brolly_unlock();
  return status;
}

static bool is_tidy(const void* context) {
  const service_t* own = context;
  return !own->dead.first && !own->janitor_working;
}

void brolly_service_drop(void) {
  brolly_lock();
  // What the caller's queue held is gone, and its callbacks have run, before the queue is.
  if (service->janitor && !brolly_thread_is_current(service->janitor)) {
    brolly_wait_until_locked(is_tidy, service, UINT64_MAX);
  }
  if (--service->holders) {
    brolly_unlock();
  } else {
    stop_service(service);
  }
}
