#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "src/base/thread.h"

#define NANOSECONDS_PER_SECOND 1000000000U

struct brolly_thread_t {
  pthread_t native;
  const char* name;
  void (*body)(void*);
  void* context;
};

static _Thread_local const brolly_thread_t* current_thread;

void brolly_mutex_lock(brolly_mutex_t* mutex) {
  pthread_mutex_lock(&mutex->native);
}

void brolly_mutex_unlock(brolly_mutex_t* mutex) {
  pthread_mutex_unlock(&mutex->native);
}

// A futex, because a zeroed pthread condition waits on the wall clock before glibc 2.30.
void brolly_condition_wait(brolly_condition_t* condition, brolly_mutex_t* mutex,
                           uint64_t deadline) {
  struct timespec until = {(time_t)(deadline / NANOSECONDS_PER_SECOND),
                           (long)(deadline % NANOSECONDS_PER_SECOND)};
  unsigned epoch = atomic_load(&condition->epoch);
  condition->sleepers++;
  brolly_mutex_unlock(mutex);
  syscall(SYS_futex, &condition->epoch, FUTEX_WAIT_BITSET_PRIVATE, epoch,
          deadline == UINT64_MAX ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
  brolly_mutex_lock(mutex);
  if (atomic_load(&condition->epoch) == epoch) condition->sleepers--;
}

void brolly_condition_wake_all(brolly_condition_t* condition) {
  if (!condition->sleepers) return;
  condition->sleepers = 0;
  atomic_fetch_add(&condition->epoch, 1);
  syscall(SYS_futex, &condition->epoch, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void* run_thread(void* context) {
  const brolly_thread_t* thread = context;
  current_thread = thread;
  pthread_setname_np(pthread_self(), thread->name);
  thread->body(thread->context);
  return NULL;
}

brolly_status_t brolly_thread_start(const char* name, void (*body)(void*), void* context,
                                    brolly_thread_t** out_thread) {
  *out_thread = NULL;
  brolly_thread_t* thread = malloc(sizeof(*thread));
  if (!thread) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  *thread = (brolly_thread_t){.name = name, .body = body, .context = context};

  // Faults stay deliverable, so that crash handlers still report them.
  sigset_t blocked, previous;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  sigdelset(&blocked, SIGILL);
  sigdelset(&blocked, SIGFPE);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  int error = pthread_create(&thread->native, NULL, run_thread, thread);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (error) {
    free(thread);
    return brolly_error(BROLLY_OUT_OF_MEMORY,
                        "cannot start a thread (error %d); raise the limit on threads or memory",
                        error);
  }
  *out_thread = thread;
  return NULL;
}

void brolly_thread_join(brolly_thread_t* thread) {
  if (!thread) return;
  if (brolly_thread_is_current(thread)) {
    pthread_detach(thread->native);
    current_thread = NULL;
  } else {
    pthread_join(thread->native, NULL);
  }
  free(thread);
}

bool brolly_thread_is_current(const brolly_thread_t* thread) {
  return thread == current_thread;
}

bool brolly_thread_is_ours(void) {
  return current_thread != NULL;
}

void brolly_thread_yield(void) {
  sched_yield();
}

uint64_t brolly_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + (uint64_t)now.tv_nsec;
}
