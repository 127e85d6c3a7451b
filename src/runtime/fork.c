#include "src/runtime/fork.h"

#include "src/base/os.h"
#include "src/runtime/scheduler.h"

static atomic_size_t holds;
static atomic_bool is_watching;
static bool is_refused;
static _Thread_local bool holds_lock;

// A child that may carry on needs the runtime's state whole. Any other never takes the lock.
static void before_fork(void) {
  holds_lock = !holds && !is_refused;
  if (holds_lock) brolly_lock();
}

static void after_fork(void) {
  if (holds_lock) brolly_unlock();
}

static void in_child(void) {
  is_refused = !holds_lock || holds || !brolly_devices_forget_threads_locked();
  if (!is_refused) brolly_service_forget_threads_locked();
  after_fork();
}

void brolly_process_watch(void) {
  if (!atomic_exchange(&is_watching, true)) brolly_os_on_fork(before_fork, after_fork, in_child);
}

void brolly_process_hold(void) {
  brolly_process_watch();
  holds++;
}

void brolly_process_drop(void) {
  holds--;
}

bool brolly_process_forked(void) {
  return is_refused;
}
