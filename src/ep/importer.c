#include "src/ep/importer.h"

#include <stdlib.h>

#include "src/base/checked.h"
#include "src/ep/imported_memory.h"
#include "src/runtime/direct.h"

typedef struct importer_t {
  OrtExternalResourceImporterImpl base;
  brolly_factory_t* factory;
  const brolly_offer_t* offer;
  const OrtEpDevice* ep_device;
} importer_t;

// The queue holds the fence for each pending wait and signal, so this may go at any time.
typedef struct fence_t {
  OrtExternalSemaphoreHandle base;
  brolly_fence_t* fence;
} fence_t;

static const brolly_memory_handle_t memory_types[] = {
    [ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE] = BROLLY_MEMORY_HANDLE_D3D12_RESOURCE,
    [ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP] = BROLLY_MEMORY_HANDLE_D3D12_HEAP,
    [ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_WIN32] = BROLLY_MEMORY_HANDLE_VULKAN_WIN32,
    [ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_OPAQUE_FD] = BROLLY_MEMORY_HANDLE_VULKAN_FD,
};

static const brolly_fence_handle_t fence_types[] = {
    [ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE] = BROLLY_FENCE_HANDLE_D3D12,
    [ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_WIN32] =
        BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_WIN32,
    [ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_OPAQUE_FD] =
        BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_FD,
};

static const brolly_device_info_t* info_of(const OrtExternalResourceImporterImpl* base) {
  return brolly_shared_device_info(((const importer_t*)base)->offer->device);
}

static OrtStatus* to_ort(const importer_t* importer, brolly_status_t status) {
  return brolly_status_to_ort(&importer->factory->ort, status);
}

static bool ORT_API_CALL can_import_memory(const OrtExternalResourceImporterImpl* base,
                                           OrtExternalMemoryHandleType type) {
  return (size_t)type < BROLLY_COUNT_OF(memory_types) &&
         (info_of(base)->memory_handles >> memory_types[type] & 1);
}

static OrtStatus* ORT_API_CALL import_memory(OrtExternalResourceImporterImpl* base,
                                             const OrtExternalMemoryDescriptor* desc,
                                             OrtExternalMemoryHandle** out_handle) {
  const importer_t* importer = (const importer_t*)base;
  *out_handle = NULL;
  if (!can_import_memory(base, desc->handle_type)) {
    return to_ort(importer, brolly_error(BROLLY_UNSUPPORTED,
                                         "%s cannot import memory of handle type %d on this "
                                         "system; CanImportMemory tells which types it can",
                                         info_of(base)->name, (int)desc->handle_type));
  }
  return to_ort(importer, brolly_imported_memory_create(
                              importer->factory, importer->offer, importer->ep_device,
                              memory_types[desc->handle_type], desc, out_handle));
}

static void ORT_API_CALL release_memory(OrtExternalResourceImporterImpl* base,
                                        OrtExternalMemoryHandle* handle) {
  (void)base;
  if (handle) handle->Release(handle);
}

static OrtStatus* ORT_API_CALL create_tensor(OrtExternalResourceImporterImpl* base,
                                             const OrtExternalMemoryHandle* handle,
                                             const OrtExternalTensorDescriptor* desc,
                                             OrtValue** out_tensor) {
  const importer_t* importer = (const importer_t*)base;
  *out_tensor = NULL;
  return to_ort(importer, brolly_imported_memory_wrap(handle, importer->offer, desc, out_tensor));
}

static bool ORT_API_CALL can_import_semaphore(const OrtExternalResourceImporterImpl* base,
                                              OrtExternalSemaphoreType type) {
  return (size_t)type < BROLLY_COUNT_OF(fence_types) &&
         (info_of(base)->fence_handles >> fence_types[type] & 1);
}

static void ORT_API_CALL release_fence(OrtExternalSemaphoreHandle* handle) {
  brolly_fence_release(((fence_t*)handle)->fence);
  free(handle);
}

static brolly_status_t import_fence(const importer_t* importer,
                                    const OrtExternalSemaphoreDescriptor* desc,
                                    OrtExternalSemaphoreHandle** out_handle) {
  if (!can_import_semaphore(&importer->base, desc->type)) {
    return brolly_error(BROLLY_UNSUPPORTED,
                        "%s cannot import semaphores of type %d on this system; wait for the "
                        "renderer on the host, and use a run that waits",
                        info_of(&importer->base)->name, (int)desc->type);
  }
  brolly_queue_t* queue = NULL;
  brolly_fence_t* imported = NULL;
  brolly_fence_import_desc_t source = {.size = sizeof(source),
                                       .type = fence_types[desc->type],
                                       .handle = (intptr_t)desc->native_handle};
  BROLLY_TRY(brolly_shared_device_open(importer->offer->device, &queue));
  BROLLY_TRY(brolly_fence_import(brolly_queue_device(queue), &source, &imported));
  fence_t* fence = malloc(sizeof(*fence));
  if (!fence) {
    brolly_fence_release(imported);
    return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for an import");
  }
  *fence = (fence_t){.base = {.version = importer->factory->ort.version,
                              .ep_device = importer->ep_device,
                              .descriptor = *desc,
                              .Release = release_fence},
                     .fence = imported};
  *out_handle = &fence->base;
  return NULL;
}

static OrtStatus* ORT_API_CALL import_semaphore(OrtExternalResourceImporterImpl* base,
                                                const OrtExternalSemaphoreDescriptor* desc,
                                                OrtExternalSemaphoreHandle** out_handle) {
  const importer_t* importer = (const importer_t*)base;
  *out_handle = NULL;
  return to_ort(importer, import_fence(importer, desc, out_handle));
}

static void ORT_API_CALL release_semaphore(OrtExternalResourceImporterImpl* base,
                                           OrtExternalSemaphoreHandle* handle) {
  (void)base;
  if (handle) handle->Release(handle);
}

static brolly_status_t enqueue(const importer_t* importer, bool signals,
                               OrtExternalSemaphoreHandle* handle, OrtSyncStream* ort_stream,
                               uint64_t value) {
  if (handle->Release != release_fence) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the semaphore was imported by another provider");
  }
  const void* native = importer->factory->ort.api->SyncStream_GetHandle(ort_stream);
  brolly_stream_t* stream = brolly_stream_find(importer->offer->device, native);
  if (!stream) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the stream is not of the importer's device");
  }
  BROLLY_TRY(
      brolly_direct_fence(brolly_stream_queue(stream), ((fence_t*)handle)->fence, signals, value));
  brolly_stream_note_work(stream);
  return NULL;
}

static OrtStatus* ORT_API_CALL wait_semaphore(OrtExternalResourceImporterImpl* base,
                                              OrtExternalSemaphoreHandle* handle,
                                              OrtSyncStream* stream, uint64_t value) {
  const importer_t* importer = (const importer_t*)base;
  return to_ort(importer, enqueue(importer, false, handle, stream, value));
}

static OrtStatus* ORT_API_CALL signal_semaphore(OrtExternalResourceImporterImpl* base,
                                                OrtExternalSemaphoreHandle* handle,
                                                OrtSyncStream* stream, uint64_t value) {
  const importer_t* importer = (const importer_t*)base;
  return to_ort(importer, enqueue(importer, true, handle, stream, value));
}

static void ORT_API_CALL release(OrtExternalResourceImporterImpl* base) {
  brolly_factory_release(((importer_t*)base)->factory);
  free(base);
}

brolly_status_t brolly_importer_create(brolly_factory_t* factory, const OrtEpDevice* device,
                                       OrtExternalResourceImporterImpl** out_importer) {
  const brolly_ort_t* ort = &factory->ort;
  const brolly_offer_t* offer =
      brolly_offer_for_metadata(ort, &factory->offers, ort->api->EpDevice_EpMetadata(device));
  *out_importer = NULL;
  if (!offer || !offer->device) return NULL;
  importer_t* importer = malloc(sizeof(*importer));
  if (!importer) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for an importer");
  *importer = (importer_t){.base = {.ort_version_supported = ort->version,
                                    .CanImportMemory = can_import_memory,
                                    .ImportMemory = import_memory,
                                    .ReleaseMemory = release_memory,
                                    .CreateTensorFromMemory = create_tensor,
                                    .CanImportSemaphore = can_import_semaphore,
                                    .ImportSemaphore = import_semaphore,
                                    .ReleaseSemaphore = release_semaphore,
                                    .WaitSemaphore = wait_semaphore,
                                    .SignalSemaphore = signal_semaphore,
                                    .Release = release},
                           .factory = brolly_factory_retain(factory),
                           .offer = offer,
                           .ep_device = device};
  *out_importer = &importer->base;
  return NULL;
}
