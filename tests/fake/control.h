// How a test steers a fake driver: open the same library as the product, and look up the table
// named FAKE_GPU_CONTROL. Every function is thread-safe. docs/guide/fakes.md lists the variables
// that do the same from outside a process.
#ifndef BROLLY_TESTS_FAKE_CONTROL_H_
#define BROLLY_TESTS_FAKE_CONTROL_H_

#include <stdbool.h>
#include <stdint.h>

#define FAKE_GPU_CONTROL "fake_gpu_control"

// With all fields zero, work runs only when the host waits for it, or polls for it a second time.
typedef struct fake_gpu_behaviour_t {
  // If not zero, work also advances at random in any call, and polls fail a random number of times.
  uint64_t seed;
  // All streams of a device share one queue, so work that is held up stops all later work.
  bool one_hardware_queue;
  // Freeing memory first waits for all streams. Otherwise it waits for none.
  bool synchronising_frees;
  // The device says that it has no stream-ordered allocator.
  bool no_pools;
} fake_gpu_behaviour_t;

// What has been made and not yet released.
typedef struct fake_gpu_usage_t {
  int64_t device_bytes;
  int64_t pinned_bytes;
  int64_t allocations;
  int64_t contexts;
  int64_t streams;
  int64_t events;
  int64_t modules;
  int64_t graphs;  // instantiated or not
  int64_t pools;
  int64_t imports;
} fake_gpu_usage_t;

typedef struct fake_gpu_control_t {
  void (*set_behaviour)(const fake_gpu_behaviour_t* behaviour);
  void (*get_usage)(fake_gpu_usage_t* out_usage);
  void (*set_memory)(uint64_t bytes_a_device);

  // Calls so far of the function with this exported name, or of all if it is NULL.
  uint64_t (*count_calls)(const char* name);
  // Fails the nth call from now, and all later ones if persistent; 0 stops that. A call that
  // releases or waits still has its effect, so any leak that follows is the caller's.
  void (*fail_call)(uint64_t nth, bool persistent);
  // Calls failed since the last fail_call that was given a number.
  uint64_t (*count_failed_calls)(void);

  // As after a kernel's fault: pending work is dropped and calls return `code`. 0 revives it.
  void (*set_sticky_error)(int code);
  // A paused stream is as if behind an endless kernel. NULL stands for all streams.
  void (*set_paused)(void* native_stream, bool paused);
  // Runs all work that is not held up, which brings out whatever was freed or reused too early.
  void (*run_pending)(void);
} fake_gpu_control_t;

#endif  // BROLLY_TESTS_FAKE_CONTROL_H_
