#include "src/ep/offers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "src/base/checked.h"
#include "src/ep/options.h"
#include "src/ep/routing.h"
#include "src/runtime/engine_kernels.h"

#define AMD_VENDOR_ID 0x1002
#define NVIDIA_VENDOR_ID 0x10de
#define MAX_GPUS 128

typedef struct discovery_t {
  const brolly_ort_t* ort;
  const OrtLogger* logger;
  bool as_amd;
  int32_t wanted_id;  // or -1 for all
  int32_t usable_count;
  brolly_offers_t* offers;
} discovery_t;

static uint32_t vendor_id(brolly_backend_t backend) {
  return backend == BROLLY_BACKEND_CUDA ? NVIDIA_VENDOR_ID : AMD_VENDOR_ID;
}

// genai finds an allocator only under an alignment of zero.
static brolly_status_t label_memory(const brolly_ort_t* ort, brolly_offer_t* offer) {
  BROLLY_TRY_ORT(ort,
                 CreateMemoryInfo_V2("Brolly", OrtMemoryInfoDeviceType_GPU, offer->memory_vendor_id,
                                     offer->id, OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator,
                                     &offer->device_memory));
  BROLLY_TRY_ORT(
      ort, CreateMemoryInfo_V2("BrollyPinned", OrtMemoryInfoDeviceType_GPU, offer->memory_vendor_id,
                               offer->id, OrtDeviceMemoryType_HOST_ACCESSIBLE, 0,
                               OrtDeviceAllocator, &offer->pinned_memory));
  return NULL;
}

static brolly_status_t consider_device(discovery_t* discovery, brolly_backend_t backend,
                                       int32_t device_id) {
  brolly_device_info_t info = {.size = sizeof(info)};
  brolly_status_t reason = brolly_device_query(backend, device_id, &info);
  if (!reason) reason = brolly_engine_kernels_check(&info);
  if (reason) {
    brolly_ort_log(discovery->ort, discovery->logger, ORT_LOGGING_LEVEL_WARNING,
                   "brolly cannot use %s device %d: %s", brolly_backend_name(backend), device_id,
                   brolly_status_message(reason));
    brolly_status_free(reason);
    return NULL;
  }
  // Under one vendor's label, the drivers' own numbers could collide.
  int32_t id = discovery->as_amd ? discovery->usable_count : device_id;
  ++discovery->usable_count;
  brolly_offers_t* offers = discovery->offers;
  bool wanted = discovery->wanted_id < 0 || discovery->wanted_id == id;
  if (!wanted || offers->count == BROLLY_MAX_OFFERS) return NULL;

  brolly_offer_t* offer = &offers->items[offers->count++];
  *offer = (brolly_offer_t){
      .id = id, .memory_vendor_id = discovery->as_amd ? AMD_VENDOR_ID : vendor_id(backend)};
  BROLLY_TRY(brolly_shared_device_acquire(&info, &offer->device));
  if (backend == BROLLY_BACKEND_CPU && !discovery->as_amd) return NULL;
  return label_memory(discovery->ort, offer);
}

static brolly_status_t consider_backend(discovery_t* discovery, brolly_backend_t backend) {
  int32_t count = 0;
  brolly_status_t reason = brolly_device_count(backend, &count);
  if (reason) {
    brolly_ort_log(discovery->ort, discovery->logger, ORT_LOGGING_LEVEL_INFO,
                   "brolly has no %s device: %s", brolly_backend_name(backend),
                   brolly_status_message(reason));
    brolly_status_free(reason);
    return NULL;
  }
  for (int32_t id = 0; id < count && id < MAX_GPUS; ++id) {
    BROLLY_TRY(consider_device(discovery, backend, id));
  }
  return NULL;
}

brolly_status_t brolly_offers_discover(const brolly_ort_t* ort, const OrtLogger* logger,
                                       bool as_amd, brolly_offers_t* out_offers) {
  brolly_options_t options;
  BROLLY_TRY(brolly_options_from_environment(&options));
  discovery_t discovery = {ort, logger, as_amd, options.device_id, 0, out_offers};

  brolly_backend_t preferred = BROLLY_BACKEND_CPU;
  if (brolly_profile_prefers(options.profile, &preferred)) {
    BROLLY_TRY(consider_backend(&discovery, preferred));
  }
  if (!discovery.usable_count) {
    BROLLY_TRY(consider_backend(&discovery, BROLLY_BACKEND_CUDA));
    BROLLY_TRY(consider_backend(&discovery, BROLLY_BACKEND_HIP));
  }
  if (!discovery.usable_count) BROLLY_TRY(consider_backend(&discovery, BROLLY_BACKEND_CPU));
  if (out_offers->count) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "BROLLY_DEVICE_ID is %d, but no usable device has that id; `brolly devices` "
                      "lists them",
                      options.device_id);
}

void brolly_offers_clear(const brolly_ort_t* ort, brolly_offers_t* offers) {
  for (size_t i = 0; i < offers->count; ++i) {
    brolly_offer_t* offer = &offers->items[i];
    if (offer->device_memory) ort->api->ReleaseMemoryInfo(offer->device_memory);
    if (offer->pinned_memory) ort->api->ReleaseMemoryInfo(offer->pinned_memory);
    if (offer->own_hardware) ort->ep_api->ReleaseHardwareDevice(offer->own_hardware);
    brolly_shared_device_release(offer->device);
  }
  offers->count = 0;
}

static bool is_same_hardware(const brolly_ort_t* ort, const OrtHardwareDevice* hardware,
                             const brolly_device_info_t* info) {
  OrtHardwareDeviceType type = ort->api->HardwareDevice_Type(hardware);
  if (info->backend == BROLLY_BACKEND_CPU) return type == OrtHardwareDeviceType_CPU;
  const OrtKeyValuePairs* metadata = ort->api->HardwareDevice_Metadata(hardware);
  const char* address = metadata ? ort->api->GetKeyValue(metadata, "pci_bus_id") : NULL;
  return type == OrtHardwareDeviceType_GPU && address && !strcasecmp(address, info->pci_address);
}

// ORT reads sysfs, which shows no GPU under WSL or in many virtual machines.
static brolly_status_t create_hardware(const brolly_ort_t* ort, brolly_offer_t* offer) {
  const brolly_device_info_t* info = brolly_shared_device_info(offer->device);
  bool is_cpu = info->backend == BROLLY_BACKEND_CPU;
  const char* vendor = info->backend == BROLLY_BACKEND_CUDA ? "NVIDIA" : "AMD";
  OrtKeyValuePairs* metadata = NULL;
  ort->api->CreateKeyValuePairs(&metadata);
  if (!is_cpu) ort->api->AddKeyValuePair(metadata, "pci_bus_id", info->pci_address);
  OrtStatus* status = ort->ep_api->CreateHardwareDevice(
      is_cpu ? OrtHardwareDeviceType_CPU : OrtHardwareDeviceType_GPU,
      is_cpu ? 0 : vendor_id(info->backend), 0, is_cpu ? "" : vendor, metadata,
      &offer->own_hardware);
  ort->api->ReleaseKeyValuePairs(metadata);
  return brolly_status_from_ort(ort, status);
}

static void add_number(const brolly_ort_t* ort, OrtKeyValuePairs* pairs, const char* key,
                       int64_t number) {
  char text[24];
  snprintf(text, sizeof(text), "%lld", (long long)number);
  ort->api->AddKeyValuePair(pairs, key, text);
}

static OrtKeyValuePairs* create_metadata(const brolly_ort_t* ort, const brolly_offer_t* offer) {
  const brolly_device_info_t* info = brolly_shared_device_info(offer->device);
  OrtKeyValuePairs* metadata = NULL;
  ort->api->CreateKeyValuePairs(&metadata);
  ort->api->AddKeyValuePair(metadata, "backend", brolly_backend_name(info->backend));
  ort->api->AddKeyValuePair(metadata, "name", info->name);
  ort->api->AddKeyValuePair(metadata, "architecture", info->architecture);
  add_number(ort, metadata, "device_id", offer->id);
  if (offer->device_memory) add_number(ort, metadata, "memory_vendor_id", offer->memory_vendor_id);
  if (*info->pci_address) ort->api->AddKeyValuePair(metadata, "pci_address", info->pci_address);
  return metadata;
}

brolly_status_t brolly_offer_publish(const brolly_ort_t* ort, OrtEpFactory* factory,
                                     brolly_offer_t* offer, brolly_hardware_list_t hardware,
                                     OrtEpDevice** out_device) {
  const OrtHardwareDevice* match = offer->own_hardware;
  for (size_t i = 0; !match && i < hardware.count; ++i) {
    if (is_same_hardware(ort, hardware.items[i], brolly_shared_device_info(offer->device))) {
      match = hardware.items[i];
    }
  }
  if (!match) {
    BROLLY_TRY(create_hardware(ort, offer));
    match = offer->own_hardware;
  }

  OrtKeyValuePairs* metadata = create_metadata(ort, offer);
  OrtEpDevice* device = NULL;
  OrtStatus* status = ort->ep_api->CreateEpDevice(factory, match, metadata, NULL, &device);
  ort->api->ReleaseKeyValuePairs(metadata);
  const OrtMemoryInfo* memories[] = {offer->device_memory, offer->pinned_memory};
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
    const char* name = brolly_backend_name(brolly_shared_device_info(offer->device)->backend);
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
