#include "src/ep/imported_memory.h"

#include <stdlib.h>

#include "kernels/common.h"
#include "src/base/checked.h"

// ORT keeps any rank, and a model may hand such a tensor to another provider.
#define MAX_TENSOR_RANK 64

typedef struct memory_t {
  OrtExternalMemoryHandle base;
  OrtAllocator deleter;      // how ORT tells us that a tensor has gone
  atomic_size_t references;  // the handle and each tensor
  brolly_factory_t* factory;
  const brolly_offer_t* offer;
  const OrtMemoryInfo* label;
  brolly_buffer_t* buffer;
} memory_t;

static memory_t* memory_of(const OrtAllocator* deleter) {
  return (memory_t*)((char*)deleter - offsetof(memory_t, deleter));
}

static void ORT_API_CALL release(OrtExternalMemoryHandle* handle) {
  memory_t* memory = (memory_t*)handle;
  if (atomic_fetch_sub(&memory->references, 1) != 1) return;
  // Runs see only addresses, so nothing else keeps the mapping for work in flight.
  brolly_status_free(brolly_shared_device_finish(memory->offer->device));
  brolly_buffer_release(memory->buffer);
  brolly_factory_release(memory->factory);
  free(memory);
}

static void ORT_API_CALL release_tensor(OrtAllocator* deleter, void* data) {
  (void)data;
  release(&memory_of(deleter)->base);
}

static const OrtMemoryInfo* ORT_API_CALL get_label(const OrtAllocator* deleter) {
  return memory_of(deleter)->label;
}

static brolly_status_t find_label(const brolly_ort_t* ort, const brolly_offer_t* offer,
                                  const OrtMemoryInfo** out_label) {
  *out_label = offer->device_memory;
  if (*out_label) return NULL;
  OrtAllocator* host = NULL;
  BROLLY_TRY_ORT(ort, GetAllocatorWithDefaultOptions(&host));
  *out_label = host->Info(host);
  return NULL;
}

brolly_status_t brolly_imported_memory_create(brolly_factory_t* factory,
                                              const brolly_offer_t* offer,
                                              const OrtEpDevice* ep_device,
                                              brolly_memory_handle_t type,
                                              const OrtExternalMemoryDescriptor* desc,
                                              OrtExternalMemoryHandle** out_handle) {
  if (desc->offset_bytes > desc->size_bytes) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "offset %zu lies outside memory of %zu bytes; size_bytes is the size of "
                        "the whole allocation",
                        desc->offset_bytes, desc->size_bytes);
  }
  const OrtMemoryInfo* label = NULL;
  brolly_queue_t* queue = NULL;
  brolly_buffer_t* buffer = NULL;
  brolly_memory_import_desc_t whole = {.size = sizeof(whole),
                                       .type = type,
                                       .handle = (intptr_t)desc->native_handle,
                                       .bytes = desc->size_bytes};
  BROLLY_TRY(find_label(&factory->ort, offer, &label));
  BROLLY_TRY(brolly_shared_device_open(offer->device, &queue));
  BROLLY_TRY(brolly_buffer_import(brolly_queue_device(queue), &whole, &buffer));
  memory_t* memory = malloc(sizeof(*memory));
  if (!memory) {
    brolly_buffer_release(buffer);
    return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for an import");
  }
  uint32_t version = factory->ort.version;
  *memory = (memory_t){
      .base = {.version = version, .ep_device = ep_device, .descriptor = *desc, .Release = release},
      .deleter = {.version = version, .Free = release_tensor, .Info = get_label},
      .references = 1,
      .factory = brolly_factory_retain(factory),
      .offer = offer,
      .label = label,
      .buffer = buffer};
  *out_handle = &memory->base;
  return NULL;
}

static brolly_status_t measure_tensor(const OrtExternalTensorDescriptor* desc, size_t element_bytes,
                                      size_t* out_bytes) {
  if (desc->rank > MAX_TENSOR_RANK) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the tensor has rank %zu; the limit is %d",
                        desc->rank, MAX_TENSOR_RANK);
  }
  if (desc->rank && !desc->shape) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "a tensor of rank %zu needs a shape", desc->rank);
  }
  *out_bytes = element_bytes;
  for (size_t i = 0; i < desc->rank; ++i) {
    if (desc->shape[i] < 0) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "dimension %zu of the tensor is negative", i);
    }
    if (!brolly_checked_mul(*out_bytes, (size_t)desc->shape[i], out_bytes)) {
      return brolly_error(BROLLY_OUT_OF_RANGE, "the tensor's size overflows at dimension %zu", i);
    }
  }
  return NULL;
}

brolly_status_t brolly_imported_memory_wrap(const OrtExternalMemoryHandle* handle,
                                            const brolly_offer_t* offer,
                                            const OrtExternalTensorDescriptor* desc,
                                            OrtValue** out_tensor) {
  memory_t* memory = (memory_t*)handle;
  if (handle->Release != release || memory->offer != offer) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the memory was imported for another device");
  }
  size_t element_bytes = brolly_type_size((brolly_type_t)desc->element_type);
  if (!element_bytes) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "imported memory cannot hold elements of type %d",
                        (int)desc->element_type);
  }
  size_t bytes = 0;
  BROLLY_TRY(measure_tensor(desc, element_bytes, &bytes));
  size_t room = handle->descriptor.size_bytes - handle->descriptor.offset_bytes;
  if (desc->offset_bytes > room || bytes > room - desc->offset_bytes) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "a tensor of %zu bytes at offset %zu does not fit in the %zu bytes that "
                        "follow the memory's own offset",
                        bytes, desc->offset_bytes, room);
  }
  size_t start = handle->descriptor.offset_bytes + desc->offset_bytes;
  if (start % element_bytes) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the tensor starts at byte %zu, which is not aligned to its elements of "
                        "%zu bytes",
                        start, element_bytes);
  }
  char* data = (char*)brolly_buffer_address(memory->buffer) + start;
  BROLLY_TRY_ORT(&memory->factory->ort, CreateTensorWithDataAndDeleterAsOrtValue(
                                            &memory->deleter, data, bytes, desc->shape, desc->rank,
                                            desc->element_type, out_tensor));
  atomic_fetch_add(&memory->references, 1);
  return NULL;
}
