#include "src/ep/discovery.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "src/ep/routing.h"
#include "src/prims/core/modules.h"

#define AMD_VENDOR_ID 0x1002
#define NVIDIA_VENDOR_ID 0x10de

typedef struct discovery_t {
  brolly_factory_t* factory;
  brolly_hardware_list_t hardware;
  brolly_options_t options;
  int32_t usable_count;
  bool has_usable_gpu;
  brolly_device_info_t stranded;  // a GPU that we have no kernels for; its size is 0 if none
} discovery_t;

static uint32_t vendor_id(brolly_backend_t backend) {
  return backend == BROLLY_BACKEND_CUDA ? NVIDIA_VENDOR_ID : AMD_VENDOR_ID;
}

// genai finds an allocator only under an alignment of zero.
static brolly_status_t label_memory(const brolly_ort_t* ort, brolly_offer_t* offer) {
  BROLLY_TRY_ORT(
      ort, CreateMemoryInfo_V2(BROLLY_MEMORY_NAME, OrtMemoryInfoDeviceType_GPU,
                               offer->memory_vendor_id, offer->id, OrtDeviceMemoryType_DEFAULT, 0,
                               OrtDeviceAllocator, &offer->device_memory));
  BROLLY_TRY_ORT(
      ort, CreateMemoryInfo_V2("BrollyPinned", OrtMemoryInfoDeviceType_GPU, offer->memory_vendor_id,
                               offer->id, OrtDeviceMemoryType_HOST_ACCESSIBLE, 0,
                               OrtDeviceAllocator, &offer->pinned_memory));
  return NULL;
}

// ORT names a GPU by its PCI address on Linux, and by its LUID, in decimal, on Windows.
static bool is_same_hardware(const brolly_ort_t* ort, const OrtHardwareDevice* hardware,
                             const brolly_device_info_t* info) {
  OrtHardwareDeviceType type = ort->api->HardwareDevice_Type(hardware);
  if (info->backend == BROLLY_BACKEND_CPU) return type == OrtHardwareDeviceType_CPU;
  const OrtKeyValuePairs* metadata = ort->api->HardwareDevice_Metadata(hardware);
  if (type != OrtHardwareDeviceType_GPU || !metadata) return false;
  const char* address = ort->api->GetKeyValue(metadata, "pci_bus_id");
  const char* luid = ort->api->GetKeyValue(metadata, "LUID");
  uint64_t own_luid;
  memcpy(&own_luid, info->luid, sizeof(own_luid));
  if (luid && own_luid) return strtoull(luid, NULL, 10) == own_luid;
  return address && !strcasecmp(address, info->pci_address);
}

// ORT reads sysfs, which shows no GPU under WSL or in many virtual machines.
static brolly_status_t find_or_create_hardware(const discovery_t* discovery,
                                               const brolly_device_info_t* info,
                                               const OrtHardwareDevice** out_hardware) {
  const brolly_ort_t* ort = &discovery->factory->ort;
  for (size_t i = 0; i < discovery->hardware.count; ++i) {
    *out_hardware = discovery->hardware.items[i];
    if (is_same_hardware(ort, *out_hardware, info)) return NULL;
  }
  bool is_cpu = info->backend == BROLLY_BACKEND_CPU;
  const char* vendor = info->backend == BROLLY_BACKEND_CUDA ? "NVIDIA" : "AMD";
  OrtKeyValuePairs* metadata = NULL;
  OrtHardwareDevice* created = NULL;
  ort->api->CreateKeyValuePairs(&metadata);
  if (!is_cpu) ort->api->AddKeyValuePair(metadata, "pci_bus_id", info->pci_address);
  OrtStatus* status = ort->ep_api->CreateHardwareDevice(
      is_cpu ? OrtHardwareDeviceType_CPU : OrtHardwareDeviceType_GPU,
      is_cpu ? 0 : vendor_id(info->backend), 0, is_cpu ? "" : vendor, metadata, &created);
  ort->api->ReleaseKeyValuePairs(metadata);
  BROLLY_TRY(brolly_status_from_ort(ort, status));
  discovery->factory->own_hardware[discovery->factory->own_hardware_count++] = created;
  *out_hardware = created;
  return NULL;
}

static bool is_wanted(const discovery_t* discovery, int32_t id) {
  return discovery->options.device_id < 0 || discovery->options.device_id == id;
}

static brolly_status_t consider_device(discovery_t* discovery, brolly_backend_t backend,
                                       int32_t device_id) {
  brolly_factory_t* factory = discovery->factory;
  brolly_device_info_t info = {.size = sizeof(info)};
  brolly_status_t reason = brolly_device_query(backend, device_id, &info);
  if (!reason) {
    reason = brolly_check_images(&info);
    if (reason) discovery->stranded = info;
  }
  if (reason) {
    brolly_ort_log(&factory->ort, factory->logger, ORT_LOGGING_LEVEL_WARNING,
                   "brolly's engine cannot use %s device %d: %s", brolly_backend_name(backend),
                   device_id, brolly_status_message(reason));
    brolly_status_free(reason);
    return NULL;
  }
  // Under one vendor's label, the drivers' own numbers could collide.
  int32_t id = factory->as_amd ? discovery->usable_count : device_id;
  ++discovery->usable_count;
  discovery->has_usable_gpu |= backend != BROLLY_BACKEND_CPU;
  if (!is_wanted(discovery, id) || factory->offers.count == BROLLY_MAX_EP_DEVICES) return NULL;

  brolly_offer_t* offer = &factory->offers.items[factory->offers.count++];
  *offer = (brolly_offer_t){
      .id = id,
      .memory_vendor_id = factory->as_amd ? AMD_VENDOR_ID : vendor_id(backend),
      .is_disguised = factory->as_amd && (backend != BROLLY_BACKEND_HIP || id != device_id)};
  BROLLY_TRY(brolly_shared_device_acquire(&info, &offer->device));
  BROLLY_TRY(find_or_create_hardware(discovery, &info, &offer->hardware));
  if (backend == BROLLY_BACKEND_CPU && !factory->as_amd) return NULL;
  return label_memory(&factory->ort, offer);
}

static bool has_gpu_of(const discovery_t* discovery, brolly_backend_t backend) {
  const OrtApi* api = discovery->factory->ort.api;
  for (size_t i = 0; i < discovery->hardware.count; ++i) {
    const OrtHardwareDevice* hardware = discovery->hardware.items[i];
    if (api->HardwareDevice_Type(hardware) == OrtHardwareDeviceType_GPU &&
        api->HardwareDevice_VendorId(hardware) == vendor_id(backend)) {
      return true;
    }
  }
  return false;
}

static brolly_status_t consider_backend(discovery_t* discovery, brolly_backend_t backend) {
  int32_t count = 0;
  brolly_status_t reason = brolly_device_count(backend, &count);
  if (reason && backend != BROLLY_BACKEND_CPU) {
    bool is_missed = brolly_status_code(reason) == BROLLY_INVALID_STATE ||
                     (has_gpu_of(discovery, backend) && !discovery->has_usable_gpu);
    brolly_ort_log(&discovery->factory->ort, discovery->factory->logger,
                   is_missed ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO,
                   "brolly has no %s device: %s", brolly_backend_name(backend),
                   brolly_status_message(reason));
    brolly_status_free(reason);
    return NULL;
  }
  for (int32_t id = 0; id < count; ++id) BROLLY_TRY(consider_device(discovery, backend, id));
  return reason;
}

// Old releases of HIP call no GPU integrated, but the one in a desktop Ryzen is also tiny.
static bool is_integrated(const brolly_offer_t* offer) {
  const brolly_device_info_t* info = brolly_shared_device_info(offer->device);
  return info->integrated || info->processors <= 2;
}

// The first offer is everyone's default, and drivers often list an integrated GPU before the card.
static void put_cards_first(brolly_offers_t* offers) {
  for (size_t i = 0, cards = 0; i < offers->count; ++i) {
    brolly_offer_t offer = offers->items[i];
    if (is_integrated(&offer)) continue;
    memmove(&offers->items[cards + 1], &offers->items[cards], (i - cards) * sizeof(offer));
    offers->items[cards++] = offer;
  }
}

static brolly_status_t consider_own_devices(discovery_t* discovery) {
  brolly_backend_t preferred = BROLLY_BACKEND_CPU;
  if (brolly_profile_prefers(discovery->options.profile, &preferred)) {
    BROLLY_TRY(consider_backend(discovery, preferred));
  }
  if (discovery->usable_count) return NULL;
  BROLLY_TRY(consider_backend(discovery, BROLLY_BACKEND_CUDA));
  BROLLY_TRY(consider_backend(discovery, BROLLY_BACKEND_HIP));
  return discovery->usable_count ? NULL : consider_backend(discovery, BROLLY_BACKEND_CPU);
}

// Delegates also see the GPUs that only we found.
static brolly_status_t load_delegates(const discovery_t* discovery) {
  brolly_factory_t* factory = discovery->factory;
  size_t count = 0;
  const OrtHardwareDevice** all =
      calloc(discovery->hardware.count + BROLLY_MAX_EP_DEVICES, sizeof(void*));
  if (!all) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory to list devices");
  for (size_t i = 0; i < discovery->hardware.count; ++i)
    all[count++] = discovery->hardware.items[i];
  for (size_t i = 0; i < factory->own_hardware_count; ++i) all[count++] = factory->own_hardware[i];
  brolly_delegates_load(&factory->ort, factory->logger, (brolly_hardware_list_t){all, count},
                        &factory->delegates);
  free(all);
  return NULL;
}

// The delegate that BROLLY_PROFILE routes to, whatever its memory; NULL for our own engine.
static const brolly_delegate_t* route_registration(const discovery_t* discovery,
                                                   bool gpu_is_stranded) {
  const brolly_delegates_t* delegates = &discovery->factory->delegates;
  brolly_candidate_t candidates[BROLLY_MAX_DELEGATES];
  for (size_t i = 0; i < delegates->count; ++i) {
    candidates[i] = (brolly_candidate_t){delegates->items[i].name, !delegates->items[i].failure};
  }
  brolly_route_request_t request = {.profile = discovery->options.profile,
                                    .backend = discovery->stranded.backend,
                                    .lacks_engine = gpu_is_stranded,
                                    .architecture = discovery->stranded.architecture,
                                    .delegates = candidates,
                                    .delegate_count = delegates->count};
  brolly_route_t route;
  // An unknown profile fails each session that does not override it.
  brolly_status_free(brolly_route(&request, &route));
  return route.delegate == BROLLY_OWN_ENGINE ? NULL : &delegates->items[route.delegate];
}

static void consider_delegates(const discovery_t* discovery) {
  const brolly_ort_t* ort = &discovery->factory->ort;
  brolly_offers_t* offers = &discovery->factory->offers;
  bool gpu_is_stranded = discovery->stranded.size && !discovery->has_usable_gpu;
  const brolly_delegate_t* delegate = route_registration(discovery, gpu_is_stranded);
  if (!delegate) return;
  for (size_t i = 0; !gpu_is_stranded && i < offers->count; ++i) {
    if (brolly_offer_delegate_device(ort, offers, &offers->items[i], delegate)) return;
  }
  brolly_offers_clear(ort, offers);
  offers->owner = delegate;
  for (int32_t id = 0; id < (int32_t)delegate->device_count; ++id) {
    if (!is_wanted(discovery, id)) continue;
    offers->items[offers->count++] =
        (brolly_offer_t){.id = id,
                         .hardware = ort->api->EpDevice_Device(delegate->devices[id]),
                         .delegate_device = delegate->devices[id]};
  }
}

brolly_status_t brolly_discover(brolly_factory_t* factory, brolly_hardware_list_t hardware) {
  discovery_t discovery = {.factory = factory, .hardware = hardware};
  BROLLY_TRY(brolly_options_from_environment(&discovery.options));
  BROLLY_TRY(consider_own_devices(&discovery));
  put_cards_first(&factory->offers);
  BROLLY_TRY(load_delegates(&discovery));
  consider_delegates(&discovery);
  if (factory->offers.count) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "BROLLY_DEVICE_ID is %d, but no usable device has that id; `brolly devices` "
                      "lists them",
                      discovery.options.device_id);
}
