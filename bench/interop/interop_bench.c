// Times frames of Vulkan -> model -> Vulkan, in shared memory and through the host. One shader
// writes a frame, an elementwise model maps it, and another shader checks every element of the
// result. A wrong element fails the benchmark.
#include <dlfcn.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "examples/interop/bridge.h"
#include "produce.comp.h"
#include "verify.comp.h"

static const char USAGE[] =
    "usage: interop_bench [--frames N (1000)] [--kib N (32768)] [--model scale_and_shift.onnx]\n";

enum { WARM_UP_FRAMES = 5, MAX_FRAMES = 1000000, MAX_KIB = 1 << 20, PATIENCE_SECONDS = 10 };

typedef enum route_t { BY_TIMELINE, BY_HOST_WAITS, THROUGH_HOST, WITHOUT_MODEL } route_t;

// The same as Constants in pattern.glsl.
typedef struct constants_t {
  uint32_t frame;
  uint32_t score_index;
} constants_t;

// The memory that the renderer writes and reads, with the shaders bound to it.
typedef struct ends_t {
  shared_t input;
  shared_t output;
  shader_t produce;
  shader_t verify;
} ends_t;

typedef struct bench_t {
  const char* model_path;
  uint32_t frames;
  size_t bytes;
  bridge_t bridge;
  model_t model;
  ends_t ends;
  shared_t staging;  // host memory that the renderer and ONNX Runtime both copy to and from
  buffer_t scores;   // right elements in each frame of a series
  buffer_t scores_on_host;
  constants_t next;
  double* seconds;  // of each frame of a series
} bench_t;

static void parse_options(bench_t* bench, int count, char** arguments) {
  static const struct option known[] = {{"frames", required_argument, NULL, 'f'},
                                        {"kib", required_argument, NULL, 'k'},
                                        {"model", required_argument, NULL, 'm'},
                                        {0}};
  int option;
  while ((option = getopt_long(count, arguments, "", known, NULL)) != -1 && option != '?') {
    if (option == 'f') bench->frames = parse_count("--frames", optarg, MAX_FRAMES);
    if (option == 'k') bench->bytes = (size_t)parse_count("--kib", optarg, MAX_KIB) << 10;
    if (option == 'm') bench->model_path = optarg;
  }
  if (option == -1 && optind == count) return;
  fputs(USAGE, stderr);
  exit(2);
}

// Pins the staging memory, so that the route through the host is the best of its kind. Returns
// whether it did. With `bytes` of zero it unpins.
static bool pin_for_cuda(const OrtEpDevice* device, void* memory, size_t bytes) {
  enum { FOR_ALL_CONTEXTS = 1 };
  bool is_cuda = strcmp(app_metadata(device, "backend"), "cuda") == 0;
  void* driver = is_cuda ? dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) : NULL;
  if (!driver) return false;
  int (*retain)(void**, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
  int (*release)(int) = dlsym(driver, "cuDevicePrimaryCtxRelease_v2");
  int (*push)(void*) = dlsym(driver, "cuCtxPushCurrent_v2");
  int (*pop)(void**) = dlsym(driver, "cuCtxPopCurrent_v2");
  int (*pin)(void*, size_t, unsigned) = dlsym(driver, "cuMemHostRegister_v2");
  int (*unpin)(void*) = dlsym(driver, "cuMemHostUnregister");
  int ordinal = (int)strtol(app_metadata(device, "device_id"), NULL, 10);
  void* context = NULL;
  if (retain(&context, ordinal) || push(context)) fail("cannot use CUDA's context");
  int error = bytes ? pin(memory, bytes, FOR_ALL_CONTEXTS) : unpin(memory);
  pop(&context);
  release(ordinal);
  dlclose(driver);
  return !error;
}

static shared_t create_staging(const bench_t* bench) {
  const port_t* port = &bench->model.input;
  shared_t staging = {buffer_create(&bench->bridge.renderer, bench->bytes, ON_HOST)};
  OrtAllocator* host = NULL;
  ORT(GetAllocatorWithDefaultOptions(&host));
  ORT(CreateTensorWithDataAsOrtValue(host->Info(host), staging.buffer.mapped, bench->bytes,
                                     port->dims, port->rank, port->type, &staging.tensor));
  return staging;
}

static void set_up(bench_t* bench) {
  bridge_t* bridge = &bench->bridge;
  const renderer_t* renderer = &bridge->renderer;
  ends_t* ends = &bench->ends;
  bridge_open(bridge);
  bench->model = model_open(bridge->device, bench->model_path);
  bench->model.input.dims[0] = (int64_t)(bench->bytes / sizeof(float));
  ends->input = bridge_share(bridge, &bench->model.input, bench->bytes);
  ends->output = bridge_share(bridge, &bench->model.input, bench->bytes);
  bench->staging = create_staging(bench);

  size_t most_frames = bench->frames + WARM_UP_FRAMES;
  bench->scores = buffer_create(renderer, most_frames * sizeof(uint32_t), ON_DEVICE);
  bench->scores_on_host = buffer_create(renderer, bench->scores.bytes, ON_HOST);
  bench->seconds = calloc(most_frames, sizeof(double));
  if (!bench->seconds) fail("out of memory");
  ends->produce = shader_create(renderer, produce_code, sizeof(produce_code),
                                (const buffer_t*[]){&ends->input.buffer, NULL});
  ends->verify = shader_create(renderer, verify_code, sizeof(verify_code),
                               (const buffer_t*[]){&ends->output.buffer, &bench->scores, NULL});
}

static void tear_down(bench_t* bench) {
  const renderer_t* renderer = &bench->bridge.renderer;
  shader_destroy(renderer, &bench->ends.produce);
  shader_destroy(renderer, &bench->ends.verify);
  buffer_destroy(renderer, &bench->scores);
  buffer_destroy(renderer, &bench->scores_on_host);
  bridge_unshare(&bench->bridge, &bench->ends.input);
  bridge_unshare(&bench->bridge, &bench->ends.output);
  bridge_unshare(&bench->bridge, &bench->staging);
  free(bench->seconds);
  model_close(&bench->model);
  bridge_close(&bench->bridge);
}

static void submit_frame(bench_t* bench, route_t route) {
  bridge_t* bridge = &bench->bridge;
  renderer_t* renderer = &bridge->renderer;
  ends_t* ends = &bench->ends;
  size_t vectors = bench->bytes / (4 * sizeof(float));
  bool is_shared = route == BY_TIMELINE || route == BY_HOST_WAITS;

  renderer_begin(renderer);
  renderer_dispatch(renderer, &ends->produce, vectors, &bench->next, sizeof(bench->next));
  if (is_shared) renderer_release(renderer, &ends->input.buffer);
  if (route == THROUGH_HOST) renderer_copy(renderer, &ends->input.buffer, &bench->staging.buffer);
  renderer_submit(renderer);

  if (route == BY_TIMELINE) bridge_run(bridge, &bench->model, &ends->input, &ends->output);
  if (route == BY_HOST_WAITS)
    bridge_run_waiting(bridge, &bench->model, &ends->input, &ends->output);
  if (route == THROUGH_HOST) {
    bridge_run_waiting(bridge, &bench->model, &bench->staging, &bench->staging);
  }

  renderer_begin(renderer);
  if (is_shared) renderer_acquire(renderer, &ends->output.buffer);
  if (route == THROUGH_HOST) renderer_copy(renderer, &bench->staging.buffer, &ends->output.buffer);
  renderer_dispatch(renderer, &ends->verify, vectors, &bench->next, sizeof(bench->next));
  renderer_submit(renderer);
  ++bench->next.frame;
  ++bench->next.score_index;
}

static void begin_series(bench_t* bench, route_t route) {
  renderer_t* renderer = &bench->bridge.renderer;
  bench->next.score_index = 0;
  renderer_begin(renderer);
  renderer_clear(renderer, &bench->scores);
  renderer_submit(renderer);
  for (int i = 0; i < WARM_UP_FRAMES; ++i) submit_frame(bench, route);
  renderer_finish(renderer);
}

static void expect_scores(bench_t* bench, const char* series, size_t right_in_each) {
  renderer_t* renderer = &bench->bridge.renderer;
  renderer_begin(renderer);
  renderer_copy(renderer, &bench->scores, &bench->scores_on_host);
  renderer_submit(renderer);
  renderer_finish(renderer);
  const uint32_t* scores = bench->scores_on_host.mapped;
  for (uint32_t i = 0; i < bench->next.score_index; ++i) {
    if (scores[i] == right_in_each) continue;
    fail("%s: frame %u has %u right elements, not %zu", series, i, scores[i], right_in_each);
  }
}

static int compare_doubles(const void* left, const void* right) {
  double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

// One frame at a time, from its first submission until the host sees its end. Returns the median.
static double time_frames(bench_t* bench, const char* series, route_t route, uint32_t frames) {
  begin_series(bench, route);
  uint64_t runs = app_runs(bench->bridge.device);
  uint64_t copied = app_bytes_copied();
  for (uint32_t i = 0; i < frames; ++i) {
    double start = app_seconds();
    submit_frame(bench, route);
    renderer_finish(&bench->bridge.renderer);
    bench->seconds[i] = app_seconds() - start;
  }
  // With no model the output is an earlier frame's, of which the check must accept nothing.
  bool has_model = route != WITHOUT_MODEL;
  expect_scores(bench, series, has_model ? bench->bytes / sizeof(float) : 0);
  if (app_runs(bench->bridge.device) - runs != (has_model ? frames : 0)) {
    fail("%s: the model did not run on brolly once a frame", series);
  }
  if (route != THROUGH_HOST && app_bytes_copied() != copied) fail("%s: brolly copied", series);
  qsort(bench->seconds, frames, sizeof(double), compare_doubles);
  double median = bench->seconds[frames / 2];
  printf("%-34s %7u %s %9.1f %9.1f %9.1f\n", series, frames, has_model ? "right" : "wrong",
         1e6 * median, 1e6 * bench->seconds[frames / 20], 1e6 * bench->seconds[frames * 19 / 20]);
  return median;
}

static void time_queued_frames(bench_t* bench) {
  begin_series(bench, BY_TIMELINE);
  double start = app_seconds();
  for (uint32_t i = 0; i < bench->frames; ++i) submit_frame(bench, BY_TIMELINE);
  renderer_finish(&bench->bridge.renderer);
  double seconds = app_seconds() - start;
  expect_scores(bench, "queued frames", bench->bytes / sizeof(float));
  printf("queued back to back: %u frames right, %.1f us each\n", bench->frames,
         1e6 * seconds / bench->frames);
}

static void report_host_wait(int number) {
  static const char message[] = "interop_bench: a held frame stalled; a call waited for the GPU\n";
  (void)number;
  (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
  _exit(EXIT_FAILURE);
}

// Holds each frame back until all its calls have returned: the frame starts at a tick that only the
// host signals. A call that waited for any of the frame's work would never return.
static void prove_no_host_wait(bench_t* bench) {
  renderer_t* renderer = &bench->bridge.renderer;
  begin_series(bench, BY_TIMELINE);
  signal(SIGALRM, report_host_wait);
  for (uint32_t i = 0; i < bench->frames; ++i) {
    VkSemaphoreSignalInfo start = {VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO,
                                   .semaphore = renderer->timeline, .value = ++renderer->tick};
    uint64_t reached = 0;
    alarm(PATIENCE_SECONDS);
    double began = app_seconds();
    submit_frame(bench, BY_TIMELINE);
    bench->seconds[i] = app_seconds() - began;
    VK(vkGetSemaphoreCounterValue(renderer->device, renderer->timeline, &reached));
    if (reached >= start.value) fail("frame %u began while it was held", i);
    VK(vkSignalSemaphore(renderer->device, &start));
    renderer_finish(renderer);
  }
  alarm(0);
  expect_scores(bench, "held frames", bench->bytes / sizeof(float));
  qsort(bench->seconds, bench->frames, sizeof(double), compare_doubles);
  printf("no host wait: %u frames right, each submitted whole before it began, in %.1f us\n",
         bench->frames, 1e6 * bench->seconds[bench->frames / 2]);
}

int main(int count, char** arguments) {
  bench_t bench = {.model_path = MODELS "/scale_and_shift.onnx", .frames = 1000, .bytes = 32 << 20};
  parse_options(&bench, count, arguments);
  setvbuf(stdout, NULL, _IOLBF, 0);
  app_start();
  set_up(&bench);
  const OrtEpDevice* device = bench.bridge.device;
  bool pinned = pin_for_cuda(device, bench.staging.buffer.mapped, bench.bytes);
  printf("%s (%s), frames of %zu KiB\n", app_metadata(device, "name"),
         app_metadata(device, "backend"), bench.bytes >> 10);
  printf("%-34s %13s %9s %9s %9s\n", "microseconds a frame", "frames", "median", "5%", "95%");

  uint32_t fewer = (bench.frames + 4) / 5;
  double shared = time_frames(&bench, "shared, ordered by the host", BY_HOST_WAITS, fewer);
  if (bench.bridge.timeline) {
    shared = time_frames(&bench, "shared, ordered by the timeline", BY_TIMELINE, bench.frames);
  }
  double through_host =
      time_frames(&bench, pinned ? "through the host, pinned" : "through the host, pageable",
                  THROUGH_HOST, fewer);
  time_frames(&bench, "Vulkan alone, without the model", WITHOUT_MODEL, fewer);
  printf("shared is %.2f times as fast as through the host\n", through_host / shared);
  if (bench.bridge.timeline) {
    time_queued_frames(&bench);
    prove_no_host_wait(&bench);
  }

  if (pinned) pin_for_cuda(device, bench.staging.buffer.mapped, 0);
  tear_down(&bench);
  app_stop();
  return 0;
}
