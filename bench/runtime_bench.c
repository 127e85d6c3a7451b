// Times the runtime beside the raw driver calls that it stands on.
//
//   runtime_bench cuda|hip CODE FILE
//
// CODE is tests/runtime/kernels.cu compiled for the device. FILE is read into device memory, and
// should be a few GiB that the system has cached.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/base/os.h"
#include "src/drivers/gpu.h"
#include "src/runtime/transfers.h"
#include "tests/runtime/kernels.h"

#define SAMPLES 2001
#define PAIRS_PER_SAMPLE 100
#define LOGITS_BYTES ((size_t)256 << 10)
// The best setting that was found for plain driver calls.
#define RAW_THREADS 16
#define RAW_CHUNK_BYTES ((size_t)1 << 20)

static brolly_queue_t* queue;
static const brolly_gpu_api_t* api;
static const brolly_gpu_t* gpu;
static void *stream, *event, *pageable;
static brolly_semaphore_t* timeline;
static uint64_t timeline_value, file_bytes;
static brolly_kernel_t* kernel;
static brolly_file_t* file;
static brolly_buffer_t *target, *pinned;
static int (*allocate_async)(void**, size_t, void*);

static _Noreturn void fail(brolly_status_t status) {
  fprintf(stderr, "%s\n", brolly_status_message(status));
  exit(1);
}

static void must(brolly_status_t status) {
  if (status) fail(status);
}

static void raw(int error) {
  if (error) fail(brolly_error(BROLLY_DRIVER_ERROR, "a raw call failed with %d", error));
}

static void our_pairs(void) {
  for (int i = 0; i < PAIRS_PER_SAMPLE; i++) {
    brolly_buffer_t* buffer;
    must(brolly_queue_allocate(queue, NULL, NULL, 4096U << i % 9, &buffer));
    must(brolly_queue_free(queue, NULL, buffer));
    brolly_buffer_release(buffer);
  }
}

static void raw_pairs(void) {
  for (int i = 0; i < PAIRS_PER_SAMPLE; i++) {
    void* memory;
    raw(allocate_async(&memory, 4096U << i % 9, stream));
    raw(api->pool_free(memory, stream));
  }
}

static void submit_launch(const brolly_order_t* order) {
  affine_t nothing = {0};
  brolly_launch_desc_t desc = {sizeof(desc),    kernel,  {1}, AFFINE_THREADS, 0, &nothing,
                               sizeof(nothing), &target, 1};
  must(brolly_queue_launch(queue, order, &desc));
}

static void our_launch(void) {
  submit_launch(NULL);
}

static void raw_launch(void) {
  affine_t nothing = {0};
  raw(api->launch(brolly_kernel_function(kernel), 1, 1, 1, AFFINE_THREADS, 1, 1, 0, stream,
                  (void*[]){&nothing}, NULL));
}

static void our_signalling_launch(void) {
  brolly_timepoint_t signal = {timeline, ++timeline_value};
  submit_launch(&(brolly_order_t){sizeof(brolly_order_t), .signals = &signal, .signal_count = 1});
}

static void raw_signalling_launch(void) {
  raw_launch();
  raw(api->event_record(event, stream));
}

static void our_round_trip(void) {
  our_signalling_launch();
  must(brolly_semaphore_wait(timeline, timeline_value, BROLLY_FOREVER));
}

static void raw_round_trip(void) {
  raw_signalling_launch();
  raw(api->event_synchronize(event));
}

static void our_download(void) {
  must(brolly_direct_download(queue, pageable, brolly_buffer_address(target), LOGITS_BYTES));
}

static void raw_download(void) {
  raw(api->copy_to_host(pageable, brolly_buffer_address(target), LOGITS_BYTES, stream));
  raw(api->stream_synchronize(stream));
}

static void our_read(void) {
  must(brolly_queue_read(queue, NULL, file, 0, target, 0, file_bytes));
  must(brolly_queue_wait_idle(queue, BROLLY_FOREVER));
}

static _Atomic uint64_t next_offset;

static void raw_reader(void* slots) {
  brolly_gpu_visit_t visit;
  void* streams[2];
  must(brolly_gpu_enter(gpu, &visit));
  for (int i = 0; i < 2; i++) raw(api->stream_create(&streams[i], BROLLY_GPU_STREAM_NON_BLOCKING));
  for (int turn = 0;; turn ^= 1) {
    uint64_t offset = atomic_fetch_add(&next_offset, RAW_CHUNK_BYTES);
    if (offset >= file_bytes) break;
    size_t bytes = brolly_min(file_bytes - offset, RAW_CHUNK_BYTES);
    char* slot = (char*)slots + turn * RAW_CHUNK_BYTES;
    raw(api->stream_synchronize(streams[turn]));
    must(brolly_os_read(file->handle, offset, slot, bytes));
    raw(api->copy_to_device((char*)brolly_buffer_address(target) + offset, slot, bytes,
                            streams[turn]));
  }
  for (int i = 0; i < 2; i++) {
    raw(api->stream_synchronize(streams[i]));
    raw(api->stream_destroy(streams[i]));
  }
  brolly_gpu_leave(gpu, visit);
}

static void raw_read(void) {
  brolly_thread_t* threads[RAW_THREADS];
  next_offset = 0;
  for (size_t i = 0; i < RAW_THREADS; i++) {
    char* slots = (char*)brolly_buffer_address(pinned) + i * 2 * RAW_CHUNK_BYTES;
    must(brolly_thread_start("reader", raw_reader, slots, &threads[i]));
  }
  for (int i = 0; i < RAW_THREADS; i++) brolly_thread_join(threads[i]);
}

static int compare_times(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

// The two sides take turns in short bursts, so that neither fills the stream or has it warmer.
static void compare(const char* name, void (*ours)(void), void (*theirs)(void), int samples,
                    int burst, double unit_ns) {
  static double times[2][SAMPLES];
  for (int first = -burst; first < samples; first += burst) {
    for (int side = 0; side < 2; side++) {
      for (int i = first; i < first + burst && i < samples; i++) {
        uint64_t start = brolly_now();
        (side ? theirs : ours)();
        if (i >= 0) times[side][i] = (double)(brolly_now() - start) / unit_ns;
      }
      must(brolly_queue_wait_idle(queue, BROLLY_FOREVER));
      raw(api->stream_synchronize(stream));
    }
  }
  printf("%-32s", name);
  for (int side = 0; side < 2; side++) {
    qsort(times[side], samples, sizeof(double), compare_times);
    printf(" %10.2f %10.2f", times[side][samples / 2], times[side][samples * 99 / 100]);
  }
  printf("\n");
}

static void load_kernel(brolly_device_t* device, const char* path) {
  static char code[1 << 20];
  FILE* source = fopen(path, "rb");
  if (!source) fail(brolly_error(BROLLY_NOT_FOUND, "cannot open %s", path));
  brolly_executable_t* executable;
  must(brolly_executable_load(device, code, fread(code, 1, sizeof(code), source), &executable));
  must(brolly_kernel_find(executable, "test_affine", &kernel));
  brolly_executable_release(executable);
  fclose(source);
}

int main(int count, char** arguments) {
  if (count != 4) fail(brolly_error(BROLLY_INVALID_ARGUMENT, "runtime_bench cuda|hip CODE FILE"));
  bool cuda = strcmp(arguments[1], "cuda") == 0;
  brolly_device_desc_t desc = {sizeof(desc), cuda ? BROLLY_BACKEND_CUDA : BROLLY_BACKEND_HIP};
  brolly_device_t* device;
  must(brolly_device_open(&desc, &device));
  must(brolly_queue_create(device, NULL, &queue));
  must(brolly_semaphore_create(0, &timeline));
  must(brolly_file_open(arguments[3], BROLLY_ACCESS_READ, 0, &file));
  must(brolly_file_bytes(file, &file_bytes));
  brolly_buffer_desc_t memory = {sizeof(memory), file_bytes + LOGITS_BYTES};
  must(brolly_buffer_allocate(device, &memory, &target));
  memory.bytes = RAW_CHUNK_BYTES * 2 * RAW_THREADS;
  memory.kind = BROLLY_MEMORY_HOST;
  must(brolly_buffer_allocate(device, &memory, &pinned));
  load_kernel(device, arguments[2]);
  pageable = malloc(LOGITS_BYTES);

  // Like an application that uses the driver itself, this thread keeps the device current.
  brolly_gpu_visit_t visit;
  gpu = brolly_gpu(device->context);
  api = &gpu->api;
  stream = brolly_queue_native_stream(queue);
  must(brolly_gpu_enter(gpu, &visit));
  raw(api->event_create(&event, BROLLY_GPU_EVENT_DISABLE_TIMING));
  allocate_async = (int (*)(void**, size_t, void*))brolly_library_symbol(
      api->library, cuda ? "cuMemAllocAsync" : "hipMallocAsync");

  printf("%-32s %10s %10s %10s %10s\n", brolly_device_info(device)->name, "brolly", "p99", "driver",
         "p99");
  if (allocate_async) {
    compare("allocate and free, ns", our_pairs, raw_pairs, SAMPLES, 100, PAIRS_PER_SAMPLE);
  }
  compare("launch, us", our_launch, raw_launch, SAMPLES, 100, 1e3);
  compare("launch and signal, us", our_signalling_launch, raw_signalling_launch, SAMPLES, 100, 1e3);
  compare("launch and wait, us", our_round_trip, raw_round_trip, SAMPLES, 100, 1e3);
  compare("download 256 KiB, us", our_download, raw_download, SAMPLES, 100, 1e3);
  compare("file to device, ms a GB", our_read, raw_read, 9, 1, (double)file_bytes / 1e3);
  return 0;
}
