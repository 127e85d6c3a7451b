// Imports of a renderer's objects. The descriptor of memory is any file that can be mapped. That of
// a timeline is a file whose first eight bytes hold its value, which the test reads and writes.
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fake/driver/entry.h"
#include "tests/fake/driver/stream.h"

typedef struct external_memory_t {
  int descriptor;
  size_t size;
} external_memory_t;

static bool file_holds(int descriptor, uint64_t size) {
  struct stat file;
  return size && fstat(descriptor, &file) == 0 && (uint64_t)file.st_size >= size;
}

static result_t import_memory(void** out_memory, const brolly_gpu_external_memory_t* desc) {
  if (desc->type != BROLLY_GPU_MEMORY_OPAQUE_FD) {
    if (FAKE_HIP) misuse("HIP on Linux would take this handle for a descriptor");
    return refuse(NOT_SUPPORTED, "Linux has no handles of type %d", desc->type);
  }
  int descriptor = desc->handle.descriptor;
  if (!file_holds(descriptor, desc->bytes)) {
    return refuse(NAMED(UNKNOWN_ERROR, OUT_OF_MEMORY), "the descriptor is not of such memory");
  }
  // CUDA takes the descriptor over, and HIP does not.
  external_memory_t memory = {dup(descriptor), desc->bytes};
  if (!FAKE_HIP) close(descriptor);
  *out_memory = create_handle(EXTERNAL_MEMORY, duplicate(&memory, sizeof memory));
  return SUCCESS;
}

static result_t map_memory(void** out_pointer, void* handle,
                           const brolly_gpu_external_range_t* range) {
  const external_memory_t* memory = object_of(EXTERNAL_MEMORY, handle);
  if (range->offset) misuse("only a mapping from the start is modelled");
  if (range->bytes > memory->size) return refuse(INVALID_VALUE, "the range exceeds the memory");
  return map_file_on_device(out_pointer, memory->descriptor, range->bytes);
}

static result_t destroy_memory(void* handle) {
  external_memory_t* memory = destroy_handle(EXTERNAL_MEMORY, handle);
  close(memory->descriptor);
  free(memory);
  return SUCCESS;
}

static result_t import_fence(void** out_fence, const brolly_gpu_external_fence_t* desc) {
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
  *out_fence = create_handle(FENCE, value);
  return SUCCESS;
}

static result_t destroy_fence(void* handle) {
  munmap(destroy_handle(FENCE, handle), sizeof(uint64_t));
  return SUCCESS;
}

static result_t use_fences(void* const* fences, const brolly_gpu_fence_value_t* values,
                           unsigned count, void* stream, bool signal) {
  for (unsigned i = 0; i < count; ++i) enqueue_fence(stream, fences[i], values[i].value, signal);
  return SUCCESS;
}

// clang-format off
SHARED_ENTRY(cuImportExternalMemory, hipImportExternalMemory,
             (void** memory, const brolly_gpu_external_memory_t* desc),
             NEEDS_CONTEXT, import_memory(memory, desc))
SHARED_ENTRY(cuExternalMemoryGetMappedBuffer, hipExternalMemoryGetMappedBuffer,
             (void** pointer, void* memory, const brolly_gpu_external_range_t* range),
             NEEDS_CONTEXT, map_memory(pointer, memory, range))
SHARED_ENTRY(cuDestroyExternalMemory, hipDestroyExternalMemory, (void* memory),
             NEEDS_CONTEXT | RELEASES, destroy_memory(memory))
SHARED_ENTRY(cuImportExternalSemaphore, hipImportExternalSemaphore,
             (void** fence, const brolly_gpu_external_fence_t* desc),
             NEEDS_CONTEXT, import_fence(fence, desc))
SHARED_ENTRY(cuDestroyExternalSemaphore, hipDestroyExternalSemaphore, (void* fence),
             NEEDS_CONTEXT | RELEASES, destroy_fence(fence))

#define FENCE_PARAMETERS \
  (void* const* fences, const brolly_gpu_fence_value_t* values, unsigned count, void* stream)
SHARED_ENTRY(cuWaitExternalSemaphoresAsync, hipWaitExternalSemaphoresAsync, FENCE_PARAMETERS,
             NEEDS_CONTEXT, use_fences(fences, values, count, stream, false))
SHARED_ENTRY(cuSignalExternalSemaphoresAsync, hipSignalExternalSemaphoresAsync, FENCE_PARAMETERS,
             NEEDS_CONTEXT, use_fences(fences, values, count, stream, true))
// clang-format on
