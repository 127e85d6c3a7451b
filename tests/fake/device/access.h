// How the scheduler keeps the memory checks informed.
#ifndef BROLLY_TESTS_FAKE_DEVICE_ACCESS_H_
#define BROLLY_TESTS_FAKE_DEVICE_ACCESS_H_

#include "tests/fake/device/executor.h"

#define FAKE_MAX_CLUSTER_THREADS 2048
#define FAKE_STACK_BYTES ((size_t)128 << 10)

// A copy of the arguments, then the threads' stacks. Kernels use these unchecked.
#define FAKE_PRIVATE_BYTES ((FAKE_MAX_CLUSTER_THREADS + 1) * FAKE_STACK_BYTES)
extern unsigned char* fake_private_memory;

extern int fake_current_thread;

void fake_access_begin_grid(const fake_grid_t* grid, const fake_arena_t* arena);
void fake_access_begin_block(void);
void fake_access_block_barrier(void);
// Every collective comes after the wave's earlier reads, but only a barrier publishes its writes.
void fake_access_collective(int wave, bool is_barrier);

// For each wave, the time before which its accesses are ordered ahead of the clock's holder.
typedef struct fake_clock_t {
  uint32_t times[FAKE_MAX_THREADS / FAKE_WAVE_SIZE];
} fake_clock_t;

// The current wave adds what it has done and seen to a clock, or learns what the clock holds.
void fake_access_release(fake_clock_t* clock);
void fake_access_acquire(const fake_clock_t* clock);

// Bytes on their way to shared memory.
typedef struct fake_copy_t {
  unsigned char bytes[16];
  unsigned char* target;
  uint32_t size;
  uint32_t group;
} fake_copy_t;

// Checks both ranges, as one access each, and poisons the target.
void fake_access_start_copy(void* target, const void* source, size_t size, size_t source_size,
                            const void* site);
// Takes the current thread's oldest copy in flight, if there is one, for a barrier to land.
bool fake_access_take_copy(fake_copy_t* out_copy);
// Every thread may then read the target.
void fake_access_land_for_all(const fake_copy_t* copy);

// A checked read by the current thread, at an address from fake_shared_address.
const void* fake_access_read_shared(uint32_t address, size_t size);

// Returns NULL, or what the block left undone.
const char* fake_access_end_block(void);

#endif  // BROLLY_TESTS_FAKE_DEVICE_ACCESS_H_
