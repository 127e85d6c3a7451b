// The engine's way in: direct calls and replay.
#include "src/runtime/direct.h"

#include "src/runtime/device.h"
#include "src/runtime/replay.h"
#include "tests/runtime/harness.h"

#define STEPS 40

typedef struct program_t {
  brolly_replay_t* replay;
  brolly_buffer_t* word;
  uint32_t expected;
  brolly_launch_t launches[STEPS];
} program_t;

static void set_step(program_t* program, int index, uint32_t addend) {
  affine_t arguments = {brolly_buffer_address(program->word), 1, 3, addend};
  program->launches[index] = (brolly_launch_t){.function = brolly_kernel_function(affine_kernel()),
                                               .grid = {1, 1, 1},
                                               .threads = AFFINE_THREADS,
                                               .argument_bytes = sizeof(arguments)};
  memcpy(program->launches[index].arguments, &arguments, sizeof(arguments));
}

static program_t* new_program(void) {
  static program_t program;
  program = (program_t){.word = new_word(0)};
  OK(brolly_replay_create(device, &program.replay));
  for (int i = 0; i < STEPS; i++) set_step(&program, i, i);
  return &program;
}

// Does not wait, so later runs patch a graph that is still queued.
static void run(program_t* program, size_t count, const uint32_t* changed, size_t changed_count) {
  OK(brolly_replay_run(program->replay, queue, program->launches, count, changed, changed_count));
  for (size_t i = 0; i < count; i++) {
    program->expected =
        program->expected * 3 + ((const affine_t*)program->launches[i].arguments)->addend;
  }
}

static void end_program(program_t* program) {
  uint32_t found;
  OK(brolly_direct_download(queue, &found, brolly_buffer_address(program->word), sizeof(found)));
  brolly_replay_destroy(program->replay);
  CHECK(found == program->expected);
}

TEST(direct_replay_costs) {
  program_t* program = new_program();
  uint64_t graphs = settings.backend != BROLLY_BACKEND_CPU;
  uint64_t builds = counter("graph.builds"), patches = counter("graph.patches");
  uint64_t replays = counter("graph.replays"), launches = counter("launches");
  for (uint32_t i = 0; i < 10; i++) {
    set_step(program, 1, 100 + i);
    run(program, STEPS, (uint32_t[]){1}, 1);
  }
  CHECK(counter("graph.builds") == builds + graphs && counter("graph.patches") == patches);
  CHECK(counter("graph.replays") == replays + 9 * graphs);
  CHECK(counter("launches") == launches + 10 * STEPS);

  // Another list in between leaves the graph in place, and one change is one patch.
  run(program, STEPS / 2, NULL, 0);
  set_step(program, 30, 999);
  run(program, STEPS, NULL, 0);
  CHECK(counter("graph.builds") == builds + graphs && counter("graph.patches") == patches + graphs);

  // An early launch that keeps changing moves out of the graph.
  for (uint32_t i = 0; i < 10; i++) {
    set_step(program, 4, 200 + i);
    run(program, STEPS, (uint32_t[]){4}, 1);
  }
  CHECK(counter("graph.builds") == builds + 2 * graphs);
  CHECK(counter("graph.patches") == patches + 3 * graphs);
  end_program(program);
}

TEST(direct_replay_follows_random_changes) {
  program_t* program = new_program();
  uint64_t seed = 1, count = STEPS;
  for (uint64_t i = 0; i < scaled(150, 2000, 10000); i++) {
    uint32_t changed[STEPS];
    if (draw(&seed, 4) == 0) count = STEPS - 4 * draw(&seed, 10);
    size_t changed_count = draw(&seed, 5) ? draw(&seed, 3) : draw(&seed, STEPS);
    for (size_t j = 0; j < changed_count; j++) {
      changed[j] = draw(&seed, count);
      set_step(program, changed[j], draw(&seed, 1000));
    }
    run(program, count, draw(&seed, 2) ? changed : NULL, changed_count);
  }
  end_program(program);
}

static void signal_or_copy(int index, void* context) {
  void** objects = context;
  if (index) {
    usleep(2000);
    OK(brolly_semaphore_signal(objects[0], 1));
  } else {
    OK(brolly_direct_fill(queue, brolly_buffer_address(objects[1]), 2, 4));
  }
}

TEST(direct_calls_follow_submitted_work) {
  void* objects[] = {new_semaphore(), new_word(0)};
  OK(fill_words(queue, AFTER(objects[0], 1), objects[1], 1));
  run_threads(2, signal_or_copy, (void*)objects);
  OK(brolly_direct_finish(queue));
  CHECK(first_word(objects[1]) == 0x02020202);
}

TEST(direct_reads_and_copies) {
  const uint64_t bytes = 3 * MIB;
  brolly_file_t* file = open_file(pattern_path(bytes), BROLLY_ACCESS_READ, 0);
  void *memory, *again;
  OK(brolly_direct_pool_allocate(device, BROLLY_MEMORY_DEVICE, bytes, &memory));
  brolly_file_range_t ranges[] = {
      {file, 5, bytes - 5, (char*)memory + 5}, {file, 9, 0, NULL}, {file, 0, 3, memory}};
  uint8_t *expected = new_pattern(bytes), *found = new_pattern(bytes);
  OK(brolly_direct_read(queue, ranges, BROLLY_COUNT_OF(ranges)));
  OK(brolly_direct_copy(queue, BROLLY_HOST_TO_DEVICE, (char*)memory + 3, expected + 3, 2));
  for (uint64_t length = 3; length <= bytes; length *= 1024) {
    memset(found, 0, length);
    OK(brolly_direct_download(queue, found, memory, length));
    CHECK(memcmp(found, expected, length) == 0);
  }
  brolly_direct_pool_free(device, BROLLY_MEMORY_DEVICE, memory);
  OK(brolly_direct_pool_allocate(device, BROLLY_MEMORY_DEVICE, bytes, &again));
  CHECK(again == memory);
  brolly_direct_pool_free(device, BROLLY_MEMORY_DEVICE, again);
}

TEST(interface_refuses_bad_arguments) {
  brolly_device_t* missing;
  brolly_queue_t* made;
  size_t size;
  char report[8];
  FAILS_SAYING(brolly_queue_barrier(NULL, NULL), BROLLY_INVALID_ARGUMENT, "brolly_queue_barrier");
  FAILS_SAYING(brolly_queue_barrier(queue, &(brolly_order_t){0}), BROLLY_INVALID_ARGUMENT, "size");
  brolly_device_desc_t desc = {sizeof(desc), settings.backend, 999};
  FAILS(brolly_device_open(&desc, &missing), BROLLY_NOT_FOUND);
  struct {
    brolly_queue_desc_t known;
    uint64_t later;
  } newer = {{sizeof(newer)}, 1};
  FAILS(brolly_queue_create(device, &newer.known, &made), BROLLY_UNSUPPORTED);
  newer.later = 0;
  OK(brolly_queue_create(device, &newer.known, &made));
  brolly_order_t* order = AFTER(new_semaphore(), 1);
  order->wait_count = BROLLY_MAX_LIST_LENGTH + 1;
  FAILS(brolly_queue_barrier(keep(made), order), BROLLY_OUT_OF_RANGE);
  brolly_launch_desc_t launch = {sizeof(launch), affine_kernel(), {1, 65536}, AFFINE_THREADS};
  FAILS(brolly_queue_launch(queue, NULL, &launch), BROLLY_OUT_OF_RANGE);
  OK(brolly_describe_devices(NULL, 0, &size));
  FAILS(brolly_describe_devices(report, sizeof(report), &size), BROLLY_OUT_OF_RANGE);
  CHECK(size > sizeof(report) && strcmp(report, "{\"versi") == 0);
}

// As when a program alternates between two output buffers.
TEST(direct_replay_patches_hold_little_memory) {
  program_t* program = new_program();
  fake_gpu_usage_t before = {0}, after = {0};
  if (settings.fake) settings.fake->get_usage(&before);
  for (uint32_t i = 0; i < 3000; i++) {
    for (int step = 4; step < 8; step++) set_step(program, step, i);
    run(program, 8, NULL, 0);
  }
  if (settings.fake) settings.fake->get_usage(&after);
  CHECK(after.device_bytes - before.device_bytes < 2 << 20);
  end_program(program);
}
