#include "src/ep/delegates.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "src/base/checked.h"
#include "src/base/os.h"
#include "src/ep/routing.h"

// ORT takes no more from one library.
#define MAX_FACTORIES 4
#define MAX_PATH_BYTES 4096
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define SEPARATORS ":;,"

// AMD's backends take their provider's name, and so their options' prefix, from the registration.
static const struct {
  const char* name;
  const char* registered_name;
  const char* file;
} amd_backends[] = {
    {"migraphx", "MIGraphX", BROLLY_LIBRARY_FILE("migraphx-backend")},
    {"directml", "DirectML", BROLLY_LIBRARY_FILE("directx-backend")},
    {"hip-backend", "hip", BROLLY_LIBRARY_FILE("hip-backend")},
    {"hip-backend", "hip", BROLLY_LIBRARY_FILE("hipep-backend")},
};

typedef struct loader_t {
  const brolly_ort_t* ort;
  const OrtLogger* logger;
  brolly_hardware_list_t hardware;
  brolly_delegates_t* delegates;
} loader_t;

static void release_factory(const brolly_ort_t* ort, const brolly_delegate_t* delegate,
                            OrtEpFactory* factory) {
  if (factory) brolly_ort_succeeded(ort, delegate->release_factory(factory));
}

static void release_devices(const brolly_ort_t* ort, brolly_delegate_t* delegate) {
  while (delegate->device_count) {
    OrtEpDevice* device = delegate->devices[--delegate->device_count];
    if (device) ort->ep_api->ReleaseEpDevice(device);
    delegate->devices[delegate->device_count] = NULL;
  }
}

static void unload(const brolly_ort_t* ort, brolly_delegate_t* delegate) {
  release_devices(ort, delegate);
  release_factory(ort, delegate, delegate->factory);
  brolly_library_close(delegate->library);
  delegate->factory = NULL;
  delegate->library = NULL;
}

static brolly_status_t open_library(const char* path, brolly_delegate_t* delegate,
                                    CreateEpApiFactoriesFn* out_create) {
  if (!brolly_path_is_absolute(path)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "its path, '%s', is not absolute", path);
  }
  BROLLY_TRY(brolly_library_open(path, false, &delegate->library));
  *out_create =
      (CreateEpApiFactoriesFn)brolly_library_symbol(delegate->library, "CreateEpFactories");
  delegate->release_factory =
      (ReleaseEpApiFactoryFn)brolly_library_symbol(delegate->library, "ReleaseEpFactory");
  const char* fault = NULL;
  if (!*out_create || !delegate->release_factory) {
    fault = "is no execution provider plugin";
  } else if (brolly_library_symbol(delegate->library, "GetProvider")) {
    fault = "needs ONNX Runtime's private provider interface; register it directly";
  } else if (brolly_library_symbol(delegate->library, "brolly_version")) {
    fault = "is brolly, which would load its delegates without end";
  }
  return fault ? brolly_error(BROLLY_UNSUPPORTED, "%s %s", path, fault) : NULL;
}

static brolly_status_t list_devices(const loader_t* loader, brolly_delegate_t* delegate,
                                    OrtEpFactory* factory) {
  // Before API 23 a plugin could not run nodes, and its table ends early.
  if (factory->ort_version_supported < 23) {
    return brolly_error(BROLLY_UNSUPPORTED, "it was built for an ONNX Runtime before 1.23");
  }
  size_t count = 0;
  OrtStatus* status =
      factory->GetSupportedDevices(factory, loader->hardware.items, loader->hardware.count,
                                   delegate->devices, BROLLY_MAX_EP_DEVICES, &count);
  delegate->device_count = count < BROLLY_MAX_EP_DEVICES ? count : BROLLY_MAX_EP_DEVICES;
  if (status) release_devices(loader->ort, delegate);
  return brolly_status_from_ort(loader->ort, status);
}

static brolly_status_t start(const loader_t* loader, const char* path,
                             brolly_delegate_t* delegate) {
  const brolly_ort_t* ort = loader->ort;
  CreateEpApiFactoriesFn create = NULL;
  BROLLY_TRY(open_library(path, delegate, &create));
  const char* registered_name = delegate->name;
  for (size_t i = 0; i < BROLLY_COUNT_OF(amd_backends); ++i) {
    if (!strcmp(delegate->name, amd_backends[i].name)) {
      registered_name = amd_backends[i].registered_name;
    }
  }
  OrtEpFactory* factories[MAX_FACTORIES] = {0};
  size_t count = 0;
  BROLLY_TRY(brolly_status_from_ort(
      ort, create(registered_name, ort->base, loader->logger, factories, MAX_FACTORIES, &count)));

  brolly_status_t status = NULL;
  for (size_t i = 0; i < count && i < MAX_FACTORIES; ++i) {
    if (!delegate->factory && factories[i]) {
      status = brolly_status_join(status, list_devices(loader, delegate, factories[i]));
      if (delegate->device_count) delegate->factory = factories[i];
    }
    if (factories[i] != delegate->factory) release_factory(ort, delegate, factories[i]);
  }
  if (delegate->factory) {
    brolly_status_free(status);
    return NULL;
  }
  return status ? status : brolly_error(BROLLY_NOT_FOUND, "it supports no device here");
}

static void warn(const loader_t* loader, const char* name, const char* reason) {
  brolly_ort_log(loader->ort, loader->logger, ORT_LOGGING_LEVEL_WARNING,
                 "brolly cannot use the delegate '%s': %s", name, reason);
}

static bool is_listed(const brolly_delegates_t* delegates, const char* name) {
  for (size_t i = 0; i < delegates->count; ++i) {
    if (strcasecmp(delegates->items[i].name, name) == 0) return true;
  }
  return false;
}

static void load(const loader_t* loader, const char* given_name, const char* path) {
  brolly_delegates_t* delegates = loader->delegates;
  const char* name = brolly_delegate_profile(given_name);
  if (!name || is_listed(delegates, name)) {
    warn(loader, given_name, "that name is taken");
    return;
  }
  if (delegates->count == BROLLY_MAX_DELEGATES) {
    warn(loader, name, "there are too many");
    return;
  }
  brolly_delegate_t* delegate = &delegates->items[delegates->count++];
  *delegate = (brolly_delegate_t){0};
  snprintf(delegate->name, sizeof(delegate->name), "%s", name);
  delegate->failure = start(loader, path, delegate);
  if (!delegate->failure) return;
  unload(loader->ort, delegate);
  // Lacking its hardware is no fault.
  if (brolly_status_code(delegate->failure) != BROLLY_NOT_FOUND) {
    warn(loader, name, brolly_status_message(delegate->failure));
  }
}

// A separator ends an entry only before another `name=` or the end, so a path may hold one.
static size_t entry_length(const char* text) {
  size_t length = strcspn(text, SEPARATORS);
  while (text[length]) {
    const char* next = text + length + 1;
    size_t name_length = strspn(next, NAME_CHARACTERS);
    if (!*next || (name_length && next[name_length] == '=')) break;
    length += 1 + strcspn(next, SEPARATORS);
  }
  return length;
}

static void load_listed(const loader_t* loader, const char* list) {
  while (*list) {
    size_t length = entry_length(list);
    size_t name_length = strspn(list, NAME_CHARACTERS);
    char entry[MAX_PATH_BYTES];
    snprintf(entry, sizeof(entry), "%.*s", (int)(length < sizeof(entry) ? length : sizeof(entry)),
             list);
    if (length >= sizeof(entry) || name_length > BROLLY_MAX_PROFILE_LENGTH) {
      warn(loader, "?", "an entry of BROLLY_DELEGATES is too long");
    } else if (name_length && entry[name_length] == '=') {
      entry[name_length] = '\0';
      load(loader, entry, entry + name_length + 1);
    } else if (length) {
      warn(loader, entry, "an entry of BROLLY_DELEGATES must read name=path");
    }
    list += length + (list[length] != '\0');
  }
}

static void load_neighbours(const loader_t* loader, const char* own_path) {
  int folder_length = (int)brolly_path_folder_length(own_path);
  for (size_t i = 0; i < BROLLY_COUNT_OF(amd_backends); ++i) {
    char path[MAX_PATH_BYTES];
    brolly_os_handle_t file = 0;
    if (is_listed(loader->delegates, amd_backends[i].name)) continue;
    snprintf(path, sizeof(path), "%.*s%s", folder_length, own_path, amd_backends[i].file);
    brolly_status_t missing = brolly_os_open(path, BROLLY_OS_READ, &file);
    brolly_status_free(missing);
    if (missing) continue;
    brolly_os_close(file);
    load(loader, amd_backends[i].name, path);
  }
}

void brolly_delegates_load(const brolly_ort_t* ort, const OrtLogger* logger,
                           brolly_hardware_list_t hardware, brolly_delegates_t* out_delegates) {
  loader_t loader = {ort, logger, hardware, out_delegates};
  const char* list = brolly_environment("BROLLY_DELEGATES");
  if (list) load_listed(&loader, list);
  char* own_path = NULL;
  brolly_status_t status = brolly_library_own_path(&own_path);
  if (!status) load_neighbours(&loader, own_path);
  brolly_status_free(status);
  free(own_path);
}

void brolly_delegates_unload(const brolly_ort_t* ort, brolly_delegates_t* delegates) {
  while (delegates->count) {
    brolly_delegate_t* delegate = &delegates->items[--delegates->count];
    unload(ort, delegate);
    brolly_status_free(delegate->failure);
  }
}

static bool is_same_memory(const brolly_ort_t* ort, const OrtMemoryInfo* a,
                           const OrtMemoryInfo* b) {
  const OrtEpApi* api = ort->ep_api;
  const OrtMemoryDevice* first = a ? api->MemoryInfo_GetMemoryDevice(a) : NULL;
  const OrtMemoryDevice* second = b ? api->MemoryInfo_GetMemoryDevice(b) : NULL;
  if (first && second) return api->MemoryDevice_AreEqual(first, second);
  return first == second;
}

const OrtEpDevice* brolly_delegate_device_for(const brolly_ort_t* ort,
                                              const brolly_delegate_t* delegate,
                                              const OrtMemoryInfo* memory) {
  for (size_t i = 0; i < delegate->device_count; ++i) {
    const OrtEpDevice* device = delegate->devices[i];
    if (is_same_memory(ort, memory,
                       ort->api->EpDevice_MemoryInfo(device, OrtDeviceMemoryType_DEFAULT))) {
      return device;
    }
  }
  return NULL;
}
