// The fixture, and the helpers that tests build on.
#include "tests/runtime/harness.h"

#include <stdio.h>

#include "src/runtime/object.h"

#define MAX_KEPT 1024

brolly_device_t* device;
brolly_queue_t* queue;
brolly_queue_t* other_queue;

static struct {
  brolly_queue_t* reading_queue;
  brolly_kernel_t* affine;
  brolly_kernel_t* gate;
  brolly_buffer_t* gate_word;
  brolly_queue_t* stalled;
  void* objects[MAX_KEPT];
  size_t object_count;
  void* memory[MAX_KEPT];
  size_t memory_count;
  char path[256];
} fixture;

uint64_t scaled(uint64_t quick, uint64_t hardware, uint64_t full) {
  return (uint64_t[]){quick, hardware, full}[settings.scale];
}

uint64_t draw(uint64_t* seed, uint64_t limit) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (*seed >> 24) % limit;
}

bool is_hardware(void) {
  return settings.backend != BROLLY_BACKEND_CPU && !settings.fake;
}

uint8_t pattern_byte(uint64_t offset) {
  return (uint8_t)((offset + 1) * 0x9e3779b97f4a7c15U >> 56);
}

static void cpu_affine(const void* arguments, const brolly_cpu_block_t* block) {
  const affine_t* a = arguments;
  uint64_t first = (uint64_t)block->index[0] * AFFINE_THREADS;
  for (uint64_t i = first; i < first + AFFINE_THREADS && i < a->count; i++) {
    a->words[i] = a->words[i] * a->factor + a->addend;
  }
}

static void cpu_gate(const void* arguments, const brolly_cpu_block_t* block) {
  (void)block;
  while (!__atomic_load_n(((const gate_t*)arguments)->open, __ATOMIC_ACQUIRE)) usleep(100);
}

brolly_status_t load_kernel(brolly_device_t* on, const char* name, brolly_kernel_t** out_kernel) {
  if (settings.backend == BROLLY_BACKEND_CPU) {
    return brolly_kernel_from_function(on, strcmp(name, "test_gate") ? cpu_affine : cpu_gate,
                                       out_kernel);
  }
  brolly_executable_t* executable;
  BROLLY_TRY(brolly_executable_load(on, settings.code, settings.code_bytes, &executable));
  brolly_status_t status = brolly_kernel_find(executable, name, out_kernel);
  brolly_executable_release(executable);
  return status;
}

void* keep(void* object) {
  CHECK(fixture.object_count < MAX_KEPT);
  return fixture.objects[fixture.object_count++] = object;
}

void make_hostile(bool one_hardware_queue) {
  static uint64_t seed;
  if (!settings.fake) return;
  settings.fake->set_behaviour(&(fake_gpu_behaviour_t){
      .seed = ++seed, .one_hardware_queue = one_hardware_queue, .synchronising_frees = true});
}

void open_fixture(uint32_t transfer_threads) {
  make_hostile(false);
  brolly_device_desc_t desc = {sizeof(desc), settings.backend, 0, transfer_threads};
  OK(brolly_device_open(&desc, &device));
  keep(device);
  CHECK(brolly_device_info(device)->backend == settings.backend);
  OK(load_kernel(device, "test_affine", &fixture.affine));
  OK(load_kernel(device, "test_gate", &fixture.gate));
  keep(fixture.affine);
  keep(fixture.gate);
  fixture.gate_word = new_buffer(BROLLY_MEMORY_SHARED, sizeof(uint32_t));
  queue = new_queue(0);
  other_queue = new_queue(0);
  fixture.reading_queue = new_queue(0);
}

void close_fixture(void) {
  fail_system_call(0, false);
  set_file_trouble(FILES_WORK);
  resume();
  // In the order made, so the device and the queues go before what was made from them.
  for (size_t i = 0; i < fixture.object_count; i++) brolly_object_release(fixture.objects[i]);
  for (size_t i = 0; i < fixture.memory_count; i++) free(fixture.memory[i]);
  if (fixture.path[0]) unlink(fixture.path);
  memset(&fixture, 0, sizeof(fixture));
  device = NULL;
  queue = other_queue = NULL;
  check_for_leaks();
}

brolly_queue_t* new_queue(uint32_t capacity) {
  brolly_queue_desc_t desc = {sizeof(desc), capacity, .cpu_threads = 3};
  brolly_queue_t* made;
  OK(brolly_queue_create(device, &desc, &made));
  return keep(made);
}

brolly_semaphore_t* new_semaphore(void) {
  brolly_semaphore_t* made;
  OK(brolly_semaphore_create(0, &made));
  return keep(made);
}

brolly_buffer_t* new_buffer(brolly_memory_kind_t kind, uint64_t bytes) {
  brolly_buffer_desc_t desc = {sizeof(desc), bytes, kind};
  brolly_buffer_t* made;
  OK(brolly_buffer_allocate(device, &desc, &made));
  return keep(made);
}

brolly_pool_t* new_pool(brolly_memory_kind_t kind, uint32_t flags, uint64_t max_bytes) {
  brolly_pool_desc_t desc = {sizeof(desc), kind, flags, max_bytes};
  brolly_pool_t* made;
  OK(brolly_pool_create(device, &desc, &made));
  return keep(made);
}

brolly_file_t* new_memory_file(void* memory, uint64_t bytes, uint32_t access) {
  brolly_file_t* made;
  OK(brolly_file_wrap_memory(memory, bytes, access, NULL, NULL, &made));
  return keep(made);
}

brolly_buffer_t* new_word(uint32_t value) {
  brolly_buffer_t* word = new_buffer(BROLLY_MEMORY_DEVICE, sizeof(value));
  OK(fill_words(fixture.reading_queue, NULL, word, value));
  CHECK(first_word(word) == value);
  return word;
}

uint8_t* new_pattern(uint64_t bytes) {
  uint8_t* memory = malloc(bytes + 1);
  CHECK(memory && fixture.memory_count < MAX_KEPT);
  for (uint64_t i = 0; i < bytes; i++) memory[i] = pattern_byte(i);
  return fixture.memory[fixture.memory_count++] = memory;
}

const char* pattern_path(uint64_t bytes) {
  if (fixture.path[0]) unlink(fixture.path);
  snprintf(fixture.path, sizeof(fixture.path), "%s/brolly \xc3\xa9 XXXXXX", P_tmpdir);
  int descriptor = mkstemp(fixture.path);
  CHECK(descriptor >= 0 && write(descriptor, new_pattern(bytes), bytes) == (ssize_t)bytes);
  close(descriptor);
  return fixture.path;
}

brolly_file_t* open_file(const char* path, uint32_t access, uint32_t flags) {
  brolly_file_t* made;
  OK(brolly_file_open(path, access, flags, &made));
  return keep(made);
}

brolly_status_t launch_affine(brolly_queue_t* on, const brolly_order_t* order,
                              brolly_kernel_t* kernel, brolly_buffer_t* buffer, uint32_t factor,
                              uint32_t addend) {
  affine_t arguments = {brolly_buffer_address(buffer), brolly_buffer_bytes(buffer) / 4, factor,
                        addend};
  brolly_launch_desc_t desc = {.size = sizeof(desc),
                               .kernel = kernel,
                               .grid = {brolly_ceil_div(arguments.count, AFFINE_THREADS)},
                               .threads = AFFINE_THREADS,
                               .arguments = &arguments,
                               .argument_bytes = sizeof(arguments),
                               .buffers = &buffer,
                               .buffer_count = 1};
  return brolly_queue_launch(on, order, &desc);
}

brolly_kernel_t* affine_kernel(void) {
  return fixture.affine;
}

brolly_status_t affine(brolly_queue_t* on, const brolly_order_t* order, brolly_buffer_t* buffer,
                       uint32_t factor, uint32_t addend) {
  return launch_affine(on, order, fixture.affine, buffer, factor, addend);
}

brolly_status_t fill_words(brolly_queue_t* on, const brolly_order_t* order, brolly_buffer_t* buffer,
                           uint32_t word) {
  return brolly_queue_fill(on, order, buffer, 0, brolly_buffer_bytes(buffer), &word, sizeof(word));
}

void read_back(brolly_buffer_t* buffer, uint64_t offset, void* target, uint64_t bytes) {
  brolly_file_t* file;
  OK(brolly_file_wrap_memory(target, bytes, BROLLY_ACCESS_WRITE, NULL, NULL, &file));
  OK(brolly_queue_write(fixture.reading_queue, PATIENTLY, buffer, offset, file, 0, bytes));
  OK(IDLE(fixture.reading_queue));
  brolly_file_release(file);
}

uint32_t first_word(brolly_buffer_t* buffer) {
  uint32_t word;
  read_back(buffer, 0, &word, sizeof(word));
  return word;
}

bool holds_pattern(brolly_buffer_t* buffer, uint64_t offset, uint64_t bytes, uint64_t from) {
  uint8_t* copy = malloc(bytes + 1);
  read_back(buffer, offset, copy, bytes);
  uint64_t same = 0;
  while (same < bytes && copy[same] == pattern_byte(from + same)) same++;
  free(copy);
  return same == bytes;
}

uint64_t value_of(brolly_semaphore_t* semaphore) {
  uint64_t value;
  brolly_status_free(brolly_semaphore_query(semaphore, &value));
  return value;
}

brolly_pool_statistics_t statistics_of(brolly_pool_t* pool) {
  brolly_pool_statistics_t statistics = {.size = sizeof(statistics)};
  OK(brolly_pool_statistics(pool, &statistics));
  CHECK(statistics.awaiting_free_bytes <= statistics.used_bytes);
  CHECK(statistics.used_bytes <= statistics.reserved_bytes);
  CHECK(statistics.reserved_bytes <= statistics.max_bytes);
  CHECK(statistics.used_bytes <= statistics.peak_used_bytes);
  return statistics;
}

uint64_t counter(const char* name) {
  uint64_t value;
  OK(brolly_counter(name, &value));
  return value;
}

void stall(brolly_queue_t* on) {
  fixture.stalled = on;
  gate_t gate = {brolly_buffer_address(fixture.gate_word)};
  // A fake runs kernels inside the host's calls, so there the stream is paused instead.
  *gate.open = settings.fake != NULL;
  if (settings.fake) {
    settings.fake->set_behaviour(&(fake_gpu_behaviour_t){0});
    settings.fake->set_paused(brolly_queue_native_stream(on), true);
  }
  brolly_launch_desc_t desc = {.size = sizeof(desc),
                               .kernel = fixture.gate,
                               .grid = {1},
                               .threads = AFFINE_THREADS,
                               .arguments = &gate,
                               .argument_bytes = sizeof(gate),
                               .buffers = &fixture.gate_word,
                               .buffer_count = 1};
  OK(brolly_queue_launch(on, NULL, &desc));
}

void resume(void) {
  if (!fixture.stalled) return;
  if (settings.fake) {
    settings.fake->set_paused(brolly_queue_native_stream(fixture.stalled), false);
  } else {
    __atomic_store_n((uint32_t*)brolly_buffer_address(fixture.gate_word), 1, __ATOMIC_RELEASE);
  }
  fixture.stalled = NULL;
}

void count_release(void* count) {
  ++*(atomic_int*)count;
}

void wait_for_count(const atomic_int* count, int expected) {
  while (*count < expected) usleep(100);
  CHECK(*count == expected);
}
