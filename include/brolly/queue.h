// First-in first-out queues of operations, ordered against each other by semaphores.
//
// A submission never waits for a semaphore, and copies its arguments. One that returns an error had
// no effect. Any other ends exactly once, reaching or failing its signals, and until then it keeps
// alive all that it uses.
#ifndef BROLLY_QUEUE_H_
#define BROLLY_QUEUE_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/buffer.h"
#include "brolly/semaphore.h"

#ifdef __cplusplus
extern "C" {
#endif

// The most waits, signals or buffers that one operation can list.
#define BROLLY_MAX_LIST_LENGTH 4096

#define BROLLY_ALL_OPERATIONS UINT64_MAX

typedef struct brolly_queue_desc_t {
  size_t size;
  uint32_t capacity;     // pending operations; 4096 by default
  uint32_t cpu_threads;  // for launches on the CPU, at most 1024; by default, one a physical core
} brolly_queue_desc_t;

// When an operation may start, and what it announces. A NULL order has no waits and no signals.
typedef struct brolly_order_t {
  size_t size;
  const brolly_timepoint_t* waits;
  size_t wait_count;
  const brolly_timepoint_t* signals;
  size_t signal_count;
  // How long to wait for room in a full queue. With zero the result is BROLLY_WOULD_BLOCK, with
  // more BROLLY_TIMED_OUT.
  uint64_t room_timeout_ns;
  // If not NULL, receives the operation's number for brolly_queue_cancel.
  uint64_t* out_ticket;
} brolly_order_t;

typedef struct brolly_queue_t brolly_queue_t;

// `desc` may be NULL.
BROLLY_API brolly_status_t brolly_queue_create(brolly_device_t* device,
                                               const brolly_queue_desc_t* desc,
                                               brolly_queue_t** out_queue);
BROLLY_API void brolly_queue_retain(brolly_queue_t* queue);
// The last release cancels what has not started and waits for what has.
BROLLY_API void brolly_queue_release(brolly_queue_t* queue);

// Borrowed.
BROLLY_API brolly_device_t* brolly_queue_device(const brolly_queue_t* queue);

// The CUstream or hipStream_t; NULL on the CPU. Work put on it runs after every operation that has
// reached the stream, and before all submitted later. An operation has not reached it while its
// waits are unresolved or a file transfer is pending ahead of it.
BROLLY_API void* brolly_queue_native_stream(const brolly_queue_t* queue);

// Waits for all submitted so far. Returns, once, the first failure of an operation without signals.
BROLLY_API brolly_status_t brolly_queue_wait_idle(brolly_queue_t* queue, uint64_t timeout_ns);

// An operation that has not started never will, and a file transfer stops between chunks; their
// signals fail with BROLLY_CANCELLED. Any other operation is unaffected.
BROLLY_API void brolly_queue_cancel(brolly_queue_t* queue, uint64_t ticket);

// Only waits and signals.
BROLLY_API brolly_status_t brolly_queue_barrier(brolly_queue_t* queue, const brolly_order_t* order);

// The ranges must not overlap.
BROLLY_API brolly_status_t brolly_queue_copy(brolly_queue_t* queue, const brolly_order_t* order,
                                             brolly_buffer_t* source, uint64_t source_offset,
                                             brolly_buffer_t* target, uint64_t target_offset,
                                             uint64_t bytes);

// Repeats a pattern of 1, 2 or 4 bytes. The address and the length are multiples of that.
BROLLY_API brolly_status_t brolly_queue_fill(brolly_queue_t* queue, const brolly_order_t* order,
                                             brolly_buffer_t* target, uint64_t offset,
                                             uint64_t bytes, const void* pattern,
                                             size_t pattern_bytes);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_QUEUE_H_
