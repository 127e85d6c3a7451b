// How the scheduler keeps the memory checks informed.
#ifndef BROLLY_TESTS_FAKE_DEVICE_ACCESS_H_
#define BROLLY_TESTS_FAKE_DEVICE_ACCESS_H_

#include "tests/fake/device/executor.h"

#define FAKE_STACK_BYTES ((size_t)128 << 10)

// A copy of the arguments, then the threads' stacks. Kernels use these unchecked.
#define FAKE_PRIVATE_BYTES ((FAKE_MAX_THREADS + 1) * FAKE_STACK_BYTES)
extern unsigned char* fake_private_memory;

extern int fake_current_thread;

void fake_access_begin_grid(const fake_grid_t* grid, const fake_arena_t* arena);
void fake_access_begin_block(void);
void fake_access_block_barrier(void);
// Every collective comes after the wave's earlier reads, but only a barrier publishes its writes.
void fake_access_collective(int wave, bool is_barrier);
// Returns NULL, or what the block left undone.
const char* fake_access_end_block(void);

#endif  // BROLLY_TESTS_FAKE_DEVICE_ACCESS_H_
