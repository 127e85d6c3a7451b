// What the runtime's tests share. Each test starts with an open device and two queues, runs under a
// watchdog, and must leave no memory, descriptor, thread or driver object behind.
#ifndef BROLLY_TESTS_RUNTIME_HARNESS_H_
#define BROLLY_TESTS_RUNTIME_HARNESS_H_

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// cmocka needs those first.
#include <cmocka.h>

#include "brolly/brolly.h"
#include "src/base/checked.h"
#include "src/base/thread.h"
#include "tests/fake/control.h"
#include "tests/runtime/faults.h"
#include "tests/runtime/kernels.h"

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define MILLISECOND UINT64_C(1000000)

typedef enum scale_t { SCALE_QUICK, SCALE_HARDWARE, SCALE_FULL } scale_t;

typedef struct settings_t {
  brolly_backend_t backend;
  scale_t scale;
  const char* program;
  const char* code_path;
  void* code;  // kernels.cu, for the GPU
  size_t code_bytes;
  const fake_gpu_control_t* fake;  // NULL on the CPU and on hardware
} settings_t;

extern settings_t settings;
extern brolly_device_t* device;
extern brolly_queue_t* queue;
extern brolly_queue_t* other_queue;

// Each file's tests register themselves, and run in the order of their names.
void register_test(const char* name, void (*body)(void**));
#define TEST(name)                                                 \
  static void name(void** state);                                  \
  __attribute__((constructor)) static void register_##name(void) { \
    register_test(#name, name);                                    \
  }                                                                \
  static void name(__attribute__((unused)) void** state)

// Unlike cmocka's assertions, these work on any thread. `expect` consumes the status, whose message
// must hold `words` unless that is NULL.
void expect_at(const char* file, int line, brolly_status_t status, brolly_code_t code,
               const char* words);
__attribute__((noreturn)) void fail_at(const char* file, int line, const char* text);
#define OK(status) expect_at(__FILE__, __LINE__, status, BROLLY_OK, NULL)
#define FAILS(status, code) expect_at(__FILE__, __LINE__, status, code, NULL)
#define FAILS_SAYING(status, code, words) expect_at(__FILE__, __LINE__, status, code, words)
#define CHECK(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, #condition))

// An order of at most one wait and one signal, which waits for room.
#define ORDER(awaited, at, signalled, to)                             \
  (&(brolly_order_t){.size = sizeof(brolly_order_t),                  \
                     .waits = &(brolly_timepoint_t){awaited, at},     \
                     .wait_count = (awaited) != NULL,                 \
                     .signals = &(brolly_timepoint_t){signalled, to}, \
                     .signal_count = (signalled) != NULL,             \
                     .room_timeout_ns = BROLLY_FOREVER})
#define AFTER(semaphore, value) ORDER(semaphore, value, NULL, 0)
#define SIGNAL(semaphore, value) ORDER(NULL, 0, semaphore, value)
#define PATIENTLY ORDER(NULL, 0, NULL, 0)
#define WAIT(semaphore, value) brolly_semaphore_wait(semaphore, value, BROLLY_FOREVER)
#define IDLE(queue) brolly_queue_wait_idle(queue, BROLLY_FOREVER)

static inline brolly_order_t* ticketed(brolly_order_t* order, uint64_t* out_ticket) {
  order->out_ticket = out_ticket;
  return order;
}

// How often to repeat something at the present scale.
uint64_t scaled(uint64_t quick, uint64_t hardware, uint64_t full);
// Below `limit`, from a seeded generator whose state the caller keeps.
uint64_t draw(uint64_t* seed, uint64_t limit);
bool is_hardware(void);

// Gives a fake random delays and frees that synchronise. One hardware queue brings out deadlocks,
// but runs all work in the order submitted, which hides a missing wait.
void make_hostile(bool one_hardware_queue);

void open_fixture(uint32_t transfer_threads);
// Releases the device, the queues and all that was kept, and checks for leaks.
void close_fixture(void);
void check_for_leaks(void);
// Has the fixture release an object, which it returns.
void* keep(void* object);

// What these make is kept.
brolly_queue_t* new_queue(uint32_t capacity);
brolly_semaphore_t* new_semaphore(void);
brolly_buffer_t* new_buffer(brolly_memory_kind_t kind, uint64_t bytes);
brolly_pool_t* new_pool(brolly_memory_kind_t kind, uint32_t flags, uint64_t max_bytes);
brolly_file_t* new_memory_file(void* memory, uint64_t bytes, uint32_t access);
// One word of device memory.
brolly_buffer_t* new_word(uint32_t value);
// Host memory that holds pattern_byte.
uint8_t* new_pattern(uint64_t bytes);
// The path of a file that holds pattern_byte. A test has one, which the next call replaces.
const char* pattern_path(uint64_t bytes);
brolly_file_t* open_file(const char* path, uint32_t access, uint32_t flags);

// Depends on every bit of the offset.
uint8_t pattern_byte(uint64_t offset);

brolly_status_t load_kernel(brolly_device_t* on, const char* name, brolly_kernel_t** out_kernel);
brolly_status_t launch_affine(brolly_queue_t* on, const brolly_order_t* order,
                              brolly_kernel_t* kernel, brolly_buffer_t* buffer, uint32_t factor,
                              uint32_t addend);
// Over the whole buffer, with the fixture's kernel.
brolly_status_t affine(brolly_queue_t* on, const brolly_order_t* order, brolly_buffer_t* buffer,
                       uint32_t factor, uint32_t addend);
brolly_kernel_t* affine_kernel(void);
brolly_status_t fill_words(brolly_queue_t* on, const brolly_order_t* order, brolly_buffer_t* buffer,
                           uint32_t word);

// These read on a queue of their own, and so wait for no other.
void read_back(brolly_buffer_t* buffer, uint64_t offset, void* target, uint64_t bytes);
uint32_t first_word(brolly_buffer_t* buffer);
bool holds_pattern(brolly_buffer_t* buffer, uint64_t offset, uint64_t bytes, uint64_t from);

uint64_t value_of(brolly_semaphore_t* semaphore);
brolly_pool_statistics_t statistics_of(brolly_pool_t* pool);
uint64_t counter(const char* name);

// Puts a kernel on the queue that runs until `resume`.
void stall(brolly_queue_t* on);
void resume(void);

// A release callback that adds one to an atomic_int, and a wait for that count.
void count_release(void* count);
void wait_for_count(const atomic_int* count, int expected);

// Runs `body` on that many threads, passing each its index.
void run_threads(int count, void (*body)(int index, void* context), void* context);
// Leaves out the watchdog, and the threads of a vendor's driver.
int count_our_threads(void);
// Runs this program again with one more argument, and returns its wait status.
int run_in_new_process(const char* errand);
// Does what run_in_new_process asked for.
void run_errand(const char* errand);
void feed_watchdog(void);

#endif  // BROLLY_TESTS_RUNTIME_HARNESS_H_
