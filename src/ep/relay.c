#include "src/ep/relay.h"

static OrtEpFactory* owner(const OrtEpFactory* base) {
  return ((const brolly_factory_t*)base)->offers.owner->factory;
}

// The delegate knows only the OrtEpDevice that it made itself.
static const OrtEpDevice* owners_device(const OrtEpFactory* base, const OrtEpDevice* published) {
  const brolly_factory_t* factory = (const brolly_factory_t*)base;
  const OrtKeyValuePairs* metadata = factory->ort.api->EpDevice_EpMetadata(published);
  return brolly_offer_for_metadata(&factory->ort, &factory->offers, metadata)->delegate_device;
}

static OrtStatus* ORT_API_CALL create_allocator(OrtEpFactory* base, const OrtMemoryInfo* memory,
                                                const OrtKeyValuePairs* options,
                                                OrtAllocator** out_allocator) {
  *out_allocator = NULL;
  if (!owner(base)->CreateAllocator) return NULL;
  return owner(base)->CreateAllocator(owner(base), memory, options, out_allocator);
}

static void ORT_API_CALL release_allocator(OrtEpFactory* base, OrtAllocator* allocator) {
  if (owner(base)->ReleaseAllocator) owner(base)->ReleaseAllocator(owner(base), allocator);
}

static OrtStatus* ORT_API_CALL create_transfer(OrtEpFactory* base,
                                               OrtDataTransferImpl** out_transfer) {
  *out_transfer = NULL;
  if (!owner(base)->CreateDataTransfer) return NULL;
  return owner(base)->CreateDataTransfer(owner(base), out_transfer);
}

static bool ORT_API_CALL is_stream_aware(const OrtEpFactory* base) {
  return owner(base)->IsStreamAware && owner(base)->IsStreamAware(owner(base));
}

static OrtStatus* ORT_API_CALL create_stream(OrtEpFactory* base, const OrtMemoryDevice* memory,
                                             const OrtKeyValuePairs* options,
                                             OrtSyncStreamImpl** out_stream) {
  *out_stream = NULL;
  if (!owner(base)->CreateSyncStreamForDevice) return NULL;
  return owner(base)->CreateSyncStreamForDevice(owner(base), memory, options, out_stream);
}

static OrtStatus* ORT_API_CALL create_importer(OrtEpFactory* base, const OrtEpDevice* device,
                                               OrtExternalResourceImporterImpl** out_importer) {
  return owner(base)->CreateExternalResourceImporterForDevice(
      owner(base), owners_device(base, device), out_importer);
}

static OrtStatus* ORT_API_CALL count_domains(OrtEpFactory* base, size_t* out_count) {
  return owner(base)->GetNumCustomOpDomains(owner(base), out_count);
}

static OrtStatus* ORT_API_CALL get_domains(OrtEpFactory* base, OrtCustomOpDomain** out_domains,
                                           size_t count) {
  return owner(base)->GetCustomOpDomains(owner(base), out_domains, count);
}

static OrtStatus* ORT_API_CALL start_interop(OrtEpFactory* base, const OrtEpDevice* device,
                                             const OrtGraphicsInteropConfig* config) {
  return owner(base)->InitGraphicsInterop(owner(base), owners_device(base, device), config);
}

static OrtStatus* ORT_API_CALL stop_interop(OrtEpFactory* base, const OrtEpDevice* device) {
  return owner(base)->DeinitGraphicsInterop(owner(base), owners_device(base, device));
}

void brolly_relay_install(brolly_factory_t* factory) {
  OrtEpFactory* ours = &factory->base;
  const OrtEpFactory* theirs = owner(ours);
  ours->CreateAllocator = create_allocator;
  ours->ReleaseAllocator = release_allocator;
  ours->CreateDataTransfer = create_transfer;
  ours->IsStreamAware = is_stream_aware;
  ours->CreateSyncStreamForDevice = create_stream;
  // A table ends at its version.
  if (theirs->ort_version_supported < 24) return;
  if (theirs->CreateExternalResourceImporterForDevice) {
    ours->CreateExternalResourceImporterForDevice = create_importer;
  }
  if (theirs->GetNumCustomOpDomains && theirs->GetCustomOpDomains) {
    ours->GetNumCustomOpDomains = count_domains;
    ours->GetCustomOpDomains = get_domains;
  }
  if (theirs->ort_version_supported < 25) return;
  if (theirs->InitGraphicsInterop) ours->InitGraphicsInterop = start_interop;
  if (theirs->DeinitGraphicsInterop) ours->DeinitGraphicsInterop = stop_interop;
}
