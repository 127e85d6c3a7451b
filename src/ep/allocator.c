#include "src/ep/allocator.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct allocator_t {
  OrtAllocator base;
  brolly_factory_t* factory;
  brolly_shared_device_t* device;
  brolly_session_memory_t* session;  // may be NULL
  const OrtMemoryInfo* info;
  brolly_memory_kind_t kind;
  _Atomic(brolly_pool_t*) pool;  // retained; NULL until the first allocation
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

// A new reference. Pinned memory does not count against a session's limit.
static brolly_status_t find_pool(const allocator_t* allocator, brolly_pool_t** out_pool) {
  if (allocator->session && allocator->kind == BROLLY_MEMORY_DEVICE) {
    return brolly_session_memory_pool(allocator->session, out_pool);
  }
  brolly_queue_t* queue = NULL;
  BROLLY_TRY(brolly_shared_device_open(allocator->device, &queue));
  return brolly_pool_default(brolly_queue_device(queue), allocator->kind, out_pool);
}

static brolly_status_t take(allocator_t* allocator, size_t bytes, void** out_memory) {
  brolly_pool_t* pool = allocator->pool;
  if (!pool) {
    BROLLY_TRY(find_pool(allocator, &pool));
    // Another thread may have found the same pool meanwhile.
    brolly_pool_release(atomic_exchange(&allocator->pool, pool));
  }
  brolly_status_t status;
  int attempts = 0;
  do {
    status = brolly_shared_device_allocate(allocator->device, pool, bytes, out_memory);
  } while (brolly_workspaces_make_room(pool, bytes, &attempts, &status));
  return status;
}

static void* ORT_API_CALL allocate(OrtAllocator* base, size_t bytes) {
  void* memory = NULL;
  *failure = '\0';
  if (!bytes) return NULL;
  brolly_status_t status = take((allocator_t*)base, bytes, &memory);
  if (!status) return memory;
  snprintf(failure, sizeof(failure), "%s", brolly_status_message(status));
  brolly_status_free(status);
  return NULL;
}

static void ORT_API_CALL deallocate(OrtAllocator* base, void* memory) {
  allocator_t* allocator = (allocator_t*)base;
  if (memory) brolly_shared_device_free(allocator->device, allocator->pool, memory);
}

// Sessions may be set to use the environment's allocator, so that one speaks for them all.
static OrtStatus* ORT_API_CALL shrink(OrtAllocator* base) {
  const allocator_t* allocator = (const allocator_t*)base;
  if (allocator->session) {
    brolly_session_memory_shrink(allocator->session);
  } else {
    brolly_shared_device_shrink(allocator->device);
  }
  return NULL;
}

static const OrtMemoryInfo* ORT_API_CALL get_info(const OrtAllocator* base) {
  return ((const allocator_t*)base)->info;
}

brolly_status_t brolly_allocator_create(brolly_factory_t* factory, const OrtMemoryInfo* memory,
                                        brolly_session_memory_t* session,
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
               .Reserve = allocate,
               .Shrink = shrink},
      .factory = brolly_factory_retain(factory),
      .device = offer->device,
      .session = session ? brolly_session_memory_retain(session) : NULL,
      .info = pinned ? offer->pinned_memory : offer->device_memory,
      .kind = pinned ? BROLLY_MEMORY_SHARED : BROLLY_MEMORY_DEVICE,
  };
  *out_allocator = &allocator->base;
  return NULL;
}

void brolly_allocator_destroy(OrtAllocator* base) {
  allocator_t* allocator = (allocator_t*)base;
  brolly_pool_release(allocator->pool);
  brolly_session_memory_release(allocator->session);
  brolly_factory_release(allocator->factory);
  free(allocator);
}
