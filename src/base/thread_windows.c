#include <process.h>
#include <stdlib.h>
#include <windows.h>

#include "src/base/thread.h"

#define NANOSECONDS_PER_SECOND 1000000000U
#define NANOSECONDS_PER_MILLISECOND 1000000U
#define NANOSECONDS_PER_TIMER_UNIT 100
#ifndef CREATE_WAITABLE_TIMER_HIGH_RESOLUTION
#define CREATE_WAITABLE_TIMER_HIGH_RESOLUTION 2
#endif

_Static_assert(sizeof(brolly_mutex_t) == sizeof(SRWLOCK), "a mutex is a slim lock");
_Static_assert(sizeof(brolly_condition_t) == sizeof(CONDITION_VARIABLE), "and so for a condition");

struct brolly_thread_t {
  HANDLE native;
  void (*body)(void*);
  void* context;
};

static _Thread_local const brolly_thread_t* current_thread;

void brolly_mutex_lock(brolly_mutex_t* mutex) {
  AcquireSRWLockExclusive((SRWLOCK*)mutex);
}

void brolly_mutex_unlock(brolly_mutex_t* mutex) {
  ReleaseSRWLockExclusive((SRWLOCK*)mutex);
}

// A condition's timeout lasts until the next clock tick, up to 16 ms away, which would stall
// whoever polls a GPU. A precise timer cannot be woken, so it serves only the shortest waits.
static bool nap(brolly_mutex_t* mutex, uint64_t nanoseconds) {
  HANDLE timer =
      CreateWaitableTimerExW(NULL, NULL, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
  if (!timer) return false;
  // A negative time is relative.
  LARGE_INTEGER due = {.QuadPart = -1 - (int64_t)(nanoseconds / NANOSECONDS_PER_TIMER_UNIT)};
  bool is_set = SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE);
  if (is_set) {
    brolly_mutex_unlock(mutex);
    WaitForSingleObject(timer, INFINITE);
    brolly_mutex_lock(mutex);
  }
  CloseHandle(timer);
  return is_set;
}

void brolly_condition_wait(brolly_condition_t* condition, brolly_mutex_t* mutex,
                           uint64_t deadline) {
  uint64_t now = brolly_now();
  uint64_t left = deadline > now ? deadline - now : 0;
  if (left && left < NANOSECONDS_PER_MILLISECOND / 2 && nap(mutex, left)) return;
  uint64_t milliseconds = left ? left / NANOSECONDS_PER_MILLISECOND + 1 : 0;
  if (deadline != UINT64_MAX && milliseconds >= INFINITE) milliseconds = INFINITE - 1;
  SleepConditionVariableSRW((CONDITION_VARIABLE*)condition, (SRWLOCK*)mutex,
                            deadline == UINT64_MAX ? INFINITE : (DWORD)milliseconds, 0);
}

void brolly_condition_wake_all(brolly_condition_t* condition) {
  WakeAllConditionVariable((CONDITION_VARIABLE*)condition);
}

static unsigned __stdcall run_thread(void* context) {
  const brolly_thread_t* thread = context;
  current_thread = thread;
  thread->body(thread->context);
  return 0;
}

brolly_status_t brolly_thread_start(const char* name, void (*body)(void*), void* context,
                                    brolly_thread_t** out_thread) {
  *out_thread = NULL;
  brolly_thread_t* thread = malloc(sizeof(*thread));
  if (!thread) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  *thread = (brolly_thread_t){.body = body, .context = context};
  thread->native = (HANDLE)_beginthreadex(NULL, 0, run_thread, thread, 0, NULL);
  if (!thread->native) {
    free(thread);
    return brolly_error(BROLLY_OUT_OF_MEMORY, "cannot start the thread %s", name);
  }
  *out_thread = thread;
  return NULL;
}

void brolly_thread_join(brolly_thread_t* thread) {
  if (!thread) return;
  if (brolly_thread_is_current(thread)) {
    current_thread = NULL;
  } else {
    WaitForSingleObject(thread->native, INFINITE);
  }
  CloseHandle(thread->native);
  free(thread);
}

bool brolly_thread_is_current(const brolly_thread_t* thread) {
  return thread == current_thread;
}

bool brolly_thread_is_ours(void) {
  return current_thread != NULL;
}

void brolly_thread_yield(void) {
  SwitchToThread();
}

uint64_t brolly_now(void) {
  LARGE_INTEGER counter, frequency;
  QueryPerformanceCounter(&counter);
  QueryPerformanceFrequency(&frequency);
  uint64_t ticks = counter.QuadPart, rate = frequency.QuadPart;
  return ticks / rate * NANOSECONDS_PER_SECOND + ticks % rate * NANOSECONDS_PER_SECOND / rate;
}
