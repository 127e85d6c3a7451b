// Races, depth, pressure and budgets.
#include <stdio.h>
#include <time.h>

#include "src/base/os.h"
#include "src/drivers/gpu.h"
#include "src/runtime/device.h"
#include "tests/runtime/harness.h"

#define CHAIN_QUEUES 64

typedef struct chain_t {
  brolly_queue_t* queues[CHAIN_QUEUES];
  brolly_buffer_t* word;
  brolly_semaphore_t* timeline;
  atomic_bool finished;
} chain_t;

// All of these may make a driver wait for the whole device.
static void disturb_the_driver(void) {
  brolly_buffer_t* buffer;
  brolly_queue_t* made;
  brolly_kernel_t* kernel;
  for (int kind = 0; kind < 2; kind++) {
    OK(brolly_buffer_allocate(
        device, &(brolly_buffer_desc_t){sizeof(brolly_buffer_desc_t), 4, kind}, &buffer));
    brolly_buffer_release(buffer);
  }
  OK(brolly_queue_create(device, NULL, &made));
  OK(load_kernel(device, "test_affine", &kernel));
  OK(brolly_queue_allocate(made, NULL, NULL, 4, &buffer));
  OK(launch_affine(made, NULL, kernel, buffer, 1, 1));
  OK(IDLE(made));
  brolly_kernel_release(kernel);
  brolly_buffer_release(buffer);
  brolly_queue_release(made);
}

static void submit_in_reverse(int index, void* context) {
  chain_t* chain = context;
  while (index && !chain->finished) disturb_the_driver();
  if (index) return;
  uint32_t expected = 0;
  for (uint64_t round = 0; round < scaled(3, 20, 1000); round++) {
    uint64_t base = round * (CHAIN_QUEUES + 1) + 1;
    for (int i = CHAIN_QUEUES; i--;) {
      OK(affine(chain->queues[i], ORDER(chain->timeline, base + i, chain->timeline, base + i + 1),
                chain->word, 3, i));
    }
    for (int i = 0; i < CHAIN_QUEUES; i++) expected = expected * 3 + i;
    OK(brolly_semaphore_signal(chain->timeline, base));
    OK(WAIT(chain->timeline, base + CHAIN_QUEUES));
    CHECK(first_word(chain->word) == expected);
  }
  chain->finished = true;
}

TEST(stress_04_wait_before_signal) {
  chain_t chain = {.word = new_word(0), .timeline = new_semaphore()};
  for (int i = 0; i < CHAIN_QUEUES; i++) chain.queues[i] = new_queue(0);
  make_hostile(true);
  run_threads(2, submit_in_reverse, &chain);
}

static void play_ping_pong(int side, void* timeline) {
  for (uint64_t i = side; i < 2 * scaled(500, 20000, 1000000); i += 2) {
    OK(WAIT(timeline, i));
    OK(brolly_semaphore_signal(timeline, i + 1));
  }
}

TEST(stress_05_ping_pong) {
  run_threads(2, play_ping_pong, new_semaphore());
  brolly_semaphore_t* timeline = new_semaphore();
  for (uint64_t i = 0; i < 2 * scaled(300, 20000, 1000000); i += 2) {
    OK(brolly_queue_barrier(queue, ORDER(timeline, i + 1, timeline, i + 2)));
    OK(brolly_queue_barrier(queue, NULL));
    OK(brolly_semaphore_signal(timeline, i + 1));
    OK(WAIT(timeline, i + 2));
  }
}

static void wait_in_a_crowd(int index, void* timeline) {
  if (index == 255) OK(brolly_queue_barrier(queue, SIGNAL(timeline, 1)));
  OK(WAIT(timeline, 1));
}

TEST(stress_05_a_crowd_of_waiters) {
  run_threads(256, wait_in_a_crowd, new_semaphore());
}

static void race_any(int index, void* context) {
  const brolly_timepoint_t* points = context;
  if (index == 1) OK(brolly_semaphore_signal(points[0].semaphore, 1));
  if (index == 2) OK(brolly_semaphore_fail(points[1].semaphore, BROLLY_IO_ERROR, "lost"));
  size_t decider;
  brolly_status_t status = brolly_semaphore_wait_any(points, 2, index ? 0 : 50000, &decider);
  if (!index && brolly_status_code(status) == BROLLY_TIMED_OUT) return;
  FAILS(status, decider ? BROLLY_IO_ERROR : BROLLY_OK);
  CHECK(index != 1 || decider == 0);
}

TEST(stress_05_any_races_signal_failure_and_timeout) {
  for (uint64_t i = 0; i < scaled(30, 100, 10000); i++) {
    brolly_timepoint_t points[2] = {{.value = 1}, {.value = 1}};
    for (int j = 0; j < 2; j++) OK(brolly_semaphore_create(0, &points[j].semaphore));
    run_threads(3, race_any, points);
    for (int j = 0; j < 2; j++) brolly_semaphore_release(points[j].semaphore);
  }
}

static void fail_the_root(int index, void* root) {
  OK(brolly_semaphore_fail(root, index ? BROLLY_IO_ERROR : BROLLY_INTERNAL, "the root"));
}

// Runs on threads with small stacks, where recursion would overflow.
static void fail_many(uint32_t count, bool chained) {
  brolly_queue_t* queues[] = {new_queue(count), new_queue(count), new_queue(count)};
  brolly_semaphore_t* root = new_semaphore();
  brolly_timepoint_t* points = calloc(count, sizeof(*points));
  for (uint32_t i = 0; i < count; i++) {
    OK(brolly_semaphore_create(0, &points[i].semaphore));
    brolly_semaphore_t* awaited = i && chained ? points[i - 1].semaphore : root;
    OK(brolly_queue_barrier(queues[i % 3], ORDER(awaited, 1, points[i].semaphore, 1)));
  }
  run_threads(2, fail_the_root, root);
  brolly_status_t winner = WAIT(root, 1);
  for (uint32_t i = 0; i < count; i++) {
    FAILS_SAYING(WAIT(points[i].semaphore, 1), brolly_status_code(winner), "the root");
    brolly_semaphore_release(points[i].semaphore);
  }
  brolly_status_free(winner);
  free(points);
}

TEST(stress_06_failure_depth) {
  fail_many(scaled(10000, 100000, 100000), true);
  fail_many(scaled(1000, 10000, 10000), false);
}

// The cancel comes at a random moment: while the read is parked, waits for a thread behind another
// queue's, is between chunks or is finishing.
TEST(stress_07_cancel_races) {
  close_fixture();
  open_fixture(1);
  const uint64_t bytes = 3 * MIB / 2;
  brolly_file_t* file = open_file(pattern_path(bytes), BROLLY_ACCESS_READ, 0);
  brolly_buffer_t* elsewhere = new_buffer(BROLLY_MEMORY_DEVICE, bytes);
  brolly_buffer_t* targets[] = {new_buffer(BROLLY_MEMORY_DEVICE, bytes),
                                new_buffer(BROLLY_MEMORY_HOST, bytes)};
  brolly_semaphore_t* go = new_semaphore();
  brolly_queue_t* eraser = new_queue(0);
  uint64_t seed = 7, cancellations = 0;
  for (uint64_t race = 1; race <= scaled(25, 500, 50000); race++) {
    brolly_buffer_t* target = targets[race % 2];
    brolly_semaphore_t* done;
    OK(brolly_semaphore_create(0, &done));
    if (race % 5 == 1) OK(brolly_queue_read(other_queue, NULL, file, 0, elsewhere, 0, bytes));
    OK(brolly_queue_read(queue, ORDER(go, race, done, 1), file, 0, target, 0, bytes));
    if (race % 5) OK(brolly_semaphore_signal(go, race));
    if (race % 5 > 1) usleep(draw(&seed, 1 << draw(&seed, 11)));
    brolly_queue_cancel(queue, BROLLY_ALL_OPERATIONS);
    brolly_status_t status = WAIT(done, 1);
    brolly_semaphore_release(done);
    cancellations += status != NULL;
    if (status) FAILS(status, BROLLY_CANCELLED);
    if (!status) CHECK(holds_pattern(target, bytes - KIB, KIB, bytes - KIB));
    OK(fill_words(eraser, NULL, target, 0));
    OK(IDLE(eraser));
    OK(IDLE(other_queue));
    OK(IDLE(queue));
    if (settings.fake) settings.fake->run_pending();
    for (uint64_t offset = 0, word = 0; offset < bytes; offset += bytes / 6) {
      read_back(target, offset, &word, sizeof(word));
      CHECK(word == 0);
    }
  }
  CHECK(cancellations >= 5);
}

#define PRODUCERS 32
#define PIECE_BYTES 1000

typedef struct pressure_t {
  brolly_queue_t* narrow;
  uint8_t* pattern;
  brolly_buffer_t* target;
  atomic_int released;
} pressure_t;

static uint64_t transfers_per_producer(void) {
  return scaled(8, 100, 100000 / PRODUCERS);
}

static void produce(int index, void* context) {
  pressure_t* pressure = context;
  for (uint64_t i = transfers_per_producer(); i--;) {
    brolly_file_t* file;
    brolly_buffer_t* view;
    uint64_t offset = (uint64_t)index * PIECE_BYTES;
    OK(brolly_file_wrap_memory(pressure->pattern + offset, 2 * PIECE_BYTES, BROLLY_ACCESS_READ,
                               count_release, &pressure->released, &file));
    OK(brolly_buffer_view(pressure->target, offset, PIECE_BYTES, 0, &view));
    OK(brolly_queue_read(pressure->narrow, PATIENTLY, file, i % PIECE_BYTES, view, 0, PIECE_BYTES));
    brolly_file_release(file);
    brolly_buffer_release(view);
  }
}

TEST(stress_08_pressure) {
  close_fixture();
  open_fixture(1);
  const uint64_t bytes = PRODUCERS * PIECE_BYTES;
  pressure_t pressure = {new_queue(1), new_pattern(2 * bytes),
                         new_buffer(BROLLY_MEMORY_DEVICE, bytes)};
  first_word(pressure.target);
  uint64_t driver_allocations = counter("driver_allocations");
  int64_t allocations = allocations_alive();
  run_threads(PRODUCERS, produce, &pressure);
  OK(IDLE(pressure.narrow));
  wait_for_count(&pressure.released, PRODUCERS * transfers_per_producer());
  CHECK(holds_pattern(pressure.target, 0, bytes, 0));
  CHECK(counter("driver_allocations") == driver_allocations);
  CHECK(allocations_alive() < allocations + 10);
}

TEST(stress_11_shutdowns) {
  for (uint64_t i = 0; i < scaled(10, 10, 1000); i++) {
    brolly_semaphore_t* never = new_semaphore();
    brolly_buffer_t* buffer;
    OK(brolly_queue_allocate(queue, NULL, new_pool(BROLLY_MEMORY_DEVICE, 0, 0), 64 * KIB, &buffer));
    OK(brolly_queue_read(queue, NULL, new_memory_file(new_pattern(64 * KIB), 64 * KIB, 0), 0,
                         keep(buffer), 0, 64 * KIB));
    OK(affine(other_queue, SIGNAL(new_semaphore(), 1), new_word(0), 1, 1));
    OK(brolly_queue_free(queue, i % 2 ? AFTER(never, 1) : NULL, buffer));
    close_fixture();
    open_fixture(1);
  }
}

// An application captures a stream of its own, in the strictest mode, while our threads poll.
TEST(stress_11_captures) {
  if (!is_hardware()) skip();  // only a real driver has captures
  const brolly_gpu_t* gpu = brolly_gpu(device->context);
  bool cuda = brolly_gpu_is_cuda(gpu);
  int (*begin)(void*, int) = (int (*)(void*, int))brolly_library_symbol(
      gpu->api.library, cuda ? "cuStreamBeginCapture_v2" : "hipStreamBeginCapture");
  int (*end)(void*, void**) = (int (*)(void*, void**))brolly_library_symbol(
      gpu->api.library, cuda ? "cuStreamEndCapture" : "hipStreamEndCapture");
  brolly_semaphore_t* timeline = new_semaphore();
  brolly_buffer_t* word = new_word(0);
  void *stream, *graph;
  brolly_gpu_visit_t visit;
  OK(brolly_gpu_enter(gpu, &visit));
  OK(BROLLY_API_CALL(&gpu->api, stream_create, &stream, BROLLY_GPU_STREAM_NON_BLOCKING));
  for (uint64_t i = 1; i <= 1000; i++) {
    OK(affine(queue, SIGNAL(timeline, i), word, 1, 1));
    CHECK(begin(stream, 0) == 0 && gpu->api.fill8(brolly_buffer_address(word), 0, 4, stream) == 0);
    usleep(200);
    CHECK(end(stream, &graph) == 0 && gpu->api.graph_destroy(graph) == 0);
  }
  OK(BROLLY_API_CALL(&gpu->api, stream_destroy, stream));
  brolly_gpu_leave(gpu, visit);
  OK(WAIT(timeline, 1000));
  CHECK(first_word(word) == 1000);
}

static void mixed_load(brolly_semaphore_t* timeline, brolly_file_t* file) {
  uint64_t now = value_of(timeline);
  brolly_buffer_t* buffer;
  OK(brolly_queue_allocate(queue, NULL, NULL, 4 * (1 + now % 61), &buffer));
  OK(brolly_queue_read(queue, SIGNAL(timeline, now + 1), file, 0, buffer, 0, 4));
  OK(affine(other_queue, AFTER(timeline, now + 1), buffer, 1, 1));
  OK(brolly_queue_free(other_queue, SIGNAL(timeline, now + 2), buffer));
  brolly_buffer_release(buffer);
  OK(WAIT(timeline, now + 2));
}

// SOAK_SECONDS sets the length at the full scale.
TEST(stress_12_soak) {
  const char* chosen = brolly_environment("SOAK_SECONDS");
  uint64_t milliseconds = scaled(100, 1000, chosen ? 1000 * strtoull(chosen, NULL, 10) : 3600000);
  brolly_semaphore_t* timeline = new_semaphore();
  brolly_file_t* file = new_memory_file(new_pattern(4), 4, 0);
  for (int i = 0; i < 20; i++) mixed_load(timeline, file);
  int64_t allocations = allocations_alive();
  uint64_t driver_allocations = counter("driver_allocations");
  for (uint64_t end = brolly_deadline_after(milliseconds * MILLISECOND); brolly_now() < end;) {
    feed_watchdog();
    mixed_load(timeline, file);
  }
  CHECK(allocations_alive() < allocations + 10);
  CHECK(counter("driver_allocations") == driver_allocations);
}

TEST(stress_12_budgets) {
  brolly_semaphore_t *timeline = new_semaphore(), *go = new_semaphore();
  brolly_buffer_t *word = new_word(0), *buffer;
  // The first round has more in flight than any later one, so it warms every cache.
  uint64_t allocations = 0;
  for (uint64_t round = 1, now = 0; round <= 20; round++) {
    if (round == 1) stall(queue);
    for (int i = 0; i < (round == 1 ? 8 : 1); i++) {
      OK(brolly_queue_allocate(queue, NULL, NULL, KIB, &buffer));
      now++;
      OK(affine(queue, ORDER(go, 0, timeline, now), word, 1, 1));
      OK(brolly_queue_free(queue, NULL, buffer));
      brolly_buffer_release(buffer);
    }
    resume();
    OK(IDLE(queue));
    if (round == 1) allocations = allocations_made();
  }
  CHECK(allocations_made() == allocations);

  OK(brolly_queue_barrier(queue, AFTER(go, 1)));
  usleep(100000);
  uint64_t start = brolly_now();
  clock_t used = clock();
  usleep(scaled(300000, 1500000, 3000000));
  CHECK((double)(clock() - used) / CLOCKS_PER_SEC < 0.01 * (double)(brolly_now() - start) / 1e9);
}
