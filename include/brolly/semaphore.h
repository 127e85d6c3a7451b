// Timeline semaphores: 64-bit values that only rise, or fail for good. They belong to no device.
#ifndef BROLLY_SEMAPHORE_H_
#define BROLLY_SEMAPHORE_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/status.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BROLLY_FOREVER UINT64_MAX

typedef struct brolly_semaphore_t brolly_semaphore_t;

typedef struct brolly_timepoint_t {
  brolly_semaphore_t* semaphore;
  uint64_t value;
} brolly_timepoint_t;

BROLLY_API brolly_status_t brolly_semaphore_create(uint64_t initial_value,
                                                   brolly_semaphore_t** out_semaphore);
BROLLY_API void brolly_semaphore_retain(brolly_semaphore_t* semaphore);
BROLLY_API void brolly_semaphore_release(brolly_semaphore_t* semaphore);

// Gives the value reached so far, also when it returns the semaphore's failure.
BROLLY_API brolly_status_t brolly_semaphore_query(brolly_semaphore_t* semaphore,
                                                  uint64_t* out_value);

// `value` must be above the current one and below every signal that a queue has pending.
BROLLY_API brolly_status_t brolly_semaphore_signal(brolly_semaphore_t* semaphore, uint64_t value);

// Fails every present and future wait for a value not yet reached. The first failure wins.
// `message` is copied and may be NULL.
BROLLY_API brolly_status_t brolly_semaphore_fail(brolly_semaphore_t* semaphore, brolly_code_t code,
                                                 const char* message);

// Waits until the value is at least `value`. Returns the semaphore's failure or BROLLY_TIMED_OUT
// otherwise. Timeouts run on the monotonic clock, and zero polls.
BROLLY_API brolly_status_t brolly_semaphore_wait(brolly_semaphore_t* semaphore, uint64_t value,
                                                 uint64_t timeout_ns);

// Ends when all points are reached or one has failed. An empty list succeeds.
BROLLY_API brolly_status_t brolly_semaphore_wait_all(const brolly_timepoint_t* points, size_t count,
                                                     uint64_t timeout_ns);

// Ends when a point is reached or, with none reached, has failed. `out_index`, if not NULL,
// receives its position. An empty list succeeds.
BROLLY_API brolly_status_t brolly_semaphore_wait_any(const brolly_timepoint_t* points, size_t count,
                                                     uint64_t timeout_ns, size_t* out_index);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_SEMAPHORE_H_
