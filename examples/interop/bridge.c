#include "examples/interop/bridge.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define INTEROP(call) ORT(GetInteropApi()->call)
#define TIMELINE_FD ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_OPAQUE_FD

enum { MAX_VULKAN_DEVICES = 32 };

static bool has_extension(VkPhysicalDevice physical, const char* name) {
  uint32_t count = 0;
  VK(vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL));
  VkExtensionProperties* extensions = calloc(count + 1, sizeof(*extensions));
  if (!extensions) fail("out of memory");
  VK(vkEnumerateDeviceExtensionProperties(physical, NULL, &count, extensions));
  bool found = false;
  for (uint32_t i = 0; i < count; ++i) found |= strcmp(extensions[i].extensionName, name) == 0;
  free(extensions);
  return found;
}

// CUDA's UUID is Vulkan's, but HIP's is not, so that needs the PCI address.
static bool is_same_device(VkPhysicalDevice physical, const OrtEpDevice* device) {
  bool has_bus = has_extension(physical, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME);
  VkPhysicalDevicePCIBusInfoPropertiesEXT bus = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
  VkPhysicalDeviceIDProperties ids = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES,
                                      has_bus ? &bus : NULL};
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &ids};
  vkGetPhysicalDeviceProperties2(physical, &all);
  if (strcmp(app_metadata(device, "backend"), "cpu") == 0) {
    return all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  }
  char uuid[2 * VK_UUID_SIZE + 1];
  char address[40];
  for (size_t i = 0; i < VK_UUID_SIZE; ++i) snprintf(uuid + 2 * i, 3, "%02x", ids.deviceUUID[i]);
  snprintf(address, sizeof(address), "%04x:%02x:%02x.%x", bus.pciDomain, bus.pciBus, bus.pciDevice,
           bus.pciFunction);
  return strcmp(uuid, app_metadata(device, "uuid")) == 0 ||
         (has_bus && strcasecmp(address, app_metadata(device, "pci_address")) == 0);
}

static VkPhysicalDevice match_devices(bridge_t* bridge) {
  VkPhysicalDevice physicals[MAX_VULKAN_DEVICES];
  uint32_t count = MAX_VULKAN_DEVICES;
  if (vkEnumeratePhysicalDevices(bridge->instance, &count, physicals) < 0) count = 0;
  for (size_t index = 0; (bridge->device = app_device(index)); ++index) {
    for (uint32_t i = 0; i < count; ++i) {
      if (is_same_device(physicals[i], bridge->device)) return physicals[i];
    }
  }
  fail(
      "none of Vulkan's %u devices is one of brolly's; install the GPU's Vulkan driver, or "
      "install lavapipe and set BROLLY_PROFILE=cpu",
      count);
}

static void import_timeline(bridge_t* bridge) {
  int descriptor = renderer_export_timeline(&bridge->renderer);
  OrtExternalSemaphoreDescriptor timeline = {.version = ORT_API_VERSION,
                                             .type = TIMELINE_FD,
                                             .native_handle = (void*)(intptr_t)descriptor};
  INTEROP(ImportSemaphore(bridge->importer, &timeline, &bridge->timeline));
  close(descriptor);
  ORT(CreateSyncStreamForEpDevice(bridge->device, NULL, &bridge->stream));
  bridge->not_waiting = app_run_options(bridge->stream, false);
}

void bridge_open(bridge_t* bridge) {
  *bridge = (bridge_t){0};
  VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                   .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo instance = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                   .pApplicationInfo = &application};
  if (vkCreateInstance(&instance, NULL, &bridge->instance) != VK_SUCCESS) {
    fail("Vulkan has no driver; install the GPU's, or name lavapipe's in VK_ICD_FILENAMES");
  }
  VkPhysicalDevice physical = match_devices(bridge);
  bool imports_timeline = false;
  INTEROP(CreateExternalResourceImporterForDevice(bridge->device, &bridge->importer));
  if (!bridge->importer) fail("%s has no importer", app_metadata(bridge->device, "name"));
  INTEROP(CanImportSemaphore(bridge->importer, TIMELINE_FD, &imports_timeline));
  renderer_open(&bridge->renderer, physical, imports_timeline);
  if (imports_timeline) import_timeline(bridge);
}

void bridge_close(bridge_t* bridge) {
  if (bridge->timeline) {
    ort->ReleaseRunOptions(bridge->not_waiting);
    ort->ReleaseSyncStream(bridge->stream);
    ort->GetInteropApi()->ReleaseExternalSemaphoreHandle(bridge->timeline);
  }
  ort->GetInteropApi()->ReleaseExternalResourceImporter(bridge->importer);
  renderer_close(&bridge->renderer);
  vkDestroyInstance(bridge->instance, NULL);
}

shared_t bridge_share(const bridge_t* bridge, const port_t* port, size_t bytes) {
  shared_t shared = {buffer_create(&bridge->renderer, bytes, EXPORTED)};
  int descriptor = renderer_export_memory(&bridge->renderer, &shared.buffer);
  OrtExternalMemoryDescriptor allocation = {
      .version = ORT_API_VERSION,
      .handle_type = ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_OPAQUE_FD,
      .native_handle = (void*)(intptr_t)descriptor,
      .size_bytes = shared.buffer.allocation_bytes};
  OrtExternalTensorDescriptor tensor = {.version = ORT_API_VERSION,
                                        .element_type = port->type,
                                        .shape = port->dims,
                                        .rank = port->rank};
  OrtExternalMemoryHandle* memory = NULL;
  INTEROP(ImportMemory(bridge->importer, &allocation, &memory));
  close(descriptor);
  INTEROP(CreateTensorFromMemory(bridge->importer, memory, &tensor, &shared.tensor));
  // With brolly, the tensor keeps the memory mapped.
  ort->GetInteropApi()->ReleaseExternalMemoryHandle(memory);
  return shared;
}

void bridge_unshare(const bridge_t* bridge, const shared_t* shared) {
  ort->ReleaseValue(shared->tensor);
  buffer_destroy(&bridge->renderer, &shared->buffer);
}

void bridge_run_waiting(bridge_t* bridge, const model_t* model, const shared_t* input,
                        shared_t* output) {
  renderer_finish(&bridge->renderer);
  model_run(model, NULL, input->tensor, &output->tensor);
}

void bridge_run(bridge_t* bridge, const model_t* model, const shared_t* input, shared_t* output) {
  if (!bridge->timeline) {
    bridge_run_waiting(bridge, model, input, output);
    return;
  }
  uint64_t drawn = bridge->renderer.tick++;
  INTEROP(WaitSemaphore(bridge->importer, bridge->timeline, bridge->stream, drawn));
  model_run(model, bridge->not_waiting, input->tensor, &output->tensor);
  INTEROP(SignalSemaphore(bridge->importer, bridge->timeline, bridge->stream, drawn + 1));
}
