#include "tests/runtime/faults.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static _Atomic int64_t countdown;
static atomic_bool armed, persists;
static _Atomic file_trouble_t file_trouble;
static _Atomic uint64_t failures, made, file_calls, syncs;
static _Atomic int64_t alive, threads;

void fail_system_call(uint64_t nth, bool persistent) {
  armed = false;
  if (!nth) return;
  failures = 0;
  countdown = (int64_t)nth;
  persists = persistent;
  armed = true;
}

uint64_t failed_system_calls(void) {
  return failures;
}

void set_file_trouble(file_trouble_t trouble) {
  file_trouble = trouble;
}

uint64_t allocations_made(void) {
  return made;
}

int64_t allocations_alive(void) {
  return alive;
}

int64_t threads_alive(void) {
  return threads;
}

uint64_t file_calls_made(void) {
  return file_calls;
}

uint64_t syncs_made(void) {
  return syncs;
}

static bool must_fail(void) {
  if (!armed) return false;
  int64_t left = --countdown;
  bool fails = left == 0 || (left < 0 && persists);
  failures += fails;
  return fails;
}

// Relaxed, so that counting does not hide the library's races from ThreadSanitizer.
static void* counted(void* memory) {
  atomic_fetch_add_explicit(&made, memory != NULL, memory_order_relaxed);
  atomic_fetch_add_explicit(&alive, memory != NULL, memory_order_relaxed);
  return memory;
}

// False if the call is to fail with errno. May shorten it.
static bool allow_file_call(size_t* bytes) {
  uint64_t call = atomic_fetch_add_explicit(&file_calls, 1, memory_order_relaxed);
  file_trouble_t trouble = must_fail() ? FILES_GIVE_EIO : file_trouble;
  if (trouble == FILES_ARE_SLOW) usleep(2000);
  if (trouble == FILES_STUTTER) *bytes = *bytes * 2 / 3 + 1;
  errno = trouble == FILES_STUTTER ? EINTR : trouble == FILES_GIVE_EIO ? EIO : ENOSPC;
  return trouble == FILES_STUTTER ? call % 3 != 0 : trouble < FILES_GIVE_EIO;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarations.
#define WRAP(type, name, parameters) \
  type __real_##name parameters;     \
  type __wrap_##name parameters
// NOLINTEND(bugprone-macro-parentheses)

WRAP(void*, malloc, (size_t bytes)) {
  return must_fail() ? NULL : counted(__real_malloc(bytes));
}

WRAP(void*, calloc, (size_t count, size_t bytes)) {
  return must_fail() ? NULL : counted(__real_calloc(count, bytes));
}

WRAP(int, posix_memalign, (void** memory, size_t alignment, size_t bytes)) {
  int error = must_fail() ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
  if (!error) counted(*memory);
  return error;
}

// The library always lets it allocate the result.
WRAP(char*, realpath, (const char* path, char* result)) {
  return counted(__real_realpath(path, result));
}

WRAP(void, free, (void* memory)) {
  atomic_fetch_sub_explicit(&alive, memory != NULL, memory_order_relaxed);
  __real_free(memory);
}

typedef struct start_t {
  void* (*body)(void*);
  void* context;
} start_t;

static void* run_counted(void* context) {
  start_t start = *(start_t*)context;
  __real_free(context);
  void* result = start.body(start.context);
  threads--;
  return result;
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t* attributes, void* (*body)(void*), void* context)) {
  start_t* start = must_fail() ? NULL : __real_malloc(sizeof(*start));
  if (!start) return EAGAIN;
  *start = (start_t){body, context};
  threads++;
  return __real_pthread_create(thread, attributes, run_counted, start);
}

WRAP(ssize_t, pread, (int file, void* data, size_t bytes, off_t offset)) {
  return allow_file_call(&bytes) ? __real_pread(file, data, bytes, offset) : -1;
}

WRAP(ssize_t, pwrite, (int file, const void* data, size_t bytes, off_t offset)) {
  return allow_file_call(&bytes) ? __real_pwrite(file, data, bytes, offset) : -1;
}

WRAP(int, fdatasync, (int file)) {
  syncs++;
  errno = EIO;
  return must_fail() ? -1 : __real_fdatasync(file);
}
