// What concerns a whole process: loss of the device, forks, and exits.
#include <fcntl.h>
#include <sys/wait.h>

#include "src/runtime/device.h"
#include "src/runtime/transfers.h"
#include "tests/runtime/harness.h"

#define PENDING_OPERATIONS 1000

// A GPU is lost to a kernel that writes through a wild pointer. The CPU can only be told so.
static void cause_loss(brolly_semaphore_t* go) {
  if (settings.backend == BROLLY_BACKEND_CPU) {
    brolly_status_free(brolly_device_watch(device, brolly_status_from_code(BROLLY_DEVICE_LOST)));
  }
  OK(brolly_semaphore_signal(go, 1));
}

static void lose_device(void) {
  brolly_semaphore_t *go = new_semaphore(), *never = new_semaphore();
  brolly_semaphore_t *issued = new_semaphore(), *parked = new_semaphore();
  brolly_buffer_t *word = new_word(0), *wild;
  brolly_buffer_desc_t desc = {sizeof(desc), 4};
  OK(brolly_buffer_wrap(device, &desc, (void*)4096, NULL, NULL, &wild));
  OK(affine(queue, AFTER(go, 1), keep(wild), 1, 1));
  for (int i = 1; i <= PENDING_OPERATIONS; i++) OK(fill_words(queue, SIGNAL(issued, i), word, i));
  OK(brolly_queue_barrier(other_queue, ORDER(never, 1, parked, 1)));
  cause_loss(go);
  uint64_t patience = (is_hardware() ? 1000 : 30000) * MILLISECOND;
  FAILS(brolly_semaphore_wait(issued, PENDING_OPERATIONS, patience), BROLLY_DEVICE_LOST);
  FAILS(brolly_semaphore_wait(parked, 1, patience), BROLLY_DEVICE_LOST);
  FAILS(brolly_queue_barrier(queue, NULL), BROLLY_DEVICE_LOST);
  FAILS(brolly_queue_allocate(queue, NULL, NULL, 4, &word), BROLLY_DEVICE_LOST);
  FAILS(brolly_buffer_allocate(device, &desc, &word), BROLLY_DEVICE_LOST);
  FAILS(IDLE(queue), BROLLY_DEVICE_LOST);
}

static void leave_work_pending(void) {
  brolly_semaphore_t* never = new_semaphore();
  brolly_buffer_t* word = new_word(0);
  OK(brolly_queue_barrier(queue, AFTER(never, 1)));
  for (int i = 0; i < PENDING_OPERATIONS; i++) OK(fill_words(other_queue, NULL, word, i));
}

void run_errand(const char* errand) {
  CHECK(count_our_threads() == 0);
  open_fixture(1);
  if (strcmp(errand, "lose_device") == 0) {
    lose_device();
    close_fixture();
  } else {
    leave_work_pending();
  }
}

TEST(stress_11_exit_without_clean_up) {
  CHECK(run_in_new_process("exit") == 0);
}

static bool is_refused(brolly_status_t status) {
  return brolly_status_code(status) == BROLLY_INVALID_STATE;
}

// The lock is held across the fork, so a child that took it would hang.
static void fork_and_check(brolly_semaphore_t* timeline) {
  brolly_lock();
  pid_t child = fork();
  if (child == 0) {
    brolly_queue_t* made;
    bool refused = is_refused(brolly_queue_barrier(queue, NULL)) && is_refused(WAIT(timeline, 1)) &&
                   is_refused(brolly_queue_create(device, NULL, &made)) &&
                   is_refused(brolly_direct_finish(queue));
    brolly_queue_cancel(queue, BROLLY_ALL_OPERATIONS);
    brolly_queue_release(queue);
    brolly_semaphore_release(timeline);
    _exit(!refused);
  }
  brolly_unlock();
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

TEST(promise_26_fork) {
  brolly_semaphore_t* timeline = new_semaphore();
  brolly_buffer_t* word = new_word(0);
  const uint64_t forks = scaled(3, 10, 1000), load = 20;
  for (uint64_t i = 1; i <= forks * load; i++) {
    OK(affine(queue, SIGNAL(timeline, i), word, 1, 1));
    if (i % load == 0) fork_and_check(timeline);
  }
  OK(WAIT(timeline, forks * load));
  CHECK(first_word(word) == forks * load);
  CHECK(fcntl((int)open_file(pattern_path(0), 0, 0)->handle, F_GETFD) & FD_CLOEXEC);
}
