// Threads, locks and the clock.
#ifndef BROLLY_BASE_THREAD_H_
#define BROLLY_BASE_THREAD_H_

#include <stdbool.h>
#include <stdint.h>

#include "src/base/status.h"

// A zeroed mutex or condition is ready, and neither needs destroying.
#ifdef _WIN32
typedef struct brolly_mutex_t {
  void* native;
} brolly_mutex_t;
typedef struct brolly_condition_t {
  void* native;
} brolly_condition_t;
#else
#include <pthread.h>
#include <stdatomic.h>
typedef struct brolly_mutex_t {
  pthread_mutex_t native;
} brolly_mutex_t;
typedef struct brolly_condition_t {
  atomic_uint epoch;
  unsigned sleepers;
} brolly_condition_t;
#endif

void brolly_mutex_lock(brolly_mutex_t* mutex);
void brolly_mutex_unlock(brolly_mutex_t* mutex);

// May return early for no reason. `deadline` is a time of brolly_now, or UINT64_MAX for none.
void brolly_condition_wait(brolly_condition_t* condition, brolly_mutex_t* mutex, uint64_t deadline);
// The caller holds the mutex. Costs next to nothing when nobody waits.
void brolly_condition_wake_all(brolly_condition_t* condition);

typedef struct brolly_thread_t brolly_thread_t;

// `name` has at most 15 characters. The thread takes no signals meant for the application.
brolly_status_t brolly_thread_start(const char* name, void (*body)(void*), void* context,
                                    brolly_thread_t** out_thread);
// Waits for the thread and frees it. Accepts NULL. A thread that joins itself is detached instead.
void brolly_thread_join(brolly_thread_t* thread);
bool brolly_thread_is_current(const brolly_thread_t* thread);
// True on a thread that brolly_thread_start made.
bool brolly_thread_is_ours(void);
void brolly_thread_yield(void);

// For the body of a spin loop.
static inline void brolly_spin_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Monotonic, in nanoseconds.
uint64_t brolly_now(void);

// Saturates at UINT64_MAX.
static inline uint64_t brolly_deadline_after(uint64_t timeout_ns) {
  uint64_t deadline;
  return __builtin_add_overflow(brolly_now(), timeout_ns, &deadline) ? UINT64_MAX : deadline;
}

#endif  // BROLLY_BASE_THREAD_H_
