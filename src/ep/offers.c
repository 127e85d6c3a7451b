#include "src/ep/offers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"

void brolly_offers_clear(const brolly_ort_t* ort, brolly_offers_t* offers) {
  for (size_t i = 0; i < offers->count; ++i) {
    brolly_offer_t* offer = &offers->items[i];
    if (offer->device_memory) ort->api->ReleaseMemoryInfo(offer->device_memory);
    if (offer->pinned_memory) ort->api->ReleaseMemoryInfo(offer->pinned_memory);
    brolly_shared_device_release(offer->device);
  }
  offers->count = 0;
}

const char* brolly_offer_backend(const brolly_offers_t* offers, const brolly_offer_t* offer) {
  if (offers->owner) return offers->owner->name;
  return brolly_backend_name(brolly_shared_device_info(offer->device)->backend);
}

const OrtEpDevice* brolly_offer_delegate_device(const brolly_ort_t* ort,
                                                const brolly_offers_t* offers,
                                                const brolly_offer_t* offer,
                                                const brolly_delegate_t* delegate) {
  if (offers->owner) return delegate == offers->owner ? offer->delegate_device : NULL;
  return offer->is_disguised ? NULL
                             : brolly_delegate_device_for(ort, delegate, offer->device_memory);
}

static const OrtMemoryInfo* memory_of(const brolly_ort_t* ort, const brolly_offer_t* offer,
                                      OrtDeviceMemoryType type) {
  if (offer->delegate_device) return ort->api->EpDevice_MemoryInfo(offer->delegate_device, type);
  return type == OrtDeviceMemoryType_DEFAULT ? offer->device_memory : offer->pinned_memory;
}

static void add_number(const brolly_ort_t* ort, OrtKeyValuePairs* pairs, const char* key,
                       int64_t number) {
  char text[24];
  snprintf(text, sizeof(text), "%lld", (long long)number);
  ort->api->AddKeyValuePair(pairs, key, text);
}

// An identifier that the driver left at zero is left out.
static void add_identifier(const brolly_ort_t* ort, OrtKeyValuePairs* pairs, const char* key,
                           const uint8_t* bytes, size_t count) {
  char text[2 * sizeof(((brolly_device_info_t*)NULL)->uuid) + 1];
  bool is_known = false;
  for (size_t i = 0; i < count; ++i) {
    snprintf(text + 2 * i, sizeof(text) - 2 * i, "%02x", bytes[i]);
    is_known |= bytes[i] != 0;
  }
  if (is_known) ort->api->AddKeyValuePair(pairs, key, text);
}

static OrtKeyValuePairs* create_metadata(const brolly_ort_t* ort, const brolly_offers_t* offers,
                                         const brolly_offer_t* offer) {
  const OrtMemoryInfo* memory = memory_of(ort, offer, OrtDeviceMemoryType_DEFAULT);
  OrtKeyValuePairs* metadata = NULL;
  ort->api->CreateKeyValuePairs(&metadata);
  ort->api->AddKeyValuePair(metadata, "backend", brolly_offer_backend(offers, offer));
  add_number(ort, metadata, "device_id", offer->id);
  // ORT's Python looks for this key where a provider is named with a device_id.
  add_number(ort, metadata, "cuda_device_id", offer->id);
  if (memory)
    add_number(ort, metadata, "memory_vendor_id", ort->api->MemoryInfoGetVendorId(memory));
  if (offer->delegate_device) {
    ort->api->AddKeyValuePair(metadata, "name", ort->api->EpDevice_EpName(offer->delegate_device));
    ort->api->AddKeyValuePair(metadata, "architecture", "unknown");
    return metadata;
  }
  const brolly_device_info_t* info = brolly_shared_device_info(offer->device);
  ort->api->AddKeyValuePair(metadata, "name", info->name);
  ort->api->AddKeyValuePair(metadata, "architecture", info->architecture);
  if (*info->pci_address) ort->api->AddKeyValuePair(metadata, "pci_address", info->pci_address);
  add_identifier(ort, metadata, "uuid", info->uuid, sizeof(info->uuid));
  add_identifier(ort, metadata, "luid", info->luid, sizeof(info->luid));
  return metadata;
}

brolly_status_t brolly_offer_publish(const brolly_ort_t* ort, OrtEpFactory* factory,
                                     const brolly_offers_t* offers, const brolly_offer_t* offer,
                                     OrtEpDevice** out_device) {
  OrtKeyValuePairs* metadata = create_metadata(ort, offers, offer);
  OrtEpDevice* device = NULL;
  OrtStatus* status =
      ort->ep_api->CreateEpDevice(factory, offer->hardware, metadata, NULL, &device);
  ort->api->ReleaseKeyValuePairs(metadata);
  const OrtMemoryInfo* memories[] = {memory_of(ort, offer, OrtDeviceMemoryType_DEFAULT),
                                     memory_of(ort, offer, OrtDeviceMemoryType_HOST_ACCESSIBLE)};
  for (size_t i = 0; !status && i < BROLLY_COUNT_OF(memories); ++i) {
    if (memories[i]) status = ort->ep_api->EpDevice_AddAllocatorInfo(device, memories[i]);
  }
  if (status && device) ort->ep_api->ReleaseEpDevice(device);
  *out_device = status ? NULL : device;
  return brolly_status_from_ort(ort, status);
}

const brolly_offer_t* brolly_offer_for_metadata(const brolly_ort_t* ort,
                                                const brolly_offers_t* offers,
                                                const OrtKeyValuePairs* metadata) {
  const char* backend = ort->api->GetKeyValue(metadata, "backend");
  const char* id = ort->api->GetKeyValue(metadata, "device_id");
  for (size_t i = 0; backend && id && i < offers->count; ++i) {
    const brolly_offer_t* offer = &offers->items[i];
    const char* name = brolly_offer_backend(offers, offer);
    if (strcmp(backend, name) == 0 && strtol(id, NULL, 10) == offer->id) return offer;
  }
  return NULL;
}

const brolly_offer_t* brolly_offer_for_memory(const brolly_ort_t* ort,
                                              const brolly_offers_t* offers,
                                              const OrtMemoryDevice* memory) {
  if (ort->ep_api->MemoryDevice_GetDeviceType(memory) != OrtMemoryInfoDeviceType_GPU) return NULL;
  uint32_t vendor = ort->ep_api->MemoryDevice_GetVendorId(memory);
  uint32_t id = ort->ep_api->MemoryDevice_GetDeviceId(memory);
  for (size_t i = 0; i < offers->count; ++i) {
    const brolly_offer_t* offer = &offers->items[i];
    if (offer->device_memory && offer->memory_vendor_id == vendor && (uint32_t)offer->id == id) {
      return offer;
    }
  }
  return NULL;
}

bool brolly_is_host_memory(const brolly_ort_t* ort, const OrtMemoryDevice* memory) {
  return ort->ep_api->MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU ||
         ort->ep_api->MemoryDevice_GetMemoryType(memory) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
}
