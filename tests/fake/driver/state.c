#include "tests/fake/driver/state.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/fake/driver/memory.h"
#include "tests/fake/driver/stream.h"

#define MAX_ENTRY_POINTS 128

static const chip_t chips[] = {
#if FAKE_HIP
    {"gfx90a", "gfx942", 9, 0, 64, 64 << 10},
    {"gfx942", "gfx942", 9, 4, 64, 64 << 10},
    {"gfx950", "gfx950", 9, 5, 64, 160 << 10},
    {"gfx1010", "gfx1030", 10, 1, 32, 64 << 10},
    {"gfx1030", "gfx1030", 10, 3, 32, 64 << 10},
    {"gfx1031", "gfx1030", 10, 3, 32, 64 << 10},
    {"gfx1036", "gfx1030", 10, 3, 32, 64 << 10, true, 1},
    {"gfx1100", "gfx1151", 11, 0, 32, 64 << 10},
    {"gfx1101", "gfx1151", 11, 0, 32, 64 << 10},
    {"gfx1102", "gfx1151", 11, 0, 32, 64 << 10},
    {"gfx1103", "gfx1151", 11, 0, 32, 64 << 10, true},
    {"gfx1150", "gfx1151", 11, 5, 32, 64 << 10, true},
    {"gfx1151", "gfx1151", 11, 5, 32, 64 << 10, true},
    {"gfx1152", "gfx1151", 11, 5, 32, 64 << 10, true},
    {"gfx1200", "gfx1201", 12, 0, 32, 64 << 10},
    {"gfx1201", "gfx1201", 12, 0, 32, 64 << 10},
#else
    {"sm_70", "nvidia", 7, 0, 32, 96 << 10},          {"sm_75", "nvidia", 7, 5, 32, 64 << 10},
    {"sm_80", "nvidia", 8, 0, 32, 163 << 10},         {"sm_86", "nvidia", 8, 6, 32, 99 << 10},
    {"sm_90", "nvidia", 9, 0, 32, 227 << 10},         {"sm_100", "nvidia", 10, 0, 32, 227 << 10},
    {"sm_110", "nvidia", 11, 0, 32, 227 << 10, true}, {"sm_120", "nvidia", 12, 0, 32, 99 << 10},
#endif
};

driver_t driver;
_Thread_local int current_device = FAKE_HIP ? 0 : -1;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool in_forked_child;
static uint64_t random_state;
static _Thread_local const char* current_call = "control";
static _Thread_local bool failing;
static _Thread_local result_t last_error;

static struct {
  const char* name;
  uint64_t count;
} calls[MAX_ENTRY_POINTS];
static uint64_t call_count;
static uint64_t call_to_fail;
static bool fail_persistently;
static uint64_t failed_calls;

static void report(const char* format, va_list arguments) {
  fprintf(stderr, "fake %s: %s: ", FAKE_HIP ? "HIP" : "CUDA", current_call);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
}

result_t refuse(result_t result, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(format, arguments);
  va_end(arguments);
  return result;
}

void misuse(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(format, arguments);
  va_end(arguments);
  abort();
}

void lose_device(const char* reason) {
  driver.sticky_error = refuse(ILLEGAL_ADDRESS, "%s", reason);
}

void* allocate(size_t size) {
  void* memory = calloc(1, size ? size : 1);
  if (!memory) misuse("the host is out of memory");
  return memory;
}

void* duplicate(const void* bytes, size_t size) {
  return memcpy(allocate(size), bytes, size);
}

uint32_t random_below(uint32_t limit) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(random_state >> 33) % limit;
}

long long environment_number(const char* name, long long otherwise) {
  const char* text = getenv(name);
  if (!text || !*text) return otherwise;
  char* end;
  long long value = strtoll(text, &end, 10);
  if (*end || value < 0) misuse("%s is not a count: %s", name, text);
  return value;
}

static void mark_forked_child(void) {
  in_forked_child = driver.initialised;
}

__attribute__((constructor)) static void read_behaviour(void) {
  random_state = (uint64_t)environment_number("FAKE_GPU_HOSTILE", 0);
  bool hostile = random_state != 0;
  driver.behaviour = (fake_gpu_behaviour_t){random_state, hostile, hostile,
                                            !environment_number("FAKE_GPU_POOLS", 1)};
  driver.memory_bytes = (uint64_t)environment_number("FAKE_GPU_MEMORY", 8LL << 30);
  call_to_fail = (uint64_t)environment_number("FAKE_GPU_FAIL_CALL", 0);
  fake_on_fork(mark_forked_child);
}

// `name` ends at a comma.
static const chip_t* find_chip(const char* name) {
  size_t length = strcspn(name, ",");
  for (size_t i = 0; i < COUNT_OF(chips); ++i) {
    if (strncmp(chips[i].name, name, length) == 0 && !chips[i].name[length]) return &chips[i];
  }
  misuse("FAKE_GPU_ARCH names no chip that is modelled: %s", name);
}

// Returns how many were named. Any further devices are like the last.
static int read_chips(void) {
  const char* names = getenv("FAKE_GPU_ARCH");
  // One variable serves both libraries, so each passes over the other vendor's chips.
  if (!names || !*names || strncmp(names, FAKE_HIP ? "sm_" : "gfx", 3) == 0) {
    names = FAKE_DEFAULT_CHIP;
  }
  int count = 1;
  for (int device = 0; device < FAKE_MAX_DEVICES; ++device) {
    driver.chips[device] = find_chip(names);
    const char* comma = strchr(names, ',');
    if (comma) names = comma + 1;
    count += comma != NULL;
  }
  return count;
}

result_t initialise(unsigned flags) {
  if (flags) return refuse(INVALID_VALUE, "the flags must be zero");
  if (driver.initialised) return SUCCESS;
  long long count = environment_number("FAKE_GPU_COUNT", read_chips());
  if (count > FAKE_MAX_DEVICES) misuse("FAKE_GPU_COUNT is above %d", FAKE_MAX_DEVICES);
  if (count == 0) return NO_DEVICE;
  driver.device_count = (int)count;
  driver.multiprocessors = (int)environment_number("FAKE_GPU_MULTIPROCESSORS", 4);
  driver.version = (int)environment_number("FAKE_GPU_VERSION", FAKE_HIP ? 70051831 : 12080);
  driver.initialised = true;
  return SUCCESS;
}

static void lock(void) {
  pthread_mutex_lock(&mutex);
}

static void unlock(void) {
  close_device_memory();
  pthread_mutex_unlock(&mutex);
}

void wait_for_change(void) {
  unlock();
  nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
  lock();
}

bool call_is_failing(void) {
  return failing;
}

static void count_call(const char* name) {
  size_t i = 0;
  while (calls[i].name && calls[i].name != name) ++i;
  calls[i].name = name;
  ++calls[i].count;
  ++call_count;
}

call_t begin_call(const char* name, unsigned traits) {
  if (in_forked_child) return (call_t){.failure = NOT_INITIALIZED};
  lock();
  current_call = name;
  if (!(traits & NEVER_FAILS)) count_call(name);
  call_t call = {.locked = true};
  failing = call_to_fail && !(traits & NEVER_FAILS) &&
            (call_count == call_to_fail || (fail_persistently && call_count > call_to_fail));
  if (!driver.initialised && !(traits & BEFORE_INIT)) {
    call.failure = refuse(NOT_INITIALIZED, "the driver has not been initialised");
    return call;
  }
  if (traits & NEEDS_CONTEXT && current_device < 0) misuse("this thread has no current context");
  if (driver.behaviour.seed) advance_at_random();
  if (failing) {
    ++failed_calls;
    call.failure = traits & (RELEASES | WAITS) ? UNKNOWN_ERROR : OUT_OF_MEMORY;
  } else if (!(traits & (DESCRIBES | BEFORE_INIT))) {
    call.failure = driver.sticky_error;
  }
  call.proceeds = !call.failure || traits & (RELEASES | WAITS);
  return call;
}

result_t end_call(call_t call, result_t result) {
  if (call.locked) unlock();
  if (call.failure) result = call.failure;
  if (result && result != NOT_READY) last_error = result;
  return result;
}

result_t take_last_error(void) {
  result_t error = last_error;
  last_error = SUCCESS;
  return error;
}

static void set_behaviour(const fake_gpu_behaviour_t* behaviour) {
  lock();
  driver.behaviour = *behaviour;
  random_state = behaviour->seed;
  unlock();
}

static void get_usage(fake_gpu_usage_t* out_usage) {
  lock();
  *out_usage = driver.usage;
  unlock();
}

static void set_memory(uint64_t bytes_a_device) {
  lock();
  driver.memory_bytes = bytes_a_device;
  unlock();
}

static uint64_t count_calls(const char* name) {
  lock();
  uint64_t count = name ? 0 : call_count;
  for (size_t i = 0; name && calls[i].name; ++i) {
    if (strcmp(calls[i].name, name) == 0) count = calls[i].count;
  }
  unlock();
  return count;
}

static void fail_call(uint64_t nth, bool persistent) {
  lock();
  call_to_fail = nth ? call_count + nth : 0;
  fail_persistently = persistent;
  if (nth) failed_calls = 0;
  unlock();
}

static uint64_t count_failed_calls(void) {
  lock();
  uint64_t count = failed_calls;
  unlock();
  return count;
}

static void set_sticky_error(int code) {
  lock();
  if (driver.sticky_error) run_pending_work();
  driver.sticky_error = (result_t)code;
  unlock();
}

static void set_paused(void* native_stream, bool paused) {
  lock();
  pause_stream(native_stream, paused);
  unlock();
}

static void run_pending(void) {
  lock();
  run_pending_work();
  unlock();
}

EXPORT const fake_gpu_control_t fake_gpu_control = {
    set_behaviour,      get_usage,        set_memory, count_calls, fail_call,
    count_failed_calls, set_sticky_error, set_paused, run_pending,
};
