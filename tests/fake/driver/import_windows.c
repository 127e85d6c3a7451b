// The rules of CUDA's guide and of HIP's source for NT handles, which stay the caller's.
#include <inttypes.h>

#include "tests/fake/driver/import.h"
#include "tests/fake/shared_object.h"

// The view of an object that this device can take as `kind`, or NULL with the reason printed.
static fake_shared_object_t* view_as(brolly_gpu_os_handle_t handle, fake_shared_kind_t kind) {
  if (handle.win32.name) misuse("a handle and a name exclude each other");
  fake_shared_object_t* object = fake_view_shared_object(handle.win32.handle);
  const char* fault = NULL;
  if (!object || object->kind != kind) {
    fault = "is not of that type";
  } else if (object->luid != FAKE_LUID(FAKE_HIP, current_device)) {
    fault = "comes from another adapter";
  }
  if (!fault) return object;
  if (object) UnmapViewOfFile(object);
  refuse(INVALID_VALUE, "the handle %s", fault);
  return NULL;
}

static fake_shared_kind_t memory_kind(int type) {
  if (type == BROLLY_GPU_MEMORY_D3D12_RESOURCE) return FAKE_D3D12_RESOURCE;
  if (type == BROLLY_GPU_MEMORY_D3D12_HEAP) return FAKE_D3D12_HEAP;
  if (type != BROLLY_GPU_MEMORY_OPAQUE_WIN32) misuse("Windows has no memory of type %d", type);
  return FAKE_VULKAN_MEMORY;
}

result_t open_memory(const brolly_gpu_external_memory_t* desc, shared_file_t* out_file) {
  // HIP reports every bad handle as a lack of memory.
  const result_t refusal = NAMED(INVALID_VALUE, OUT_OF_MEMORY);
  fake_shared_kind_t kind = memory_kind(desc->type);
  if (!desc->bytes) return refuse(INVALID_VALUE, "the size is zero");
  // HIP ignores the flag.
  bool dedicated = desc->flags & BROLLY_GPU_MEMORY_DEDICATED;
  if (!FAKE_HIP && dedicated != (kind == FAKE_D3D12_RESOURCE)) {
    misuse("the dedicated flag must be set for a committed resource, and only for that");
  }
  fake_shared_object_t* object = view_as(desc->handle, kind);
  if (!object) return refusal;
  uint64_t bytes = object->bytes;
  UnmapViewOfFile(object);
  if (desc->bytes > bytes || fake_allocation_bytes(desc->bytes) != bytes) {
    return refuse(refusal, "the object has %" PRIu64 " bytes, not %llu", bytes, desc->bytes);
  }
  HANDLE process = GetCurrentProcess(), own;
  if (!DuplicateHandle(process, desc->handle.win32.handle, process, &own, 0, FALSE,
                       DUPLICATE_SAME_ACCESS)) {
    return refuse(refusal, "the handle cannot be duplicated");
  }
  *out_file = (shared_file_t){(intptr_t)own, FAKE_SHARED_HEADER_BYTES};
  return SUCCESS;
}

void close_memory(shared_file_t file) {
  if (!CloseHandle((HANDLE)file.handle)) misuse("the driver's own handle has been closed");
}

result_t open_timeline(const brolly_gpu_external_fence_t* desc, void** out_timeline) {
  bool is_vulkan = desc->type == BROLLY_GPU_FENCE_TIMELINE_WIN32;
  if (is_vulkan && FAKE_HIP) return refuse(INVALID_VALUE, "HIP takes no Vulkan timelines");
  if (!is_vulkan && desc->type != BROLLY_GPU_FENCE_D3D12) {
    misuse("Windows has no timeline of type %d", desc->type);
  }
  fake_shared_object_t* fence =
      view_as(desc->handle, is_vulkan ? FAKE_VULKAN_TIMELINE : FAKE_D3D12_FENCE);
  if (!fence) return INVALID_VALUE;
  ++fence->imports;
  *out_timeline = fence;
  return SUCCESS;
}

void close_timeline(void* timeline) {
  --((fake_shared_object_t*)timeline)->imports;
  UnmapViewOfFile(timeline);
}

void note_timeline_use(void* timeline, uint64_t value, bool signal) {
  fake_shared_object_t* fence = timeline;
  if (!signal && fence->kind == FAKE_D3D12_FENCE && fence->promised < value) {
    misuse("the wait for %" PRIu64 " is submitted before its signal", value);
  }
  fake_raise_to(signal ? &fence->promised : &fence->awaited, value);
}
