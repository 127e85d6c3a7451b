// What all parts of a fake driver share: its lock, its devices and its handles. The same source
// builds the CUDA and the HIP library. Everything below the entry points runs under the lock.
#ifndef BROLLY_TESTS_FAKE_DRIVER_STATE_H_
#define BROLLY_TESTS_FAKE_DRIVER_STATE_H_

#include <stddef.h>

#include "tests/fake/control.h"
#include "tests/fake/system.h"

#define FAKE_MAX_DEVICES 16
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

// CUDA and HIP agree on these numbers.
typedef enum result_t {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  NO_BINARY_FOR_GPU = 209,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  NOT_READY = 600,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_FAILED = 719,
  NOT_SUPPORTED = 801,
  UNKNOWN_ERROR = 999,
} result_t;

typedef struct chip_t {
  const char* name;
  const char* kernels;  // which host build of the kernels stands for it
  int major;
  int minor;
  int wave_size;
  int shared_bytes;  // the most that a block can have
  bool integrated;
  int multiprocessors;  // 0 for FAKE_GPU_MULTIPROCESSORS
} chip_t;

typedef struct driver_t {
  bool initialised;
  const chip_t* chips[FAKE_MAX_DEVICES];
  int version;
  int device_count;
  int multiprocessors;
  uint64_t memory_bytes;
  fake_gpu_behaviour_t behaviour;
  fake_gpu_usage_t usage;
  result_t sticky_error;
  uint64_t synchronisations;  // of a stream or an event
} driver_t;

extern driver_t driver;

// The calling thread's device, or -1 if it has no context.
extern _Thread_local int current_device;

static inline const chip_t* current_chip(void) {
  return driver.chips[current_device < 0 ? 0 : current_device];
}

// The thread's last failure, which HIP 7 keeps until it is read.
result_t take_last_error(void);

// What an entry point needs and does.
enum {
  BEFORE_INIT = 1,
  NEEDS_CONTEXT = 2,
  // Still has its effect when it is made to fail, or after a sticky error.
  RELEASES = 4,
  WAITS = 8,
  // Does not see a sticky error.
  DESCRIBES = 16,
  // Is not counted, nor made to fail: it only reads or sets the state of a thread.
  NEVER_FAILS = 32,
};

typedef struct call_t {
  result_t failure;
  bool proceeds;
  bool locked;
} call_t;

call_t begin_call(const char* name, unsigned traits);
result_t end_call(call_t call, result_t result);

result_t initialise(unsigned flags);
long long environment_number(const char* name, long long otherwise);

// Lets go of the lock for a moment, so that another thread can end what holds a stream up.
void wait_for_change(void);
uint32_t random_below(uint32_t limit);
// Whether the current call has been made to fail.
bool call_is_failing(void);

// For what a real driver refuses: prints the reason and returns `result`.
__attribute__((format(printf, 2, 3))) result_t refuse(result_t result, const char* format, ...);
// For what a real driver may let pass, or crash on: prints the reason and aborts.
__attribute__((noreturn, format(printf, 1, 2))) void misuse(const char* format, ...);
// For a fault on the device.
void lose_device(const char* reason);

// Zeroed. Aborts without memory.
void* allocate(size_t size);
void* duplicate(const void* bytes, size_t size);

// A handle is never valid twice, and using one that is not valid is misuse.
typedef enum kind_t {
  UNUSED_SLOT,
  STREAM,
  EVENT,
  MODULE,
  FUNCTION,
  GRAPH,
  NODE,
  GRAPH_EXEC,
  POOL,
  EXTERNAL_MEMORY,
  FENCE
} kind_t;
void* create_handle(kind_t kind, void* object);
void* object_of(kind_t kind, const void* handle);
void* destroy_handle(kind_t kind, const void* handle);

#endif  // BROLLY_TESTS_FAKE_DRIVER_STATE_H_
