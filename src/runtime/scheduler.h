// Queues, semaphores and operations, as the scheduler's files see them.
//
// The device never gets an unresolved wait. An operation stays parked on the host until each of its
// waits is reached, or is covered by an event already recorded on the same device. Whichever thread
// makes it ready then issues it. Operations that block on the host go to their queue's worker.
#ifndef BROLLY_RUNTIME_SCHEDULER_H_
#define BROLLY_RUNTIME_SCHEDULER_H_

#include "src/runtime/device.h"

typedef struct brolly_operation_t brolly_operation_t;

// An event, recorded on a queue after all its work up to `sequence`.
typedef struct brolly_mark_t {
  brolly_link_t link;
  void* event;
  uint64_t sequence;
  size_t holders;
} brolly_mark_t;

// A value that an operation will give a semaphore.
typedef struct brolly_signal_t {
  brolly_link_t link;
  brolly_semaphore_t* semaphore;
  uint64_t value;
  brolly_operation_t* operation;
  // The operation is on the device, and runs after all the semaphore's lower pending signals.
  bool implies_lower;
} brolly_signal_t;

typedef struct brolly_wait_t {
  brolly_timepoint_t point;
  brolly_mark_t* mark;  // held while the operation is being issued
} brolly_wait_t;

struct brolly_semaphore_t {
  brolly_object_t object;
  uint64_t value;
  brolly_status_t failure;
  // By rising value. Outcomes are published in this order, whatever order they come in.
  brolly_list_t pending;
  uint64_t highest_started;
  brolly_list_t blocked_queues;
};

// What a kind of operation does. Every entry is optional.
typedef struct brolly_action_t {
  // The submission can no longer be refused.
  void (*accept_locked)(brolly_operation_t* operation);
  // Puts the work on the stream or, on the worker, does it.
  brolly_status_t (*run)(brolly_operation_t* operation);
  // The operation has been issued, or has failed without that.
  void (*conclude_locked)(brolly_operation_t* operation, bool issued);
} brolly_action_t;

typedef enum brolly_stage_t {
  BROLLY_STAGE_PARKED,
  BROLLY_STAGE_RUNNING,
  BROLLY_STAGE_ISSUED,
  BROLLY_STAGE_ENDED,
} brolly_stage_t;

struct brolly_operation_t {
  brolly_link_t link;
  brolly_queue_t* queue;  // not valid once ended
  const brolly_action_t* action;
  brolly_stage_t stage;
  bool on_worker;
  atomic_bool cancelled;
  uint64_t ticket;
  uint64_t sequence;
  brolly_status_t failure;
  brolly_mark_t* mark;
  size_t holders;  // its queue, and each signal not yet published

  // All in `storage`.
  void* payload;
  brolly_wait_t* waits;
  brolly_signal_t* signals;
  brolly_buffer_t** buffers;
  size_t wait_count;
  size_t signal_count;
  size_t buffer_count;
  void* object;

  size_t storage_bytes;
  _Alignas(16) unsigned char storage[];
};

struct brolly_queue_t {
  brolly_object_t object;
  brolly_device_t* device;
  void* stream;
  uint32_t slot;
  uint32_t capacity;
  // The length of `parked`, which direct calls read without the lock.
  atomic_size_t parked_count;

  // Pinned memory for direct downloads.
  brolly_mutex_t landing_lock;
  void* landing;

  // Under the runtime's lock.
  brolly_list_t parked;  // the first may be running
  brolly_list_t issued;
  size_t pending_count;
  uint64_t last_ticket;
  uint64_t issued_sequence;
  brolly_list_t marks;
  brolly_list_t dying_pools;  // released while this queue had yet to finish a free
  brolly_mark_t* own_mark;    // covers work that has no signal, with no need to allocate
  brolly_status_t unreported_failure;
  // `schedule_link` is in this list, if any: the ready queues, or a semaphore's blocked ones.
  brolly_list_t* scheduled_in;
  brolly_link_t schedule_link;
  brolly_link_t busy_link;
  bool busy;  // has work on the device
  bool polling;
  bool closing;
  brolly_thread_t* worker;
  brolly_condition_t worker_wake;
};

typedef struct brolly_submission_t {
  const brolly_action_t* action;  // NULL for none
  bool blocks;                    // its work happens on the host, after the stream has drained
  const void* payload;
  size_t payload_bytes;
  // Kept alive. Buffers must belong to the queue's device and must not have been freed.
  brolly_buffer_t* const* buffers;
  size_t buffer_count;
  void* object;
} brolly_submission_t;

static inline brolly_operation_t* brolly_first_operation(const brolly_list_t* list) {
  return BROLLY_OWNER(list->first, brolly_operation_t, link);
}

static inline uint64_t* brolly_completed_sequence(const brolly_queue_t* queue) {
  return &queue->device->completed_sequence[queue->slot];
}

typedef struct brolly_fill_t {
  void* target;
  size_t bytes;
  size_t pattern_bytes;
  uint32_t pattern;
} brolly_fill_t;

// copy.c
// The `run` of an action whose payload is a brolly_fill_t.
brolly_status_t brolly_run_fill(brolly_operation_t* operation);

// submit.c
brolly_status_t brolly_check_order(const brolly_order_t* order);
brolly_status_t brolly_submit(brolly_queue_t* queue, const brolly_order_t* order,
                              const brolly_submission_t* submission);
// Fails or reaches the signals of an operation that is in no list, and lets go of what it holds.
void brolly_operation_end_locked(brolly_operation_t* operation);
void brolly_operation_drop_locked(brolly_operation_t* operation);
void brolly_free_spare_operations_locked(void);

// issue.c
// Gives a number to work just put on the queue's stream.
uint64_t brolly_next_sequence_locked(brolly_queue_t* queue);
void brolly_schedule_locked(brolly_queue_t* queue);
void brolly_unschedule_locked(brolly_queue_t* queue);
// Follows every change of state: issues what became ready and wakes waiters. May let go of the
// lock.
void brolly_settle_locked(void);
void brolly_cancel_locked(brolly_queue_t* queue, uint64_t ticket);
void brolly_worker_main(void* context);

// semaphore.c
// Publishes the outcomes that have no pending signal below them, and reschedules blocked queues.
void brolly_semaphore_update_locked(brolly_semaphore_t* semaphore);
// The lowest pending signal that reaches `value`, or NULL.
brolly_signal_t* brolly_semaphore_covering_locked(const brolly_semaphore_t* semaphore,
                                                  uint64_t value);

// The operation already on `device` whose end implies `point`, which is not yet reached; or NULL.
brolly_operation_t* brolly_find_producer_locked(const brolly_device_t* device,
                                                brolly_timepoint_t point);

// progress.c
brolly_status_t brolly_mark_take_locked(brolly_device_t* device, brolly_mark_t** out_mark);
// Accepts NULL.
void brolly_mark_drop_locked(brolly_device_t* device, brolly_mark_t* mark);
void brolly_marks_destroy(brolly_device_t* device);
// Has the queue polled until its work is complete.
void brolly_watch_queue_locked(brolly_queue_t* queue);
// Notes that the queue's work up to `sequence` is complete.
void brolly_retire_locked(brolly_queue_t* queue, uint64_t sequence);
void brolly_lose_device_locked(brolly_device_t* device, brolly_status_t cause);
// Asks the drivers what has finished, and settles. Lets go of the lock meanwhile.
void brolly_poll_locked(void);
// Polls, then sleeps, until `done` or the deadline. `done` runs under the lock, on any thread.
bool brolly_wait_until_locked(bool (*done)(const void*), const void* context, uint64_t deadline);
void brolly_wake_waiters_locked(void);
// The background threads run while there is a queue.
brolly_status_t brolly_service_hold(void);
void brolly_service_drop(void);
// A forked child has lost those threads, and starts them again for its first queue or operation.
void brolly_service_forget_threads_locked(void);
brolly_status_t brolly_service_start_locked(void);
// Releases on a background thread where that may block or call the user.
void brolly_release_later_locked(void* object);

// queue.c
// Waits until all submitted so far has left the parked list.
bool brolly_queue_flush_locked(brolly_queue_t* queue, uint64_t deadline);

#endif  // BROLLY_RUNTIME_SCHEDULER_H_
