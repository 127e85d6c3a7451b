// Each system's rules for a renderer's handles.
#ifndef BROLLY_TESTS_FAKE_DRIVER_IMPORT_H_
#define BROLLY_TESTS_FAKE_DRIVER_IMPORT_H_

#include "tests/fake/driver/entry.h"

// A hold on the file that stands for a renderer's memory.
typedef struct shared_file_t {
  intptr_t handle;
  uint32_t offset;
} shared_file_t;

result_t open_memory(const brolly_gpu_external_memory_t* desc, shared_file_t* out_file);
void close_memory(shared_file_t file);

// A timeline is the address of its value.
result_t open_timeline(const brolly_gpu_external_fence_t* desc, void** out_timeline);
void close_timeline(void* timeline);
// Called as a wait or a signal is submitted.
void note_timeline_use(void* timeline, uint64_t value, bool signal);

#endif  // BROLLY_TESTS_FAKE_DRIVER_IMPORT_H_
