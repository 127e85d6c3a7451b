// What a fake driver sees of a library of kernels compiled for the host. There is one such library
// for each kind of chip. It is not thread-safe.
#ifndef BROLLY_TESTS_FAKE_DEVICE_EXECUTOR_H_
#define BROLLY_TESTS_FAKE_DEVICE_EXECUTOR_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FAKE_MAX_THREADS 1024
#define FAKE_MAX_SHARED_BYTES (227 << 10)
#define FAKE_MAX_ARGUMENT_BYTES 4096
#define FAKE_ARENA_BYTES ((size_t)64 << 30)
#define FAKE_GRANULE_BYTES ((size_t)256 << 10)
#define FAKE_LINE_BYTES 16

// As a half, a float or a double, the pattern is NaN. As an integer, it is far out of range.
#define FAKE_POISON_BYTE(address) ((address) % 2 ? 0x7f : 0xfa)

typedef struct fake_kernel_t {
  const char* name;
  void (*run)(const void* arguments);
  uint32_t threads;
  uint32_t argument_bytes;
} fake_kernel_t;

// All device memory lies in one arena, whose granules are opened as they are needed.
typedef struct fake_arena_t {
  uintptr_t base;
  // For each granule, how many of its first bytes can be used at present.
  uint32_t* open_bytes;
  // For each line, the last chain that wrote it.
  uint32_t* chains;
  // Makes a range usable, or returns false if the device cannot address it.
  bool (*reach)(uintptr_t address, size_t size);
} fake_arena_t;

// What one block asks of global memory. It is cut short once either figure passes its limit.
#define FAKE_SAMPLE_BYTES (1 << 20)
#define FAKE_SAMPLE_ACCESSES 4096
typedef struct fake_sample_t {
  uint64_t bytes;
  uint32_t accesses[FAKE_MAX_THREADS];
} fake_sample_t;

typedef struct fake_grid_t {
  const fake_kernel_t* kernel;
  const void* arguments;
  uint32_t blocks[3];
  uint32_t shared_bytes;
  // Kernels that dependent launch lets overlap share a chain. Zero where there is no such thing.
  uint32_t chain;
  fake_sample_t* sample;  // or NULL
} fake_grid_t;

typedef struct fake_executor_t {
  const fake_kernel_t* (*find)(const char* name);
  // Returns NULL, or what the kernel did wrong.
  const char* (*run)(const fake_grid_t* grid, const fake_arena_t* arena);
} fake_executor_t;

#endif  // BROLLY_TESTS_FAKE_DEVICE_EXECUTOR_H_
