// The descriptor of memory is any file that can be mapped. That of a timeline is a file whose first
// eight bytes hold its value, which the test reads and writes.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fake/driver/import.h"

static bool file_holds(int descriptor, uint64_t size) {
  struct stat file;
  return size && fstat(descriptor, &file) == 0 && (uint64_t)file.st_size >= size;
}

result_t open_memory(const brolly_gpu_external_memory_t* desc, shared_file_t* out_file) {
  if (desc->type != BROLLY_GPU_MEMORY_OPAQUE_FD) {
    if (FAKE_HIP) misuse("HIP on Linux would take this handle for a descriptor");
    return refuse(NOT_SUPPORTED, "Linux has no handles of type %d", desc->type);
  }
  int descriptor = desc->handle.descriptor;
  if (!file_holds(descriptor, desc->bytes)) {
    return refuse(NAMED(UNKNOWN_ERROR, OUT_OF_MEMORY), "the descriptor is not of such memory");
  }
  // CUDA takes the descriptor over, and HIP does not.
  *out_file = (shared_file_t){.handle = dup(descriptor)};
  if (!FAKE_HIP) close(descriptor);
  return SUCCESS;
}

void close_memory(shared_file_t file) {
  close((int)file.handle);
}

result_t open_timeline(const brolly_gpu_external_fence_t* desc, void** out_timeline) {
  if (FAKE_HIP) misuse("HIP has no external semaphores on Linux, and some versions crash on this");
  if (desc->type != BROLLY_GPU_FENCE_TIMELINE_FD) {
    return refuse(NOT_SUPPORTED, "Linux has no handles of type %d", desc->type);
  }
  int descriptor = desc->handle.descriptor;
  void* value = mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (value == MAP_FAILED || !file_holds(descriptor, sizeof(uint64_t))) {
    if (value != MAP_FAILED) munmap(value, sizeof(uint64_t));
    return refuse(UNKNOWN_ERROR, "the descriptor is not of a timeline");
  }
  close(descriptor);
  *out_timeline = value;
  return SUCCESS;
}

void close_timeline(void* timeline) {
  munmap(timeline, sizeof(uint64_t));
}

// CUDA lets the wait for a Vulkan timeline come before its signal.
void note_timeline_use(void* timeline, uint64_t value, bool signal) {
  (void)timeline;
  (void)value;
  (void)signal;
}
