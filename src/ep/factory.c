#include "src/ep/factory.h"

#include <stdlib.h>
#include <string.h>

#include "src/ep/allocator.h"
#include "src/ep/discovery.h"
#include "src/ep/guest.h"
#include "src/ep/importer.h"
#include "src/ep/provider.h"
#include "src/ep/relay.h"
#include "src/ep/sync_stream.h"
#include "src/ep/transfer.h"

#define OWN_NAME "BrollyExecutionProvider"
#define AMD_NAME "AMDGPUExecutionProvider"

BROLLY_API OrtStatus* CreateEpFactories(const char* registered_name, const OrtApiBase* api_base,
                                        const OrtLogger* logger, OrtEpFactory** out_factories,
                                        size_t capacity, size_t* out_count);
BROLLY_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory);

brolly_factory_t* brolly_factory_retain(brolly_factory_t* factory) {
  atomic_fetch_add(&factory->references, 1);
  return factory;
}

void brolly_factory_release(brolly_factory_t* factory) {
  if (atomic_fetch_sub(&factory->references, 1) != 1) return;
  brolly_offers_clear(&factory->ort, &factory->offers);
  brolly_delegates_unload(&factory->ort, &factory->delegates);
  for (size_t i = 0; i < factory->own_hardware_count; ++i) {
    factory->ort.ep_api->ReleaseHardwareDevice(factory->own_hardware[i]);
  }
  free(factory);
}

static const char* ORT_API_CALL get_name(const OrtEpFactory* base) {
  return ((const brolly_factory_t*)base)->name;
}

static const char* ORT_API_CALL get_vendor(const OrtEpFactory* base) {
  (void)base;
  return "brolly";
}

// brolly has no PCI vendor id.
static uint32_t ORT_API_CALL get_vendor_id(const OrtEpFactory* base) {
  (void)base;
  return 0;
}

static const char* ORT_API_CALL get_version(const OrtEpFactory* base) {
  (void)base;
  return brolly_version();
}

static OrtStatus* ORT_API_CALL get_supported_devices(OrtEpFactory* base,
                                                     const OrtHardwareDevice* const* hardware,
                                                     size_t hardware_count,
                                                     OrtEpDevice** out_devices, size_t capacity,
                                                     size_t* out_count) {
  brolly_factory_t* factory = (brolly_factory_t*)base;
  brolly_status_t status = NULL;
  if (!factory->offers.count) {
    status = brolly_discover(factory, (brolly_hardware_list_t){hardware, hardware_count});
  }
  if (factory->offers.owner) brolly_relay_install(factory);
  size_t count = 0;
  while (!status && count < factory->offers.count && count < capacity) {
    status = brolly_offer_publish(&factory->ort, base, &factory->offers,
                                  &factory->offers.items[count], &out_devices[count]);
    count += !status;
  }
  while (status && count) factory->ort.ep_api->ReleaseEpDevice(out_devices[--count]);
  *out_count = count;
  return brolly_status_to_ort(&factory->ort, status);
}

static OrtStatus* ORT_API_CALL create_provider(OrtEpFactory* base,
                                               const OrtHardwareDevice* const* hardware,
                                               const OrtKeyValuePairs* const* metadata,
                                               size_t count, const OrtSessionOptions* session,
                                               const OrtLogger* logger, OrtEp** out_provider) {
  (void)hardware;
  brolly_factory_t* factory = (brolly_factory_t*)base;
  return brolly_status_to_ort(&factory->ort, brolly_provider_create(factory, metadata, count,
                                                                    session, logger, out_provider));
}

static void ORT_API_CALL release_provider(OrtEpFactory* base, OrtEp* provider) {
  if (!brolly_guest_destroy((brolly_factory_t*)base, provider)) brolly_provider_destroy(provider);
}

static OrtStatus* ORT_API_CALL create_allocator(OrtEpFactory* base, const OrtMemoryInfo* memory,
                                                const OrtKeyValuePairs* options,
                                                OrtAllocator** out_allocator) {
  (void)options;
  brolly_factory_t* factory = (brolly_factory_t*)base;
  return brolly_status_to_ort(&factory->ort,
                              brolly_allocator_create(factory, memory, NULL, out_allocator));
}

static void ORT_API_CALL release_allocator(OrtEpFactory* base, OrtAllocator* allocator) {
  (void)base;
  brolly_allocator_destroy(allocator);
}

static OrtStatus* ORT_API_CALL create_transfer(OrtEpFactory* base,
                                               OrtDataTransferImpl** out_transfer) {
  brolly_factory_t* factory = (brolly_factory_t*)base;
  return brolly_status_to_ort(&factory->ort, brolly_transfer_create(factory, out_transfer));
}

// The CPU backend is never offered beside a GPU, so the first offer speaks for all.
static bool ORT_API_CALL is_stream_aware(const OrtEpFactory* base) {
  const brolly_offer_t* offer = &((const brolly_factory_t*)base)->offers.items[0];
  return offer->device && brolly_shared_device_info(offer->device)->backend != BROLLY_BACKEND_CPU;
}

static OrtStatus* ORT_API_CALL create_stream(OrtEpFactory* base, const OrtMemoryDevice* memory,
                                             const OrtKeyValuePairs* options,
                                             OrtSyncStreamImpl** out_stream) {
  (void)options;
  brolly_factory_t* factory = (brolly_factory_t*)base;
  return brolly_status_to_ort(&factory->ort,
                              brolly_sync_stream_create(factory, memory, NULL, out_stream));
}

static OrtStatus* ORT_API_CALL create_importer(OrtEpFactory* base, const OrtEpDevice* device,
                                               OrtExternalResourceImporterImpl** out_importer) {
  brolly_factory_t* factory = (brolly_factory_t*)base;
  return brolly_status_to_ort(&factory->ort, brolly_importer_create(factory, device, out_importer));
}

static brolly_status_t create_factory(const brolly_ort_t* ort, const char* registered_name,
                                      const OrtLogger* logger, OrtEpFactory** out_factory) {
  brolly_factory_t* factory = malloc(sizeof(*factory));
  if (!factory) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a factory");
  bool as_amd = registered_name && strcmp(registered_name, AMD_NAME) == 0;
  *factory =
      (brolly_factory_t){.base = {.ort_version_supported = ort->version,
                                  .GetName = get_name,
                                  .GetVendor = get_vendor,
                                  .GetSupportedDevices = get_supported_devices,
                                  .CreateEp = create_provider,
                                  .ReleaseEp = release_provider,
                                  .GetVendorId = get_vendor_id,
                                  .GetVersion = get_version,
                                  .CreateAllocator = create_allocator,
                                  .ReleaseAllocator = release_allocator,
                                  .CreateDataTransfer = create_transfer,
                                  .IsStreamAware = is_stream_aware,
                                  .CreateSyncStreamForDevice = create_stream,
                                  .CreateExternalResourceImporterForDevice = create_importer},
                         .ort = *ort,
                         .logger = logger,
                         .as_amd = as_amd,
                         .name = as_amd ? AMD_NAME : OWN_NAME,
                         .references = 1};
  *out_factory = &factory->base;
  return NULL;
}

OrtStatus* CreateEpFactories(const char* registered_name, const OrtApiBase* api_base,
                             const OrtLogger* logger, OrtEpFactory** out_factories, size_t capacity,
                             size_t* out_count) {
  brolly_ort_t ort;
  *out_count = 0;
  OrtStatus* too_old = brolly_ort_negotiate(api_base, &ort);
  if (too_old) return too_old;
  brolly_status_t status = capacity
                               ? create_factory(&ort, registered_name, logger, out_factories)
                               : brolly_error(BROLLY_INVALID_ARGUMENT, "no room for a factory");
  *out_count = !status;
  return brolly_status_to_ort(&ort, status);
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  if (factory) brolly_factory_release((brolly_factory_t*)factory);
  return NULL;
}
