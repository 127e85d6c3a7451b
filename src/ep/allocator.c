#include "src/ep/allocator.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct allocator_t {
  OrtAllocator base;
  brolly_factory_t* factory;
  brolly_shared_device_t* device;
  const OrtMemoryInfo* info;
  brolly_memory_kind_t kind;
} allocator_t;

// Text and not a status, which would leak when its thread ends.
static _Thread_local char failure[256];

brolly_status_t brolly_allocator_take_failure(void) {
  if (!*failure) return NULL;
  brolly_status_t status = brolly_error(BROLLY_OUT_OF_MEMORY, "%s", failure);
  *failure = '\0';
  return status;
}

brolly_status_t brolly_check_tensor_memory(const brolly_ort_t* ort, const OrtValue* tensor) {
  const void* data = NULL;
  size_t bytes = 0;
  BROLLY_TRY_ORT(ort, GetTensorData(tensor, &data));
  BROLLY_TRY_ORT(ort, GetTensorSizeInBytes(tensor, &bytes));
  if (data || !bytes) return NULL;
  BROLLY_TRY(brolly_allocator_take_failure());
  return brolly_error(BROLLY_OUT_OF_MEMORY, "a tensor of %zu bytes has no memory", bytes);
}

static void* ORT_API_CALL allocate(OrtAllocator* base, size_t bytes) {
  allocator_t* allocator = (allocator_t*)base;
  void* memory = NULL;
  *failure = '\0';
  if (!bytes) return NULL;
  brolly_status_t status =
      brolly_shared_device_allocate(allocator->device, allocator->kind, bytes, &memory);
  if (!status) return memory;
  snprintf(failure, sizeof(failure), "%s", brolly_status_message(status));
  brolly_status_free(status);
  return NULL;
}

static void ORT_API_CALL deallocate(OrtAllocator* base, void* memory) {
  allocator_t* allocator = (allocator_t*)base;
  brolly_shared_device_free(allocator->device, allocator->kind, memory);
}

static const OrtMemoryInfo* ORT_API_CALL get_info(const OrtAllocator* base) {
  return ((const allocator_t*)base)->info;
}

brolly_status_t brolly_allocator_create(brolly_factory_t* factory, const OrtMemoryInfo* memory,
                                        OrtAllocator** out_allocator) {
  const brolly_ort_t* ort = &factory->ort;
  const OrtMemoryDevice* label = ort->ep_api->MemoryInfo_GetMemoryDevice(memory);
  const brolly_offer_t* offer = brolly_offer_for_memory(ort, &factory->offers, label);
  if (!offer) return brolly_error(BROLLY_INVALID_ARGUMENT, "that memory is not of our devices");
  allocator_t* allocator = malloc(sizeof(*allocator));
  if (!allocator) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for an allocator");

  // Pinned memory is mapped, as newer releases of ORT hand it to Compute in place of device memory.
  bool pinned = brolly_is_host_memory(ort, label);
  *allocator = (allocator_t){
      .base = {.version = ort->version,
               .Alloc = allocate,
               .Free = deallocate,
               .Info = get_info,
               .Reserve = allocate},
      .factory = brolly_factory_retain(factory),
      .device = offer->device,
      .info = pinned ? offer->pinned_memory : offer->device_memory,
      .kind = pinned ? BROLLY_MEMORY_SHARED : BROLLY_MEMORY_DEVICE,
  };
  *out_allocator = &allocator->base;
  return NULL;
}

void brolly_allocator_destroy(OrtAllocator* allocator) {
  brolly_factory_release(((allocator_t*)allocator)->factory);
  free(allocator);
}
