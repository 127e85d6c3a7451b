// Shows that each check of a fake driver passes correct use and fails the mistake it is for.
// Usage: fake_test LIBRARY IMAGE, where the image is flawed.cu built for FAKE_GPU_ARCH.
#include <dlfcn.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "src/drivers/gpu_api.h"
#include "tests/fake/control.h"
#include "tests/fake/flawed.h"

// It needs the standard headers first.
#include <cmocka.h>

#define BYTES (FLAWED_THREADS * sizeof(float))
#define ILLEGAL_ADDRESS 700
#define OK(call) assert_int_equal(gpu.call, 0)

static brolly_gpu_api_t gpu;
static const fake_gpu_control_t* control;
static const char* program;
static const char* library_path;
static const char* image_path;
static bool is_cuda;
static char image[1 << 20];
static void *context, *module, *function, *stream, *other_stream, *event;
static void *input, *output;
static float* host;
static int messages;
static int real_stderr;

static int open_device(void** state) {
  (void)state;
  OK(init(0));
  if (is_cuda) {
    OK(context_retain(&context, 0));
    OK(context_push(context));
  }
  OK(module_load(&module, image));
  OK(module_function(&function, module, "flawed"));
  OK(stream_create(&stream, BROLLY_GPU_STREAM_NON_BLOCKING));
  OK(stream_create(&other_stream, BROLLY_GPU_STREAM_NON_BLOCKING));
  OK(event_create(&event, BROLLY_GPU_EVENT_DISABLE_TIMING));
  OK(device_allocate(&input, BYTES));
  OK(device_allocate(&output, BYTES));
  OK(host_allocate((void**)&host, BYTES, BROLLY_GPU_HOST_MAPPED));
  for (int i = 0; i < FLAWED_THREADS; ++i) host[i] = (float)i;
  OK(copy_to_device(input, host, BYTES, stream));
  OK(stream_synchronize(stream));
  return 0;
}

static int close_device(void** state) {
  (void)state;
  control->run_pending();
  control->set_behaviour(&(fake_gpu_behaviour_t){0});
  OK(host_free(host));
  OK(device_free(input));
  OK(device_free(output));
  OK(event_destroy(event));
  OK(stream_destroy(stream));
  OK(stream_destroy(other_stream));
  OK(module_unload(module));
  if (is_cuda) {
    OK(context_pop(NULL));
    OK(context_release(0));
  }
  fake_gpu_usage_t usage;
  control->get_usage(&usage);
  assert_memory_equal(&usage, &(fake_gpu_usage_t){0}, sizeof usage);
  return 0;
}

static void begin_listening(void) {
  messages = memfd_create("messages", 0);
  real_stderr = dup(STDERR_FILENO);
  if (messages < 0 || real_stderr < 0) abort();
  dup2(messages, STDERR_FILENO);
}

static void assert_heard(const char* words) {
  dup2(real_stderr, STDERR_FILENO);
  close(real_stderr);
  char text[2048] = "";
  assert_true(pread(messages, text, sizeof text - 1, 0) >= 0);
  close(messages);
  if (!strstr(text, words)) fail_msg("expected \"%s\" in \"%s\"", words, text);
}

static int launch_with(flawed_t arguments, unsigned blocks, unsigned threads, unsigned shared) {
  void* parameters[] = {&arguments};
  return gpu.launch(function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, NULL);
}

static void launch(flawed_t arguments) {
  assert_int_equal(launch_with(arguments, 2, FLAWED_THREADS, BYTES), 0);
}

static void launch_dependent(flawed_t arguments) {
  void* parameters[] = {&arguments};
  brolly_cuda_launch_attribute_t attribute = {.id = BROLLY_CUDA_LAUNCH_PROGRAMMATIC, .value = 1};
  brolly_cuda_launch_config_t config = {
      {1, 1, 1}, {FLAWED_THREADS, 1, 1}, BYTES, stream, &attribute, 1};
  OK(launch_with_attributes(&config, function, parameters, NULL));
}

static void assert_fault(const char* words) {
  begin_listening();
  int result = gpu.stream_synchronize(stream);
  assert_heard(words);
  assert_int_equal(result, ILLEGAL_ADDRESS);
  assert_int_equal(gpu.event_record(event, stream), ILLEGAL_ADDRESS);
  control->set_sticky_error(0);
}

static void assert_flaw_faults(flaw_t flaw, const char* words) {
  launch((flawed_t){input, output, flaw});
  assert_fault(words);
}

static float read_first(void* memory, void* on_stream) {
  float first = 0;
  OK(copy_to_host(&first, memory, sizeof first, on_stream));
  return first;
}

static void correct_kernel_runs(void** state) {
  (void)state;
  launch((flawed_t){input, output});
  OK(copy_to_host(host, output, BYTES, stream));
  OK(stream_synchronize(stream));
  for (int i = 0; i < FLAWED_THREADS; ++i) assert_float_equal(host[i], FLAWED_THREADS - i, 0);
}

static void missing_barriers_fault(void** state) {
  (void)state;
  assert_flaw_faults(FLAW_NO_BARRIER_AFTER_WRITE, "with no barrier between");
  assert_flaw_faults(FLAW_NO_BARRIER_AFTER_READ, "with no barrier between");
  assert_flaw_faults(FLAW_NO_WAVE_BARRIER, "with no barrier between");
  assert_flaw_faults(FLAW_DIVERGENT_SHUFFLE, "only some lanes");
}

static void bad_addresses_fault(void** state) {
  (void)state;
  assert_flaw_faults(FLAW_SHARED_OVERRUN, "of dynamic shared memory");
  assert_flaw_faults(FLAW_ARRAY_OVERRUN, "outside an array");
  assert_flaw_faults(FLAW_MISALIGNED, "misaligned");
  launch((flawed_t){input, (float*)output + 1});
  assert_fault("outside every allocation");
  float pageable[FLAWED_THREADS];
  launch((flawed_t){input, pageable});
  assert_fault("outside every allocation");
}

static void unwritten_memory_is_nan(void** state) {
  (void)state;
  assert_true(isnan(read_first(output, stream)));
  for (int i = 0; i < 1 + is_cuda; ++i) {
    launch((flawed_t){input, output});
    launch((flawed_t){input, output, i ? FLAW_NO_COPY_WAIT : FLAW_UNWRITTEN_SHARED});
    assert_true(isnan(read_first(output, stream)));
  }
}

static void kernels_must_wait_for_the_previous(void** state) {
  (void)state;
  assert_flaw_faults(FLAW_NO_WAIT, "never calls wait_for_previous_kernel");
  assert_flaw_faults(FLAW_EARLY_WRITE, "writes global memory before");
  launch((flawed_t){input, output});
  launch_dependent((flawed_t){input, host, FLAW_EARLY_READ});
  OK(stream_synchronize(stream));
  launch((flawed_t){input, output});
  launch_dependent((flawed_t){output, host, FLAW_EARLY_READ});
  assert_fault("reads a running kernel's output");
}

static void bad_launches_are_refused(void** state) {
  (void)state;
  flawed_t arguments = {input, output};
  begin_listening();
  int empty = launch_with(arguments, 0, FLAWED_THREADS, BYTES);
  int too_few = launch_with(arguments, 1, FLAWED_THREADS / 2, BYTES);
  // The static array is padded to the alignment of the dynamic memory.
  unsigned dynamic_limit = (is_cuda ? 48 << 10 : 64 << 10) - 1024;
  int too_much = launch_with(arguments, 1, FLAWED_THREADS, dynamic_limit + 1);
  assert_heard("bytes of shared memory");
  assert_true(empty && too_few && too_much);
  assert_int_equal(launch_with(arguments, 1, FLAWED_THREADS, dynamic_limit), 0);
  void* absent;
  assert_int_equal(gpu.module_function(&absent, module, "absent"), BROLLY_GPU_ERROR_NOT_FOUND);
}

static void work_runs_only_when_awaited(void** state) {
  (void)state;
  launch((flawed_t){input, output});
  OK(event_record(event, stream));
  assert_true(isnan(read_first(output, other_stream)));
  assert_int_equal(gpu.event_query(event), BROLLY_GPU_ERROR_NOT_READY);
  OK(stream_wait_event(other_stream, event, 0));
  assert_float_equal(read_first(output, other_stream), FLAWED_THREADS, 0);
  OK(event_query(event));
}

static void early_free_faults_unless_frees_synchronise(void** state) {
  (void)state;
  for (int synchronising = 0; synchronising < 2; ++synchronising) {
    control->set_behaviour(&(fake_gpu_behaviour_t){.synchronising_frees = synchronising});
    void* memory;
    OK(device_allocate(&memory, BYTES));
    OK(fill32(memory, 0, FLAWED_THREADS, stream));
    OK(device_free(memory));
    if (!synchronising) assert_fault("memory that is freed");
    OK(stream_synchronize(stream));
  }
}

static void pool_memory_lives_in_stream_order(void** state) {
  (void)state;
  void *pool, *memory;
  brolly_gpu_pool_properties_t properties = {.allocation_type = BROLLY_GPU_ALLOCATION_PINNED,
                                             .location_type = BROLLY_GPU_LOCATION_DEVICE};
  OK(pool_create(&pool, &properties));
  OK(pool_allocate(&memory, BYTES, pool, other_stream));
  launch((flawed_t){input, memory});
  assert_fault("outside every allocation");
  OK(stream_synchronize(other_stream));
  launch((flawed_t){input, memory});
  OK(pool_free(memory, stream));
  OK(pool_destroy(pool));
  OK(stream_synchronize(stream));
}

static int file_of(const void* bytes, size_t size) {
  int descriptor = memfd_create("renderer", 0);
  assert_int_equal(write(descriptor, bytes, size), size);
  return descriptor;
}

static void imports_alias_and_order(void** state) {
  (void)state;
  int pixels = file_of(host, BYTES);
  uint64_t value = 0;
  int timeline = file_of(&value, sizeof value);
  void *memory, *mapped, *fence;
  OK(memory_import(&memory, &(brolly_gpu_external_memory_t){
                                BROLLY_GPU_MEMORY_OPAQUE_FD, {.descriptor = dup(pixels)}, BYTES}));
  OK(memory_map(&mapped, memory, &(brolly_gpu_external_range_t){.bytes = BYTES}));
  OK(fence_import(&fence, &(brolly_gpu_external_fence_t){BROLLY_GPU_FENCE_TIMELINE_FD,
                                                         {.descriptor = dup(timeline)}}));
  OK(fence_wait(&fence, &(brolly_gpu_fence_value_t){1}, 1, stream));
  launch((flawed_t){input, mapped});
  OK(fence_signal(&fence, &(brolly_gpu_fence_value_t){2}, 1, stream));
  float first;
  for (uint64_t step = 0; step < 2; ++step) {
    assert_int_equal(pwrite(timeline, &step, sizeof step, 0), sizeof step);
    control->run_pending();
    assert_int_equal(pread(pixels, &first, sizeof first, 0), sizeof first);
    assert_int_equal(pread(timeline, &value, sizeof value, 0), sizeof value);
    assert_float_equal(first, step * FLAWED_THREADS, 0);
    assert_int_equal(value, step * 2);
  }
  OK(device_free(mapped));
  OK(memory_destroy(memory));
  OK(fence_destroy(fence));
  close(pixels);
  close(timeline);
}

static void shared_queue_spreads_a_pause(void** state) {
  (void)state;
  for (int shared = 0; shared < 2; ++shared) {
    control->set_behaviour(&(fake_gpu_behaviour_t){.one_hardware_queue = shared});
    control->set_paused(stream, true);
    launch((flawed_t){input, output});
    OK(event_record(event, other_stream));
    control->run_pending();
    assert_int_equal(gpu.event_query(event), shared ? BROLLY_GPU_ERROR_NOT_READY : 0);
    control->set_paused(stream, false);
    OK(event_synchronize(event));
  }
}

static void chosen_calls_fail(void** state) {
  (void)state;
  for (int persistent = 0; persistent < 2; ++persistent) {
    control->fail_call(2, persistent);
    OK(event_record(event, stream));
    assert_int_not_equal(gpu.event_record(event, stream), 0);
    assert_int_equal(gpu.event_record(event, stream) != 0, persistent);
    control->fail_call(0, false);
    assert_int_equal(control->count_failed_calls(), 1 + persistent);
  }
}

// Runs in a process of its own, which it is to kill.
static void commit(const char* mistake) {
  signal(SIGSEGV, SIG_DFL);
  open_device(NULL);
  if (strcmp(mistake, "dereference") == 0) host[0] = *(volatile float*)input;
  if (strcmp(mistake, "unrecorded") == 0) gpu.stream_wait_event(stream, event, 0);
  if (strcmp(mistake, "stale") == 0 && gpu.event_destroy(event) == 0) gpu.event_destroy(event);
  if (strcmp(mistake, "no context") == 0 && gpu.context_pop(NULL) == 0) gpu.device_free(input);
}

static void assert_fatal(const char* mistake, int signal_number, const char* words) {
  begin_listening();
  pid_t child = fork();
  if (child == 0) {
    execl(program, program, library_path, image_path, mistake, NULL);
    _exit(1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  assert_heard(words);
  assert_true(WIFSIGNALED(status));
  assert_int_equal(WTERMSIG(status), signal_number);
}

static void misuse_is_fatal(void** state) {
  (void)state;
  assert_fatal("dereference", SIGSEGV, "");
  assert_fatal("unrecorded", SIGABRT, "never been recorded");
  assert_fatal("stale", SIGABRT, "no live event");
  if (is_cuda) assert_fatal("no context", SIGABRT, "no current context");
}

static bool load(void) {
  void* library = dlopen(library_path, RTLD_NOW);
  FILE* file = library ? fopen(image_path, "rb") : NULL;
  if (!file) return false;
  size_t size = fread(image, 1, sizeof image, file);
  fclose(file);
  is_cuda = dlsym(library, "cuInit") != NULL;
  control = dlsym(library, FAKE_GPU_CONTROL);
#define BROLLY_GPU_SYMBOL(need, field, cuda_name, hip_name, parameters) \
  *(void**)&gpu.field = dlsym(library, is_cuda ? (cuda_name) : (hip_name));
#include "src/drivers/gpu_symbols.inc"
  return size > 0 && size < sizeof image;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

int main(int count, char** words) {
  if (count < 3) return EXIT_FAILURE;
  program = words[0];
  library_path = words[1];
  image_path = words[2];
  if (!load()) return EXIT_FAILURE;
  if (count > 3) {
    commit(words[3]);
    _exit(EXIT_SUCCESS);
  }
  const struct CMUnitTest tests[] = {
      TEST(correct_kernel_runs),
      TEST(missing_barriers_fault),
      TEST(bad_addresses_fault),
      TEST(unwritten_memory_is_nan),
      TEST(bad_launches_are_refused),
      TEST(work_runs_only_when_awaited),
      TEST(early_free_faults_unless_frees_synchronise),
      TEST(pool_memory_lives_in_stream_order),
      TEST(shared_queue_spreads_a_pause),
      TEST(chosen_calls_fail),
      TEST(misuse_is_fatal),
  };
  const struct CMUnitTest cuda_tests[] = {
      TEST(kernels_must_wait_for_the_previous),
      TEST(imports_alias_and_order),
  };
  return cmocka_run_group_tests(tests, NULL, NULL) +
         (is_cuda ? cmocka_run_group_tests(cuda_tests, NULL, NULL) : 0);
}
