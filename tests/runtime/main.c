// Runs the runtime's tests on one backend, and watches the process for hangs and leaks.
//
//   runtime_test cpu|cuda|hip CODE quick|hardware|full [PATTERN]
//
// CODE is kernels.cu compiled for the device. PATTERN picks tests by name, as in 'promise_*'.
#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "src/runtime/scheduler.h"
#include "tests/runtime/harness.h"

#define MAX_TESTS 128
#define MAX_THREADS 256
// The smallest stack that the library must work on.
#define STACK_BYTES (256 * KIB)

settings_t settings;

static struct CMUnitTest tests[MAX_TESTS];
static size_t test_count;
static const char* pattern = "*";
static pthread_t main_thread;
static int64_t usual_allocations;
static int usual_descriptors;
static int usual_threads = 1;

void fail_at(const char* file, int line, const char* text) {
  print_error("%s:%d: %s\n", file, line, text);
  if (pthread_equal(pthread_self(), main_thread)) _fail(file, line);
  abort();
}

void expect_at(const char* file, int line, brolly_status_t status, brolly_code_t code,
               const char* words) {
  const char* message = brolly_status_message(status);
  if (brolly_status_code(status) == code && (!words || strstr(message, words))) {
    brolly_status_free(status);
    return;
  }
  char text[512];
  snprintf(text, sizeof(text), "expected code %d, got %d: %s", code, brolly_status_code(status),
           message);
  brolly_status_free(status);
  fail_at(file, line, text);
}

static int count_descriptors(void) {
  DIR* entries = opendir("/proc/self/fd");
  CHECK(entries);
  int count = 0;
  while (readdir(entries)) count++;
  closedir(entries);
  return count;
}

int count_our_threads(void) {
  return (int)threads_alive() - usual_threads;
}

void check_for_leaks(void) {
  // A thread whose own callback released the last queue ends by itself, a moment later.
  for (int i = 0; i < 2000 && count_our_threads(); i++) usleep(1000);
  int64_t leaked_allocations = allocations_alive() - usual_allocations;
  int leaked_threads = count_our_threads();
  // One test's leak must not fail all the later ones.
  usual_allocations += leaked_allocations;
  usual_threads += leaked_threads;
  CHECK(leaked_threads == 0);
  CHECK(leaked_allocations == 0);
  // A real driver opens descriptors of its own as it goes.
  CHECK(is_hardware() || count_descriptors() == usual_descriptors);
  fake_gpu_usage_t usage = {0}, nothing = {0};
  if (settings.fake) settings.fake->get_usage(&usage);
  assert_memory_equal(&usage, &nothing, sizeof(usage));
}

// Reads without the lock, which a stuck thread may hold.
static void dump_wait_graph(void) {
  for (uint32_t slot = 0; device && slot < device->slot_count; slot++) {
    const brolly_queue_t* stuck = device->queues[slot];
    if (!stuck || !stuck->pending_count) continue;
    fprintf(stderr, "queue %u: %zu pending, issued to %" PRIu64 ", complete to %" PRIu64 "\n", slot,
            stuck->pending_count, stuck->issued_sequence, *brolly_completed_sequence(stuck));
    const brolly_operation_t* head = brolly_first_operation(&stuck->parked);
    for (size_t i = 0; head && i < head->wait_count; i++) {
      brolly_timepoint_t point = head->waits[i].point;
      fprintf(stderr, "  stage %d waits for %p to go from %" PRIu64 " to %" PRIu64 "\n",
              head->stage, (void*)point.semaphore, point.semaphore->value, point.value);
    }
  }
}

static _Atomic uint64_t watchdog_deadline = UINT64_MAX;

void feed_watchdog(void) {
  watchdog_deadline = brolly_deadline_after(scaled(120, 15, 1800) * 1000 * MILLISECOND);
}

static void* watch(void* unused) {
  while (brolly_now() < watchdog_deadline) sleep(1);
  fprintf(stderr, "the test hangs\n");
  dump_wait_graph();
  abort();
  return unused;
}

typedef struct runner_t {
  pthread_t thread;
  void (*body)(int, void*);
  void* context;
  int index;
} runner_t;

static void* run_one(void* context) {
  const runner_t* runner = context;
  runner->body(runner->index, runner->context);
  return NULL;
}

void run_threads(int count, void (*body)(int index, void* context), void* context) {
  runner_t runners[MAX_THREADS];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  for (int i = 0; i < count; i++) {
    runners[i] = (runner_t){.body = body, .context = context, .index = i};
    CHECK(pthread_create(&runners[i].thread, &attributes, run_one, &runners[i]) == 0);
  }
  for (int i = 0; i < count; i++) pthread_join(runners[i].thread, NULL);
  pthread_attr_destroy(&attributes);
}

int run_in_new_process(const char* errand) {
  const char* arguments[] = {settings.program,
                             brolly_backend_name(settings.backend),
                             settings.code_path,
                             "errand",
                             errand,
                             NULL};
  pid_t child;
  int status;
  CHECK(posix_spawn(&child, settings.program, NULL, NULL, (char**)arguments, environ) == 0);
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

static int set_up(void** state) {
  (void)state;
  feed_watchdog();
  usual_descriptors = count_descriptors();
  open_fixture(is_hardware() ? 0 : 3);
  return 0;
}

static int tear_down(void** state) {
  (void)state;
  close_fixture();
  return 0;
}

void register_test(const char* name, void (*body)(void**)) {
  if (test_count == MAX_TESTS) abort();
  tests[test_count++] = (struct CMUnitTest){name, body, set_up, tear_down};
}

static int compare_names(const void* a, const void* b) {
  return strcmp(((const struct CMUnitTest*)a)->name, ((const struct CMUnitTest*)b)->name);
}

static void prepare_gpu(void) {
  static char code[MIB];
  FILE* file = fopen(settings.code_path, "rb");
  CHECK(file);
  settings.code = code;
  settings.code_bytes = fread(code, 1, sizeof(code), file);
  fclose(file);
  const char* path = getenv(settings.backend == BROLLY_BACKEND_CUDA ? "BROLLY_CUDA_LIBRARY"
                                                                    : "BROLLY_HIP_LIBRARY");
  void* library = path ? dlopen(path, RTLD_NOW) : NULL;
  if (library) settings.fake = dlsym(library, FAKE_GPU_CONTROL);
  if (settings.fake) return;
  // A real context takes a large part of a second to make, so one is held for the whole run.
  static brolly_context_t* context;
  brolly_device_info_t info = {.size = sizeof(info)};
  OK(brolly_device_query(settings.backend, 0, &info));
  OK(brolly_gpu_driver.open(&info, &context));
  printf("on %s (%s)\n", info.name, info.architecture);
}

int main(int count, char** arguments) {
  if (count < 4) {
    fprintf(stderr, "usage: runtime_test cpu|cuda|hip CODE quick|hardware|full [PATTERN]\n");
    return 2;
  }
  setvbuf(stdout, NULL, _IOLBF, 0);
  settings = (settings_t){.program = arguments[0], .code_path = arguments[2]};
  if (!strcmp(arguments[1], "cuda")) settings.backend = BROLLY_BACKEND_CUDA;
  if (!strcmp(arguments[1], "hip")) settings.backend = BROLLY_BACKEND_HIP;
  if (!strcmp(arguments[3], "hardware")) settings.scale = SCALE_HARDWARE;
  if (!strcmp(arguments[3], "full")) settings.scale = SCALE_FULL;
  if (count > 4) pattern = arguments[4];
  if (settings.backend != BROLLY_BACKEND_CPU) prepare_gpu();
  pthread_t watchdog;
  feed_watchdog();
  CHECK(pthread_create(&watchdog, NULL, watch, NULL) == 0 && pthread_detach(watchdog) == 0);
  usual_allocations = allocations_alive();
  usual_descriptors = count_descriptors();
  if (!strcmp(arguments[3], "errand")) {
    run_errand(pattern);
    return 0;
  }
  main_thread = pthread_self();
  size_t chosen = 0;
  for (size_t i = 0; i < test_count; i++) {
    if (fnmatch(pattern, tests[i].name, FNM_EXTMATCH) == 0) tests[chosen++] = tests[i];
  }
  qsort(tests, chosen, sizeof(tests[0]), compare_names);
  return !chosen || _cmocka_run_group_tests(arguments[1], tests, chosen, NULL, NULL) != 0;
}
