// Checks every load and store of a kernel. The compiler inserts the calls; see CMakeLists.txt.
#include "tests/fake/device/access.h"

#include <string.h>

#include "tests/fake/device/thread.h"

#define CALLER __builtin_return_address(0)
#define INLINE static inline __attribute__((always_inline))

// Shared addresses: the dynamic memory, a gap, then the static arrays of all kernels.
#define DYNAMIC_ADDRESS 1024
#define STATIC_ADDRESS (1 << 20)
#define SHARED_ADDRESSES (32 << 20)
#define MAX_COPIES_IN_FLIGHT 256

// A stamp tells who touched a byte of shared memory, and when: it is a time plus a thread's index.
// Time goes in steps of FAKE_MAX_THREADS.
typedef uint32_t stamp_t;

typedef struct copy_queue_t {
  uint32_t landed;
  uint32_t issued;
  uint32_t groups;
} copy_queue_t;

FAKE_SECTION_BOUNDS(fake_shared, "bw", unsigned char, static_begin, static_end);

#pragma GCC visibility push(hidden)
#ifdef _WIN32
extern const unsigned char library_begin[] __asm__("__ImageBase");
extern const unsigned char library_constants_end[] __asm__("__data_start__");
#else
extern const unsigned char library_begin[] __asm__("__ehdr_start");
extern const unsigned char library_constants_end[] __asm__("_edata");
#endif
#pragma GCC visibility pop

// Wider than any launch may use, so that an overrun meets nothing else.
static _Alignas(1024) unsigned char dynamic_memory[STATIC_ADDRESS];
static stamp_t written[SHARED_ADDRESSES];
static stamp_t read[SHARED_ADDRESSES];
static stamp_t now = FAKE_MAX_THREADS;
static stamp_t block_began;
static stamp_t last_block_barrier;
static stamp_t last_wave_barrier[FAKE_MAX_THREADS / FAKE_WAVE_SIZE];
static stamp_t last_collective[FAKE_MAX_THREADS / FAKE_WAVE_SIZE];

// What each wave has learnt from asynchronous barriers.
static fake_clock_t clocks[FAKE_MAX_THREADS / FAKE_WAVE_SIZE];
static fake_copy_t copies[MAX_COPIES_IN_FLIGHT][FAKE_MAX_THREADS];
static copy_queue_t copy_queues[FAKE_MAX_THREADS];

static fake_grid_t grid;
static fake_arena_t arena;
static bool has_waited;

// Before time wraps, all that is kept of the past is which bytes this block has written.
static void tick(void) {
  now += FAKE_MAX_THREADS;
  if (now < INT32_MAX) return;
  for (size_t i = 0; i < STATIC_ADDRESS + (size_t)(static_end - static_begin); ++i) {
    written[i] = written[i] >= block_began ? FAKE_MAX_THREADS : 0;
    read[i] = 0;
  }
  memset(last_wave_barrier, 0, sizeof last_wave_barrier);
  memset(last_collective, 0, sizeof last_collective);
  block_began = FAKE_MAX_THREADS;
  now = last_block_barrier = 2 * FAKE_MAX_THREADS;
}

void fake_access_begin_grid(const fake_grid_t* new_grid, const fake_arena_t* new_arena) {
  grid = *new_grid;
  arena = *new_arena;
}

void fake_access_begin_block(void) {
  tick();
  block_began = last_block_barrier = now;
  has_waited = !FAKE_NVIDIA;
  memset(clocks, 0, sizeof clocks);
  memset(copy_queues, 0, grid.kernel->threads * sizeof *copy_queues);
}

void fake_access_block_barrier(void) {
  tick();
  last_block_barrier = now;
}

void fake_access_collective(int wave, bool is_barrier) {
  tick();
  last_collective[wave] = now;
  if (is_barrier) last_wave_barrier[wave] = now;
}

static void merge_clocks(fake_clock_t* into, const fake_clock_t* from) {
  for (size_t i = 0; i < FAKE_MAX_THREADS / FAKE_WAVE_SIZE; ++i) {
    if (from->times[i] > into->times[i]) into->times[i] = from->times[i];
  }
}

void fake_access_release(fake_clock_t* clock) {
  int wave = fake_current_thread / FAKE_WAVE_SIZE;
  tick();
  merge_clocks(clock, &clocks[wave]);
  if (now > clock->times[wave]) clock->times[wave] = now;
}

void fake_access_acquire(const fake_clock_t* clock) {
  merge_clocks(&clocks[fake_current_thread / FAKE_WAVE_SIZE], clock);
}

const char* fake_access_end_block(void) {
  return has_waited ? NULL : "the block never calls wait_for_previous_kernel";
}

void fake_wait_for_previous_kernel(void) {
  has_waited = true;
}

unsigned char* fake_dynamic_shared(void) {
  return dynamic_memory + DYNAMIC_ADDRESS;
}

// Zero for a range that is not all in the block's shared memory.
INLINE size_t shared_address(uintptr_t address, size_t size) {
  size_t offset = address - (uintptr_t)fake_dynamic_shared();
  if (offset < grid.shared_bytes && offset + size <= grid.shared_bytes) {
    return DYNAMIC_ADDRESS + offset;
  }
  offset = address - (uintptr_t)static_begin;
  size_t static_bytes = (size_t)(static_end - static_begin);
  return offset < static_bytes && offset + size <= static_bytes ? STATIC_ADDRESS + offset : 0;
}

uint32_t fake_shared_address(const void* pointer) {
  size_t address = shared_address((uintptr_t)pointer, 1);
  if (!address) fake_kernel_fault(CALLER, "takes %p for its shared memory", pointer);
  return (uint32_t)address;
}

static void* shared_pointer(uint32_t address) {
  return address < STATIC_ADDRESS ? dynamic_memory + address
                                  : static_begin + (address - STATIC_ADDRESS);
}

static void poison(unsigned char* byte) {
  *byte = FAKE_POISON_BYTE((uintptr_t)byte);
}

// Whether a barrier, or an event of this thread's wave at `wave_time`, has come since the stamp.
INLINE bool is_past(stamp_t stamp, stamp_t wave_time) {
  bool same_wave = (stamp ^ (stamp_t)fake_current_thread) % FAKE_MAX_THREADS < FAKE_WAVE_SIZE;
  return (stamp < last_block_barrier) | (same_wave & (stamp < wave_time));
}

INLINE bool races(stamp_t stamp, stamp_t wave_time) {
  bool other_thread = stamp % FAKE_MAX_THREADS != (stamp_t)fake_current_thread;
  return other_thread & !is_past(stamp, wave_time);
}

// Whether an asynchronous barrier has ordered the stamp's access before this wave.
static bool is_acquired(stamp_t stamp) {
  const fake_clock_t* clock = &clocks[fake_current_thread / FAKE_WAVE_SIZE];
  return stamp < clock->times[stamp % FAKE_MAX_THREADS / FAKE_WAVE_SIZE];
}

// Shared memory is poisoned as it is read, which spares each block the cost of filling it.
__attribute__((noinline)) static void read_unsettled(size_t at, size_t size, const void* site) {
  for (size_t i = at; i < at + size; ++i) {
    if (written[i] < block_began) poison(shared_pointer((uint32_t)i));
    if (races(written[i], last_wave_barrier[fake_current_thread / FAKE_WAVE_SIZE]) &&
        !is_acquired(written[i])) {
      fake_kernel_fault(site, "reads shared memory that thread %u wrote, with no barrier between",
                        written[i] % FAKE_MAX_THREADS);
    }
  }
}

INLINE void read_shared(size_t at, size_t size, const void* site) {
  unsigned wave = (unsigned)fake_current_thread / FAKE_WAVE_SIZE;
  unsigned unsettled = 0;
  for (size_t i = 0; i < size; ++i) {
    unsettled |= (written[at + i] < block_began) | races(written[at + i], last_wave_barrier[wave]);
  }
  if (unsettled) read_unsettled(at, size, site);
  // Of concurrent readers the first is kept: a write by that one trips the later ones instead.
  stamp_t stamp = now + (stamp_t)fake_current_thread;
  stamp_t wave_time = last_collective[wave];
  unsigned any_past = 0;
  for (size_t i = 0; i < size; ++i) any_past |= is_past(read[at + i], wave_time);
  if (!any_past) return;
  for (size_t i = 0; i < size; ++i) read[at + i] = stamp;
}

__attribute__((noinline)) static void write_after_reads(size_t at, size_t size, stamp_t wave_time,
                                                        const void* site) {
  for (size_t i = at; i < at + size; ++i) {
    if (races(read[i], wave_time) && !is_acquired(read[i])) {
      fake_kernel_fault(site, "writes shared memory that another read, with no barrier between");
    }
    read[i] = 0;
  }
}

// Concurrent writes pass, since kernels let many threads store one value.
INLINE void write_shared(size_t at, size_t size, const void* site) {
  stamp_t stamp = now + (stamp_t)fake_current_thread;
  stamp_t wave_time = last_collective[(unsigned)fake_current_thread / FAKE_WAVE_SIZE];
  unsigned raced = 0;
  for (size_t i = 0; i < size; ++i) {
    raced |= races(read[at + i], wave_time);
    written[at + i] = stamp;
  }
  if (raced) write_after_reads(at, size, wave_time, site);
}

static void count_access(size_t size) {
  grid.sample->bytes += size;
  if (++grid.sample->accesses[fake_current_thread] > FAKE_SAMPLE_ACCESSES ||
      grid.sample->bytes > FAKE_SAMPLE_BYTES) {
    fake_kernel_fault(NULL, "ends the sample");
  }
}

INLINE void check_order(uintptr_t address, size_t size, bool is_write, const void* site) {
  if (grid.sample) count_access(size);
  if (is_write && !has_waited) {
    fake_kernel_fault(site, "writes global memory before wait_for_previous_kernel");
  }
  size_t offset = address - arena.base;
  if (!grid.chain || offset >= FAKE_ARENA_BYTES || (has_waited && !is_write)) return;
  for (size_t i = offset / FAKE_LINE_BYTES; i * FAKE_LINE_BYTES < offset + size; ++i) {
    if (is_write) {
      arena.chains[i] = grid.chain;
    } else if (arena.chains[i] == grid.chain) {
      fake_kernel_fault(site, "reads a running kernel's output before wait_for_previous_kernel");
    }
  }
}

__attribute__((noinline)) static void check_rare(uintptr_t address, size_t size, bool is_write,
                                                 const void* site) {
  const char* verb = is_write ? "writes" : "reads";
  if (address - (uintptr_t)dynamic_memory < sizeof dynamic_memory) {
    fake_kernel_fault(site, "%s %zu bytes at offset %td of %u bytes of dynamic shared memory", verb,
                      size, (ptrdiff_t)(address - (uintptr_t)fake_dynamic_shared()),
                      grid.shared_bytes);
  }
  if (!is_write && address >= (uintptr_t)library_begin &&
      address < (uintptr_t)library_constants_end) {
    return;
  }
  if (!arena.reach(address, size)) {
    fake_kernel_fault(site, "%s %zu bytes at %#zx, which is outside every allocation", verb, size,
                      address);
  }
  check_order(address, size, is_write, site);
}

INLINE void check(uintptr_t address, size_t size, bool is_write, const void* site) {
  if (address - (uintptr_t)fake_private_memory < FAKE_PRIVATE_BYTES || size == 0) return;
  size_t offset = address - arena.base;
  if (offset < FAKE_ARENA_BYTES &&
      offset % FAKE_GRANULE_BYTES + size <= arena.open_bytes[offset / FAKE_GRANULE_BYTES]) {
    check_order(address, size, is_write, site);
    return;
  }
  size_t at = shared_address(address, size);
  if (!at) {
    check_rare(address, size, is_write, site);
  } else if (is_write) {
    write_shared(at, size, site);
  } else {
    read_shared(at, size, site);
  }
}

#define DEFINE_CHECKS(size)                        \
  void fake_check_load##size(uintptr_t address) {  \
    check(address, size, false, CALLER);           \
  }                                                \
  void fake_check_store##size(uintptr_t address) { \
    check(address, size, true, CALLER);            \
  }
DEFINE_CHECKS(1)
DEFINE_CHECKS(2)
DEFINE_CHECKS(4)
DEFINE_CHECKS(8)
DEFINE_CHECKS(16)

static void check_range(const void* pointer, size_t size, bool is_write, const void* site) {
  check((uintptr_t)pointer, size, is_write, site);
}

void fake_check_loadN(const void* pointer, size_t size) {
  check_range(pointer, size, false, CALLER);
}

void fake_check_storeN(const void* pointer, size_t size) {
  check_range(pointer, size, true, CALLER);
}

void* fake_check_memcpy(void* target, const void* source, size_t size) {
  check_range(source, size, false, CALLER);
  check_range(target, size, true, CALLER);
  return memmove(target, source, size);
}

void* fake_check_memmove(void*, const void*, size_t) __attribute__((alias("fake_check_memcpy")));

void* fake_check_memset(void* target, int value, size_t size) {
  check_range(target, size, true, CALLER);
  return memset(target, value, size);
}

static void check_racing_read(const void* address, size_t size, const void* site) {
  bool had_waited = has_waited;
  has_waited = true;
  check_range(address, size, false, site);
  has_waited = had_waited;
}

void fake_prefetch(const void* address) {
  check_racing_read(address, 1, CALLER);
}

int32_t fake_load_racing(const int32_t* address) {
  check_racing_read(address, sizeof *address, CALLER);
  int32_t value = *address;
  size_t offset = (uintptr_t)address - arena.base;
  if (!has_waited && grid.chain && offset < FAKE_ARENA_BYTES &&
      arena.chains[offset / FAKE_LINE_BYTES] == grid.chain) {
    for (size_t i = 0; i < sizeof value; ++i) poison((unsigned char*)&value + i);
  }
  return value;
}

void fake_access_start_copy(void* target, const void* source, size_t size, size_t source_size,
                            const void* site) {
  size_t alignment = size < sizeof copies[0][0].bytes ? size : sizeof copies[0][0].bytes;
  if (((uintptr_t)target | (source_size ? (uintptr_t)source : 0) | size) % alignment ||
      source_size > size) {
    fake_kernel_fault(site, "starts a misaligned copy of %zu bytes", size);
  }
  if (!shared_address((uintptr_t)target, size) || shared_address((uintptr_t)source, 1)) {
    fake_kernel_fault(site, "starts a copy that is not from global into its shared memory");
  }
  check_range(source, source_size, false, site);
  check_range(target, size, true, site);
  for (size_t i = 0; i < size; ++i) poison((unsigned char*)target + i);
}

void fake_copy_async(void* target, const void* source, size_t size, size_t source_size) {
  copy_queue_t* queue = &copy_queues[fake_current_thread];
  if (queue->issued - queue->landed == MAX_COPIES_IN_FLIGHT) {
    fake_kernel_fault(CALLER, "has more copies in flight than the fake can hold");
  }
  fake_copy_t* copy = &copies[queue->issued++ % MAX_COPIES_IN_FLIGHT][fake_current_thread];
  fake_access_start_copy(target, source, size, source_size, CALLER);
  *copy = (fake_copy_t){.target = target, .size = (uint32_t)size, .group = queue->groups};
  if (source_size) memcpy(copy->bytes, source, source_size);
}

void fake_commit_copies(void) {
  ++copy_queues[fake_current_thread].groups;
}

void fake_wait_for_copies(int groups_left) {
  copy_queue_t* queue = &copy_queues[fake_current_thread];
  for (; queue->landed < queue->issued; ++queue->landed) {
    fake_copy_t* copy = &copies[queue->landed % MAX_COPIES_IN_FLIGHT][fake_current_thread];
    if (copy->group + (uint32_t)groups_left >= queue->groups) return;
    check_range(copy->target, copy->size, true, CALLER);
    memcpy(copy->target, copy->bytes, copy->size);
  }
}

bool fake_access_take_copy(fake_copy_t* out_copy) {
  copy_queue_t* queue = &copy_queues[fake_current_thread];
  if (queue->landed == queue->issued) return false;
  *out_copy = copies[queue->landed++ % MAX_COPIES_IN_FLIGHT][fake_current_thread];
  return true;
}

void fake_access_land_for_all(const fake_copy_t* copy) {
  size_t at = shared_address((uintptr_t)copy->target, copy->size);
  memcpy(copy->target, copy->bytes, copy->size);
  for (size_t i = at; i < at + copy->size; ++i) written[i] = block_began;
}

const void* fake_access_read_shared(uint32_t address, size_t size) {
  check_range(shared_pointer(address), size, false, NULL);
  return shared_pointer(address);
}

// What the compiler's checks of alignment and of array bounds call.
typedef struct source_place_t {
  const char* file;
  uint32_t line;
} source_place_t;

void misaligned(const source_place_t* place,
                uintptr_t address) __asm__("__ubsan_handle_type_mismatch_v1_abort");
void misaligned(const source_place_t* place, uintptr_t address) {
  fake_kernel_fault(CALLER, "uses the misaligned address %#zx at %s:%u", address, place->file,
                    place->line);
}

void out_of_bounds(const source_place_t* place) __asm__("__ubsan_handle_out_of_bounds_abort");
void out_of_bounds(const source_place_t* place) {
  fake_kernel_fault(CALLER, "indexes outside an array at %s:%u", place->file, place->line);
}

// Called before each of those two. The sanitizer's own version would not know a fiber's stack.
void before_no_return(void) __asm__("__asan_handle_no_return");
void before_no_return(void) {}
