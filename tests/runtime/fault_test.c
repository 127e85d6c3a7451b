// Fails the first call, then the second, and so on, through a run that uses every kind of object.
#include <stdio.h>

#include "src/base/status.h"
#include "tests/runtime/harness.h"

#define BYTES (4 * KIB)

typedef struct scene_t {
  const char* path;
  brolly_device_t* device;
  brolly_queue_t* queues[2];
  brolly_semaphore_t* timeline;
  brolly_pool_t* pools[2];
  brolly_file_t* file;
  brolly_kernel_t* kernel;
  brolly_buffer_t *pooled[2], *view, *result;
} scene_t;

static brolly_status_t build_scene(scene_t* scene) {
  brolly_device_desc_t device_desc = {sizeof(device_desc), settings.backend, 0, 1};
  BROLLY_TRY(brolly_device_open(&device_desc, &scene->device));
  brolly_queue_desc_t queue_desc = {sizeof(queue_desc), .cpu_threads = 2};
  bool vendor = brolly_device_info(scene->device)->vendor_pool_kinds;
  for (int i = 0; i < 2; i++) {
    brolly_pool_desc_t desc = {sizeof(desc), .flags = i && vendor ? BROLLY_POOL_VENDOR : 0};
    BROLLY_TRY(brolly_queue_create(scene->device, &queue_desc, &scene->queues[i]));
    BROLLY_TRY(brolly_pool_create(scene->device, &desc, &scene->pools[i]));
  }
  BROLLY_TRY(brolly_semaphore_create(0, &scene->timeline));
  BROLLY_TRY(brolly_file_open(scene->path, 0, BROLLY_FILE_SYNC, &scene->file));
  BROLLY_TRY(load_kernel(scene->device, "test_affine", &scene->kernel));
  brolly_buffer_desc_t desc = {sizeof(desc), BYTES, BROLLY_MEMORY_HOST};
  return brolly_buffer_allocate(scene->device, &desc, &scene->result);
}

// Every step waits for the one before, so success at the end vouches for them all.
static brolly_status_t play_scene(scene_t* scene) {
  brolly_queue_t *first = scene->queues[0], *second = scene->queues[1];
  brolly_semaphore_t* timeline = scene->timeline;
  brolly_buffer_t** pooled = scene->pooled;
#define STEP(number) ORDER(timeline, number, timeline, (number) + 1)
  BROLLY_TRY(brolly_queue_allocate(first, STEP(1), scene->pools[0], 2 * BYTES, &pooled[0]));
  BROLLY_TRY(brolly_buffer_view(pooled[0], BYTES, BYTES, 0, &scene->view));
  BROLLY_TRY(brolly_queue_read(first, STEP(2), scene->file, 0, scene->view, 0, BYTES));
  BROLLY_TRY(brolly_semaphore_signal(timeline, 1));
  BROLLY_TRY(launch_affine(second, STEP(3), scene->kernel, scene->view, 1, 1));
  BROLLY_TRY(brolly_queue_allocate(second, STEP(4), scene->pools[1], BYTES, &pooled[1]));
  BROLLY_TRY(brolly_queue_copy(first, STEP(5), scene->view, 0, pooled[1], 0, BYTES));
  BROLLY_TRY(brolly_queue_copy(first, STEP(6), pooled[1], 0, scene->result, 0, BYTES));
  BROLLY_TRY(brolly_queue_write(second, STEP(7), pooled[1], 0, scene->file, BYTES, BYTES));
  BROLLY_TRY(brolly_queue_free(second, STEP(8), pooled[0]));
  BROLLY_TRY(brolly_queue_free(first, STEP(9), pooled[1]));
#undef STEP
  return WAIT(timeline, 10);
}

// Either the run reports a failure or its result is right, and nothing leaks either way.
static bool run_scene(const char* path) {
  scene_t scene = {path};
  brolly_status_t status = build_scene(&scene);
  if (!status) status = play_scene(&scene);
  const uint32_t* result = brolly_buffer_address(scene.result);
  for (uint32_t i = 0; !status && i < BYTES / 4; i++) CHECK(result[i] == i + 1);
  brolly_status_free(status);
  brolly_device_release(scene.device);
  brolly_semaphore_release(scene.timeline);
  brolly_file_release(scene.file);
  brolly_kernel_release(scene.kernel);
  brolly_buffer_release(scene.view);
  brolly_buffer_release(scene.result);
  for (int i = 0; i < 2; i++) {
    brolly_pool_release(scene.pools[i]);
    brolly_buffer_release(scene.pooled[i]);
    brolly_queue_release(scene.queues[i]);
  }
  return !status;
}

// A persistent fault also fails every call made while cleaning up.
static void sweep(void (*fail_call)(uint64_t, bool), uint64_t (*count_failures)(void)) {
  close_fixture();
  char path[] = P_tmpdir "/brolly-sweep-XXXXXX";
  int descriptor = mkstemp(path);
  for (uint32_t i = 0; i < BYTES / 4; i++) CHECK(write(descriptor, &i, 4) == 4);
  close(descriptor);
  for (int persistent = 0; persistent < 2; persistent++) {
    uint64_t nth = 0;
    bool succeeded;
    do {
      fail_call(++nth, persistent);
      succeeded = run_scene(path);
      fail_call(0, false);
      check_for_leaks();
    } while (count_failures());
    CHECK(succeeded && nth > 20);
  }
  unlink(path);
}

TEST(stress_02_system_faults) {
  sweep(fail_system_call, failed_system_calls);
}

TEST(stress_02_driver_faults) {
  if (settings.fake) {
    sweep(settings.fake->fail_call, settings.fake->count_failed_calls);
  } else {
    skip();  // no other driver can be made to fail
  }
}

TEST(stress_01_a_device_without_vendor_pools) {
  if (is_hardware()) skip();  // it has them
  close_fixture();
  if (settings.fake) settings.fake->set_behaviour(&(fake_gpu_behaviour_t){.no_pools = true});
  brolly_device_t* plain;
  brolly_pool_t* pool;
  OK(brolly_device_open(&(brolly_device_desc_t){sizeof(brolly_device_desc_t), settings.backend},
                        &plain));
  CHECK(brolly_device_info(keep(plain))->vendor_pool_kinds == 0);
  brolly_pool_desc_t desc = {sizeof(desc), .flags = BROLLY_POOL_VENDOR};
  FAILS_SAYING(brolly_pool_create(plain, &desc, &pool), BROLLY_UNSUPPORTED, "leave out");
}

TEST(a_block_beyond_the_launch_bounds_spares_the_device) {
  if (settings.backend == BROLLY_BACKEND_CPU) return;
  brolly_buffer_t* word = new_word(1);
  affine_t arguments = {brolly_buffer_address(word), 1, 2, 0};
  brolly_launch_desc_t desc = {.size = sizeof(desc),
                               .kernel = affine_kernel(),
                               .grid = {1},
                               .threads = 2 * AFFINE_THREADS,
                               .arguments = &arguments,
                               .argument_bytes = sizeof(arguments)};
  OK(brolly_queue_launch(queue, NULL, &desc));
  FAILS(IDLE(queue), BROLLY_DRIVER_ERROR);
  OK(affine(queue, NULL, word, 3, 0));
  OK(IDLE(queue));
  CHECK(first_word(word) == 3);
}
