#include "src/ep/guest.h"

#include <ctype.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ORT's own limit.
#define MAX_KEY_BYTES 1024

typedef struct brolly_guest_t {
  struct brolly_guest_t* next;
  OrtEp* provider;
  OrtEpFactory* factory;
  OrtSessionOptions* session;
  brolly_shared_device_t* device;  // NULL if the memory is the delegate's own
} brolly_guest_t;

static brolly_status_t add_option(const brolly_ort_t* ort, const brolly_guest_t* guest,
                                  const char* key, const char* value) {
  char entry[MAX_KEY_BYTES + 1];
  int prefix = snprintf(entry, sizeof(entry), "ep.%s.", guest->factory->GetName(guest->factory));
  if (prefix < 0 || (size_t)prefix + strlen(key) > MAX_KEY_BYTES) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the option '%.64s' has too long a name", key);
  }
  for (int i = 0; i < prefix; ++i) entry[i] = (char)tolower((unsigned char)entry[i]);
  memcpy(entry + prefix, key, strlen(key) + 1);
  int present = 0;
  BROLLY_TRY_ORT(ort, HasSessionConfigEntry(guest->session, entry, &present));
  if (!present) BROLLY_TRY_ORT(ort, AddSessionConfigEntry(guest->session, entry, value));
  return NULL;
}

// An entry under the delegate's own prefix wins, then one under ours, then its device's default.
static brolly_status_t add_options(const brolly_factory_t* factory, const brolly_guest_t* guest,
                                   const brolly_delegate_t* delegate, const OrtEpDevice* device,
                                   const OrtKeyValuePairs* entries) {
  const brolly_ort_t* ort = &factory->ort;
  const char* const* keys = NULL;
  const char* const* values = NULL;
  size_t count = 0;
  ort->api->GetKeyValuePairs(entries, &keys, &values, &count);
  for (size_t i = 0; i < count; ++i) {
    const char* key = brolly_option_key(keys[i], factory->name);
    if (!key || !brolly_option_is_for(key, delegate->name)) continue;
    BROLLY_TRY(add_option(ort, guest, key, values[i]));
  }
  ort->api->GetKeyValuePairs(ort->api->EpDevice_EpOptions(device), &keys, &values, &count);
  for (size_t i = 0; i < count; ++i) BROLLY_TRY(add_option(ort, guest, keys[i], values[i]));
  return NULL;
}

static brolly_status_t start(const brolly_factory_t* factory, brolly_guest_t* guest,
                             const brolly_delegate_t* delegate, const OrtEpDevice* device,
                             const OrtSessionOptions* session, const OrtLogger* logger) {
  const brolly_ort_t* ort = &factory->ort;
  OrtKeyValuePairs* entries = NULL;
  BROLLY_TRY_ORT(ort, CloneSessionOptions(session, &guest->session));
  BROLLY_TRY_ORT(ort, GetSessionOptionsConfigEntries(session, &entries));
  brolly_status_t status = add_options(factory, guest, delegate, device, entries);
  ort->api->ReleaseKeyValuePairs(entries);
  BROLLY_TRY(status);

  const OrtHardwareDevice* hardware = ort->api->EpDevice_Device(device);
  const OrtKeyValuePairs* metadata = ort->api->EpDevice_EpMetadata(device);
  BROLLY_TRY(brolly_status_from_ort(
      ort, guest->factory->CreateEp(guest->factory, &hardware, &metadata, 1, guest->session, logger,
                                    &guest->provider)));
  return guest->provider ? NULL : brolly_error(BROLLY_INTERNAL, "it made no provider");
}

// One memory has one allocator. With these unset, ORT turns to our factory and our device's memory.
static void use_our_memory(OrtEp* provider) {
  provider->CreateAllocator = NULL;
  provider->CreateSyncStreamForDevice = NULL;
  if (provider->ort_version_supported < 27) return;
  // GetDefaultMemoryDevice, the second entry after the last of API 26, which our headers end with.
  size_t offset = offsetof(OrtEp, GetAvailableResource) + 2 * sizeof(void*);
  memset((char*)provider + offset, 0, sizeof(void*));
}

static void free_guest(const brolly_ort_t* ort, brolly_guest_t* guest) {
  if (guest->session) ort->api->ReleaseSessionOptions(guest->session);
  free(guest);
}

brolly_status_t brolly_guest_create(brolly_factory_t* factory, const brolly_offer_t* offer,
                                    const brolly_delegate_t* delegate,
                                    const OrtSessionOptions* session, const OrtLogger* logger,
                                    OrtEp** out_provider) {
  brolly_guest_t* guest = malloc(sizeof(*guest));
  if (!guest) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a provider");
  *guest = (brolly_guest_t){.factory = delegate->factory, .device = offer->device};
  const OrtEpDevice* device =
      brolly_offer_delegate_device(&factory->ort, &factory->offers, offer, delegate);
  brolly_status_t status = start(factory, guest, delegate, device, session, logger);
  if (status) {
    free_guest(&factory->ort, guest);
    return brolly_status_prefix(status, "the delegate '%s' failed", delegate->name);
  }
  if (guest->device) {
    use_our_memory(guest->provider);
    brolly_shared_device_count_guests(guest->device, 1);
  }
  brolly_factory_retain(factory);
  brolly_mutex_lock(&factory->mutex);
  guest->next = factory->guests;
  factory->guests = guest;
  brolly_mutex_unlock(&factory->mutex);
  *out_provider = guest->provider;
  return NULL;
}

bool brolly_guest_destroy(brolly_factory_t* factory, OrtEp* provider) {
  brolly_mutex_lock(&factory->mutex);
  brolly_guest_t** link = &factory->guests;
  while (*link && (*link)->provider != provider) link = &(*link)->next;
  brolly_guest_t* guest = *link;
  if (guest) *link = guest->next;
  brolly_mutex_unlock(&factory->mutex);
  if (!guest) return false;

  guest->factory->ReleaseEp(guest->factory, provider);
  if (guest->device) brolly_shared_device_count_guests(guest->device, -1);
  free_guest(&factory->ort, guest);
  brolly_factory_release(factory);
  return true;
}
