// Promises about ranges, rights, files and imports.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/runtime/harness.h"

static brolly_buffer_t* new_view(brolly_buffer_t* parent, uint64_t offset, uint64_t bytes,
                                 uint32_t access) {
  brolly_buffer_t* view;
  OK(brolly_buffer_view(parent, offset, bytes, access, &view));
  return keep(view);
}

TEST(promise_12_ranges) {
  brolly_buffer_t *whole = new_buffer(BROLLY_MEMORY_DEVICE, 256), *refused;
  brolly_buffer_t* inner = new_view(new_view(whole, 64, 128, 0), 32, 64, 0);
  brolly_file_t* memory = new_memory_file(new_pattern(256), 256, 0);
  brolly_file_t* small = new_memory_file(new_pattern(64), 64, 0);
  const uint64_t bad[][2] = {{0, 65},         {65, 0},         {64, 1},
                             {UINT64_MAX, 2}, {2, UINT64_MAX}, {-32, 64}};
  for (size_t i = 0; i < BROLLY_COUNT_OF(bad); i++) {
    uint64_t at = bad[i][0], bytes = bad[i][1];
    FAILS(brolly_buffer_view(inner, at, bytes, 0, &refused), BROLLY_OUT_OF_RANGE);
    FAILS(brolly_queue_fill(queue, NULL, inner, at, bytes, "", 1), BROLLY_OUT_OF_RANGE);
    FAILS(brolly_queue_copy(queue, NULL, inner, at, whole, 0, bytes), BROLLY_OUT_OF_RANGE);
    FAILS(brolly_queue_copy(queue, NULL, whole, 0, inner, at, bytes), BROLLY_OUT_OF_RANGE);
    FAILS(brolly_queue_read(queue, NULL, memory, 0, inner, at, bytes), BROLLY_OUT_OF_RANGE);
    FAILS(brolly_queue_read(queue, NULL, small, at, whole, 0, bytes), BROLLY_OUT_OF_RANGE);
    FAILS(brolly_queue_write(queue, NULL, whole, 0, small, at, bytes), BROLLY_OUT_OF_RANGE);
  }
  brolly_file_t* regular = open_file(pattern_path(0), 0, 0);
  FAILS(brolly_queue_read(queue, NULL, regular, INT64_MAX, whole, 0, 1), BROLLY_OUT_OF_RANGE);
  FAILS(brolly_queue_allocate(queue, NULL, NULL, UINT64_MAX - 8, &refused), BROLLY_OUT_OF_MEMORY);
  FAILS_SAYING(brolly_queue_copy(queue, NULL, whole, 33, inner, 0, 64), BROLLY_INVALID_ARGUMENT,
               "overlap");
  FAILS(brolly_queue_fill(queue, NULL, whole, 2, 4, "abcd", 4), BROLLY_INVALID_ARGUMENT);
  FAILS(brolly_queue_fill(queue, NULL, whole, 0, 6, "abc", 3), BROLLY_INVALID_ARGUMENT);

  brolly_semaphore_t* done = new_semaphore();
  OK(brolly_queue_read(queue, NULL, memory, 0, whole, 0, 256));
  OK(brolly_queue_copy(queue, NULL, whole, 32, inner, 0, 64));
  OK(brolly_queue_copy(queue, NULL, inner, 64, inner, 64, 0));
  OK(brolly_queue_read(queue, SIGNAL(done, 1), regular, 999, inner, 64, 0));
  OK(WAIT(done, 1));
  CHECK(holds_pattern(whole, 0, 96, 0) && holds_pattern(whole, 96, 64, 32) &&
        holds_pattern(whole, 160, 96, 160));
}

TEST(promise_13_access) {
  brolly_buffer_t *whole = new_buffer(BROLLY_MEMORY_DEVICE, 16), *made;
  brolly_buffer_t* readable = new_view(whole, 0, 8, BROLLY_ACCESS_READ);
  brolly_buffer_t* writable = new_view(whole, 8, 8, BROLLY_ACCESS_WRITE);
  brolly_file_t* source = new_memory_file(new_pattern(8), 8, BROLLY_ACCESS_READ);
  brolly_file_t* sink = open_file(pattern_path(8), BROLLY_ACCESS_WRITE, 0);
  OK(brolly_queue_read(queue, NULL, source, 0, writable, 0, 8));
  OK(brolly_queue_write(queue, NULL, readable, 0, sink, 0, 8));
  FAILS(brolly_queue_read(queue, NULL, sink, 0, writable, 0, 8), BROLLY_ACCESS_DENIED);
  FAILS(brolly_queue_read(queue, NULL, source, 0, readable, 0, 8), BROLLY_ACCESS_DENIED);
  FAILS(brolly_queue_write(queue, NULL, readable, 0, source, 0, 8), BROLLY_ACCESS_DENIED);
  FAILS(brolly_queue_write(queue, NULL, writable, 0, sink, 0, 8), BROLLY_ACCESS_DENIED);
  FAILS(brolly_queue_copy(queue, NULL, writable, 0, whole, 0, 8), BROLLY_ACCESS_DENIED);
  FAILS(fill_words(queue, NULL, new_view(readable, 0, 4, 0), 0), BROLLY_ACCESS_DENIED);
  FAILS(brolly_buffer_view(readable, 0, 4, BROLLY_ACCESS_WRITE, &made), BROLLY_ACCESS_DENIED);
  FAILS(brolly_buffer_view(whole, 0, 4, 4, &made), BROLLY_INVALID_ARGUMENT);
  FAILS(affine(queue, NULL, new_buffer(BROLLY_MEMORY_HOST, 4), 1, 1), BROLLY_WRONG_USAGE);

  brolly_buffer_desc_t desc = {sizeof(desc), 8, .usage = BROLLY_USAGE_KERNEL};
  OK(brolly_buffer_allocate(device, &desc, &made));
  FAILS(brolly_queue_read(queue, NULL, source, 0, keep(made), 0, 8), BROLLY_WRONG_USAGE);
  desc.usage = 4;
  FAILS(brolly_buffer_allocate(device, &desc, &made), BROLLY_INVALID_ARGUMENT);
  OK(IDLE(queue));

  // The CPU is the only other device that is sure to exist.
  if (settings.backend == BROLLY_BACKEND_CPU) return;
  brolly_device_t* cpu;
  brolly_pool_t* pool;
  OK(brolly_device_open(&(brolly_device_desc_t){sizeof(brolly_device_desc_t)}, &cpu));
  OK(brolly_pool_default(keep(cpu), BROLLY_MEMORY_DEVICE, &pool));
  FAILS(brolly_queue_allocate(queue, NULL, pool, 8, &made), BROLLY_WRONG_DEVICE);
  brolly_pool_release(pool);
  desc.usage = 0;
  OK(brolly_buffer_allocate(cpu, &desc, &made));
  FAILS(fill_words(queue, NULL, keep(made), 0), BROLLY_WRONG_DEVICE);
}

TEST(promise_14_files) {
  const uint64_t bytes = MIB + 5;
  const char* path = pattern_path(bytes);
  brolly_file_t *file = open_file(path, 0, 0), *refused;
  brolly_buffer_t* buffer = new_buffer(BROLLY_MEMORY_DEVICE, bytes);
  uint64_t syncs = syncs_made(), length;
  set_file_trouble(FILES_STUTTER);
  OK(brolly_queue_read(queue, NULL, file, 3, buffer, 0, bytes - 3));
  OK(brolly_queue_write(queue, NULL, buffer, 0, file, bytes, bytes - 3));
  OK(brolly_queue_read(queue, NULL, file, bytes + 1, buffer, 0, bytes - 4));
  OK(IDLE(queue));
  OK(brolly_file_bytes(file, &length));
  CHECK(length == 2 * bytes - 3 && holds_pattern(buffer, 0, bytes - 4, 4) && syncs_made() == syncs);
  set_file_trouble(FILES_WORK);
  OK(brolly_queue_write(queue, NULL, buffer, 0, open_file(path, 0, BROLLY_FILE_SYNC), 0, 1));
  OK(IDLE(queue));
  CHECK(syncs_made() == syncs + 1);

  OK(brolly_queue_read(queue, NULL, file, 0, buffer, 0, 100));
  OK(IDLE(queue));
  CHECK(truncate(path, 70) == 0);
  OK(brolly_queue_read(queue, NULL, file, 0, buffer, 0, 100));
  FAILS_SAYING(IDLE(queue), BROLLY_IO_ERROR, "30 bytes at offset 70: the file ends too early");
  CHECK(unlink(path) == 0);
  FAILS_SAYING(brolly_file_open(path, 0, 0, &refused), BROLLY_NOT_FOUND, path);
  CHECK(mkfifo(path, 0600) == 0);
  FAILS(brolly_file_open(path, BROLLY_ACCESS_READ, 0, &refused), BROLLY_INVALID_ARGUMENT);
  CHECK(unlink(path) == 0);
  OK(brolly_file_bytes(open_file(path, 0, BROLLY_FILE_CREATE), &length));
  CHECK(length == 0);
}

TEST(promise_15_memory_files) {
  brolly_semaphore_t *go = new_semaphore(), *done = new_semaphore();
  brolly_buffer_t* word = new_word(0);
  static uint32_t memory[2];
  memory[0] = 1;
  brolly_file_t* file = new_memory_file(memory, sizeof(memory), 0);
  OK(brolly_queue_read(queue, ORDER(go, 1, done, 1), file, 0, word, 0, 4));
  memory[0] = 2;
  OK(brolly_semaphore_signal(go, 1));
  OK(WAIT(done, 1));
  CHECK(first_word(word) == 2);

  // A wait that is on the device and unfinished must hold the read back too.
  stall(other_queue);
  OK(brolly_queue_barrier(other_queue, SIGNAL(go, 2)));
  OK(brolly_queue_read(queue, AFTER(go, 2), file, 0, word, 0, 4));
  OK(affine(queue, NULL, word, 10, 4));
  OK(brolly_queue_write(queue, SIGNAL(done, 2), word, 0, file, 4, 4));
  usleep(2000);
  memory[0] = 3;
  resume();
  OK(WAIT(done, 2));
  CHECK(memory[1] == 34);
}

// Stands for a renderer's memory: a file that lavapipe would lay out like this, and a GPU's fake
// maps whole.
static int export_memory(uint64_t bytes, uint32_t** out_words) {
  uint64_t header[] = {0, settings.fake ? 0 : 4096};
  header[0] = header[1] + bytes;
  int descriptor = memfd_create("exported", 0);
  CHECK(write(descriptor, header, sizeof(header)) > 0 && ftruncate(descriptor, header[0]) == 0);
  *out_words = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, header[1]);
  CHECK(*out_words != MAP_FAILED);
  return descriptor;
}

static void import_bad_memory(void) {
  brolly_memory_import_desc_t desc = {sizeof(desc), BROLLY_MEMORY_HANDLE_D3D12_HEAP, .bytes = 4096};
  brolly_buffer_t* buffer;
  FAILS(brolly_buffer_import(device, &desc, &buffer), BROLLY_UNSUPPORTED);
  desc.type = BROLLY_MEMORY_HANDLE_VULKAN_FD;
  desc.handle = -1;
  FAILS(brolly_buffer_import(device, &desc, &buffer), BROLLY_INVALID_ARGUMENT);
  desc.handle = memfd_create("empty", 0);
  brolly_status_t status = brolly_buffer_import(device, &desc, &buffer);
  CHECK(status && !buffer && close(desc.handle) == 0);
  brolly_status_free(status);
  FAILS(brolly_buffer_import(device, &desc, &buffer), BROLLY_INVALID_ARGUMENT);
}

static void import_good_memory(void) {
  uint32_t* words;
  brolly_memory_import_desc_t desc = {sizeof(desc), .handle = export_memory(4096, &words), 4096};
  brolly_buffer_t *whole, *part;
  OK(brolly_buffer_import(device, &desc, &whole));
  CHECK(close(desc.handle) == 0);
  OK(brolly_buffer_view(whole, 400, 4, 0, &part));
  brolly_buffer_release(whole);
  words[100] = 1;
  OK(affine(queue, NULL, part, 10, 2));
  brolly_buffer_release(part);
  OK(IDLE(queue));
  CHECK(words[100] == 12);
  munmap(words, 4096);
}

TEST(promise_24_import_memory) {
  CHECK(brolly_device_info(device)->memory_handles == 1U << BROLLY_MEMORY_HANDLE_VULKAN_FD);
  for (uint64_t i = 0; i < scaled(20, 20, 10000); i++) {
    import_bad_memory();
    // Only a renderer can export what a real GPU takes.
    if (!is_hardware()) import_good_memory();
  }
}

TEST(promise_24_import_fence) {
  bool supported = settings.backend == BROLLY_BACKEND_CUDA;
  CHECK(brolly_device_info(device)->fence_handles == supported);
  brolly_fence_import_desc_t desc = {sizeof(desc), BROLLY_FENCE_HANDLE_D3D12, 1};
  brolly_fence_t* fence;
  FAILS(brolly_fence_import(device, &desc, &fence), BROLLY_UNSUPPORTED);
  desc.type = BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_FD;
  if (!supported) FAILS(brolly_fence_import(device, &desc, &fence), BROLLY_UNSUPPORTED);
  if (!supported || is_hardware()) return;

  brolly_buffer_t* word = new_word(1);
  uint32_t* timeline;
  desc.handle = export_memory(4096, &timeline);
  *timeline = 0;
  OK(brolly_fence_import(device, &desc, &fence));
  CHECK(close(desc.handle) == 0);
  OK(brolly_queue_wait_fence(queue, NULL, fence, 5));
  OK(affine(queue, NULL, word, 10, 2));
  OK(brolly_queue_signal_fence(queue, NULL, fence, 6));
  brolly_fence_release(fence);
  FAILS(brolly_queue_wait_idle(queue, 2 * MILLISECOND), BROLLY_TIMED_OUT);
  __atomic_store_n(timeline, 5, __ATOMIC_RELEASE);
  OK(IDLE(queue));
  CHECK(*timeline == 6 && first_word(word) == 12);
  munmap(timeline, 4096);
}

static void transfer_and_check(brolly_file_t* file, brolly_buffer_t* buffer, uint64_t bytes,
                               uint64_t from) {
  const uint64_t guard = 7;
  uint8_t edges[2];
  OK(brolly_queue_fill(queue, NULL, buffer, 0, bytes + 2 * guard, "G", 1));
  OK(brolly_queue_read(queue, NULL, file, from, buffer, guard, bytes));
  OK(IDLE(queue));
  read_back(buffer, guard - 1, &edges[0], 1);
  read_back(buffer, guard + bytes, &edges[1], 1);
  CHECK(holds_pattern(buffer, guard, bytes, from) && edges[0] == 'G' && edges[1] == 'G');
}

TEST(stress_10_file_lengths) {
  const uint64_t most = scaled(7, 70, 70) * MIB;
  const uint64_t lengths[] = {0,       1,   4095,    4096,    4097, 128 * KIB + 1,
                              MIB - 1, MIB, MIB + 1, most - 3};
  uint8_t* read_only = mmap(NULL, most, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(read_only, new_pattern(most), most);
  CHECK(mprotect(read_only, most, PROT_READ) == 0);
  brolly_file_t* files[] = {open_file(pattern_path(most), BROLLY_ACCESS_READ, 0),
                            new_memory_file(read_only, most, BROLLY_ACCESS_READ)};
  for (int kind = 0; kind < 3; kind++) {
    brolly_buffer_t* buffer = new_buffer(kind, most + 16);
    for (size_t i = 0; i < 2 * BROLLY_COUNT_OF(lengths); i++) {
      transfer_and_check(files[i % 2], buffer, lengths[i / 2], i % 3);
    }
  }
  munmap(read_only, most);
}

// The file is sparse, with the pattern around each place where 32 bits would wrap.
TEST(stress_10_huge_files) {
  const uint64_t island = 4096, places[] = {0, 2 * GIB - island / 2, 4 * GIB - island / 2};
  const uint64_t lengths[] = {2 * GIB - 1, 2 * GIB + 1, 4 * GIB + 1};
  const char* path = pattern_path(0);
  int descriptor = open(path, O_WRONLY);
  uint8_t bytes[4096];
  for (size_t i = 0; i < BROLLY_COUNT_OF(places); i++) {
    for (uint64_t j = 0; j < island; j++) bytes[j] = pattern_byte(places[i] + j);
    CHECK(pwrite(descriptor, bytes, island, places[i]) == (ssize_t)island);
  }
  close(descriptor);
  brolly_file_t* file = open_file(path, BROLLY_ACCESS_READ, 0);
  brolly_buffer_t* buffer = new_buffer(BROLLY_MEMORY_DEVICE, scaled(MIB, 4 * GIB + 1, 4 * GIB + 1));
  for (size_t i = 0; i < BROLLY_COUNT_OF(places); i++) {
    transfer_and_check(file, buffer, island, places[i]);
    if (settings.scale == SCALE_QUICK) continue;
    OK(brolly_queue_read(queue, NULL, file, 0, buffer, 0, lengths[i]));
    OK(IDLE(queue));
    CHECK(holds_pattern(buffer, 0, island, 0));
    CHECK(holds_pattern(buffer, lengths[i] - 100, 100, lengths[i] - 100));
  }
}

TEST(stress_10_file_errors) {
  const uint64_t bytes = 4 * MIB;
  const char* path = pattern_path(bytes);
  brolly_file_t* file = open_file(path, 0, 0);
  brolly_buffer_t* buffer = new_buffer(BROLLY_MEMORY_DEVICE, bytes + 16);
  set_file_trouble(FILES_GIVE_EIO);
  OK(brolly_queue_read(queue, NULL, file, 0, buffer, 0, bytes));
  FAILS_SAYING(IDLE(queue), BROLLY_IO_ERROR, "Input/output error");
  set_file_trouble(FILES_GIVE_ENOSPC);
  OK(brolly_queue_write(queue, NULL, buffer, 0, file, 0, bytes));
  FAILS_SAYING(IDLE(queue), BROLLY_IO_ERROR, "No space left");
  set_file_trouble(FILES_WORK);
  transfer_and_check(file, buffer, bytes, 0);

  brolly_semaphore_t* go = new_semaphore();
  OK(brolly_queue_read(queue, AFTER(go, 1), file, 0, buffer, 0, bytes));
  CHECK(truncate(path, bytes / 2 + 1) == 0);
  OK(brolly_semaphore_signal(go, 1));
  FAILS_SAYING(IDLE(queue), BROLLY_IO_ERROR, "ends too early");

  brolly_buffer_t* host = new_buffer(BROLLY_MEMORY_HOST, 16);
  brolly_file_t* alias = new_memory_file(brolly_buffer_address(host), 16, 0);
  FAILS(brolly_queue_read(queue, NULL, alias, 7, host, 0, 8), BROLLY_INVALID_ARGUMENT);
}
