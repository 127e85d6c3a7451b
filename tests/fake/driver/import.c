// Imports of a renderer's memory and timelines.
#include "tests/fake/driver/import.h"

#include <stdlib.h>

#include "tests/fake/driver/stream.h"

typedef struct external_memory_t {
  shared_file_t file;
  size_t size;
  int mappings;
} external_memory_t;

static result_t import_memory(void** out_memory, const brolly_gpu_external_memory_t* desc) {
  external_memory_t memory = {.size = desc->bytes};
  result_t result = open_memory(desc, &memory.file);
  if (!result) *out_memory = create_handle(EXTERNAL_MEMORY, duplicate(&memory, sizeof memory));
  return result;
}

static result_t map_memory(void** out_pointer, void* handle,
                           const brolly_gpu_external_range_t* range) {
  external_memory_t* memory = object_of(EXTERNAL_MEMORY, handle);
  if (range->offset) misuse("only a mapping from the start is modelled");
  if (range->bytes > memory->size) return refuse(INVALID_VALUE, "the range exceeds the memory");
  if (memory->mappings) misuse("overlapping mappings need not be coherent");
  return map_file_on_device(out_pointer, memory->file.handle, memory->file.offset, range->bytes,
                            &memory->mappings);
}

static result_t destroy_memory(void* handle) {
  external_memory_t* memory = destroy_handle(EXTERNAL_MEMORY, handle);
  if (memory->mappings) misuse("the mapping must be freed first");
  close_memory(memory->file);
  free(memory);
  return SUCCESS;
}

static result_t import_fence(void** out_fence, const brolly_gpu_external_fence_t* desc) {
  void* timeline = NULL;
  result_t result = open_timeline(desc, &timeline);
  if (!result) *out_fence = create_handle(FENCE, timeline);
  return result;
}

static result_t destroy_fence(void* handle) {
  close_timeline(destroy_handle(FENCE, handle));
  return SUCCESS;
}

static result_t use_fences(void* const* fences, const brolly_gpu_fence_value_t* values,
                           unsigned count, void* stream, bool signal) {
  for (unsigned i = 0; i < count; ++i) {
    note_timeline_use(object_of(FENCE, fences[i]), values[i].value, signal);
    enqueue_fence(stream, fences[i], values[i].value, signal);
  }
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
