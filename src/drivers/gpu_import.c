// The GPU driver's imports of other APIs' memory and fences.
#include "src/base/os.h"
#include "src/drivers/gpu.h"

void brolly_gpu_describe_imports(const brolly_gpu_api_t* api, brolly_device_info_t* info) {
  bool cuda = api->backend == BROLLY_BACKEND_CUDA;
  // HIP has no external semaphores on Linux, and takes no Vulkan timelines on Windows.
#ifdef _WIN32
  uint32_t memory = 1U << BROLLY_MEMORY_HANDLE_VULKAN_WIN32 |
                    1U << BROLLY_MEMORY_HANDLE_D3D12_HEAP |
                    1U << BROLLY_MEMORY_HANDLE_D3D12_RESOURCE;
  uint32_t fences = 1U << BROLLY_FENCE_HANDLE_D3D12 |
                    (cuda ? 1U << BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_WIN32 : 0);
#else
  uint32_t memory = 1U << BROLLY_MEMORY_HANDLE_VULKAN_FD;
  uint32_t fences = cuda ? 1U << BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_FD : 0;
#endif
  if (api->memory_import && api->memory_map && api->memory_destroy) info->memory_handles = memory;
  if (api->fence_import && api->fence_destroy && api->fence_wait && api->fence_signal) {
    info->fence_handles = fences;
  }
}

// The driver gets a duplicate of a descriptor, and an NT handle as it is.
static brolly_status_t lend_handle(intptr_t handle, bool is_descriptor,
                                   brolly_gpu_os_handle_t* out_lent) {
  if (!is_descriptor) {
    out_lent->win32.handle = (void*)handle;
    return NULL;
  }
  brolly_os_handle_t copy;
  BROLLY_TRY(brolly_os_duplicate(handle, &copy));
  out_lent->descriptor = (int)copy;
  return NULL;
}

// CUDA takes over the descriptor of a successful import. HIP never does.
static brolly_status_t end_import(const brolly_gpu_t* gpu, brolly_status_t status,
                                  bool is_descriptor, brolly_gpu_os_handle_t lent) {
  if (is_descriptor && (status || !brolly_gpu_is_cuda(gpu))) brolly_os_close(lent.descriptor);
  return brolly_status_prefix(
      status, "%s refused the handle; it must come from the same GPU, with its true type and size",
      gpu->base.info.name);
}

brolly_status_t brolly_gpu_import_memory(brolly_context_t* context,
                                         const brolly_memory_import_desc_t* desc,
                                         brolly_mapping_t* out_mapping) {
  static const int types[] = {
      [BROLLY_MEMORY_HANDLE_VULKAN_FD] = BROLLY_GPU_MEMORY_OPAQUE_FD,
      [BROLLY_MEMORY_HANDLE_VULKAN_WIN32] = BROLLY_GPU_MEMORY_OPAQUE_WIN32,
      [BROLLY_MEMORY_HANDLE_D3D12_HEAP] = BROLLY_GPU_MEMORY_D3D12_HEAP,
      [BROLLY_MEMORY_HANDLE_D3D12_RESOURCE] = BROLLY_GPU_MEMORY_D3D12_RESOURCE,
  };
  const brolly_gpu_t* gpu = brolly_gpu(context);
  bool is_descriptor = desc->type == BROLLY_MEMORY_HANDLE_VULKAN_FD;
  bool dedicated = desc->dedicated || desc->type == BROLLY_MEMORY_HANDLE_D3D12_RESOURCE;
  brolly_gpu_external_memory_t memory = {.type = types[desc->type],
                                         .bytes = desc->bytes,
                                         .flags = dedicated ? BROLLY_GPU_MEMORY_DEDICATED : 0};
  BROLLY_TRY(lend_handle(desc->handle, is_descriptor, &memory.handle));
  brolly_status_t status = BROLLY_GPU_CALL(gpu, memory_import, &out_mapping->object, &memory);
  BROLLY_TRY(end_import(gpu, status, is_descriptor, memory.handle));
  brolly_gpu_external_range_t whole = {.bytes = desc->bytes};
  status = BROLLY_GPU_CALL(gpu, memory_map, &out_mapping->address, out_mapping->object, &whole);
  if (status) BROLLY_GPU_DISCARD(gpu, memory_destroy, out_mapping->object);
  return status;
}

void brolly_gpu_release_mapping(brolly_context_t* context, const brolly_mapping_t* mapping) {
  BROLLY_GPU_DISCARD(brolly_gpu(context), device_free, mapping->address);
  BROLLY_GPU_DISCARD(brolly_gpu(context), memory_destroy, mapping->object);
}

brolly_status_t brolly_gpu_import_fence(brolly_context_t* context,
                                        const brolly_fence_import_desc_t* desc, void** out_fence) {
  static const int types[] = {
      [BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_FD] = BROLLY_GPU_FENCE_TIMELINE_FD,
      [BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_WIN32] = BROLLY_GPU_FENCE_TIMELINE_WIN32,
      [BROLLY_FENCE_HANDLE_D3D12] = BROLLY_GPU_FENCE_D3D12,
  };
  const brolly_gpu_t* gpu = brolly_gpu(context);
  bool is_descriptor = desc->type == BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_FD;
  brolly_gpu_external_fence_t fence = {.type = types[desc->type]};
  BROLLY_TRY(lend_handle(desc->handle, is_descriptor, &fence.handle));
  brolly_status_t status = BROLLY_GPU_CALL(gpu, fence_import, out_fence, &fence);
  return end_import(gpu, status, is_descriptor, fence.handle);
}

void brolly_gpu_destroy_fence(brolly_context_t* context, void* fence) {
  BROLLY_GPU_DISCARD(brolly_gpu(context), fence_destroy, fence);
}

brolly_status_t brolly_gpu_wait_fence(brolly_context_t* context, void* stream, void* fence,
                                      uint64_t value) {
  brolly_gpu_fence_value_t parameters = {.value = value};
  return BROLLY_GPU_CALL(brolly_gpu(context), fence_wait, &fence, &parameters, 1, stream);
}

brolly_status_t brolly_gpu_signal_fence(brolly_context_t* context, void* stream, void* fence,
                                        uint64_t value) {
  brolly_gpu_fence_value_t parameters = {.value = value};
  return BROLLY_GPU_CALL(brolly_gpu(context), fence_signal, &fence, &parameters, 1, stream);
}
