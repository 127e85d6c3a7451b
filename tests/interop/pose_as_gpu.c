// Preloaded into a Vulkan program, this makes lavapipe the renderer of a fake GPU, so that the
// program's GPU paths run without one. The device gets the fake's identity, and its exports become
// what the fake imports: a plain file for memory, and a file that mirrors a timeline's value.
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vulkan/vulkan.h>

#define REAL(name) ((PFN_##name)dlsym(RTLD_NEXT, #name))

enum { FAKE_CUDA_UUID_BYTE = 0xc0, FAKE_HIP_BUS = 0xe0 };
enum { PAGE_BYTES = 4096, MAX_EXPORTS = 8, MIRROR_PAUSE_US = 100 };

static struct {
  VkDeviceMemory memory;
  int descriptor;
} exports[MAX_EXPORTS];
static size_t export_count;

static struct {
  VkDevice device;
  VkSemaphore semaphore;
  _Atomic uint64_t* value;
  atomic_bool ending;
  pthread_t thread;
} mirror;

static void* map_new_file(size_t bytes, int* out_descriptor) {
  *out_descriptor = memfd_create("export", MFD_CLOEXEC);
  if (ftruncate(*out_descriptor, (off_t)bytes)) abort();
  void* mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *out_descriptor, 0);
  if (mapped == MAP_FAILED) abort();
  return mapped;
}

VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice physicalDevice,
                                              const char* pLayerName, uint32_t* pPropertyCount,
                                              VkExtensionProperties* pProperties) {
  (void)physicalDevice, (void)pLayerName;
  *pPropertyCount = 1;
  if (pProperties) *pProperties = (VkExtensionProperties){VK_EXT_PCI_BUS_INFO_EXTENSION_NAME};
  return VK_SUCCESS;
}

// As on real machines, only CUDA's UUID is Vulkan's. The PCI address given here is the fake HIP's
// alone, so that each way of matching is used once.
void vkGetPhysicalDeviceProperties2(VkPhysicalDevice physicalDevice,
                                    VkPhysicalDeviceProperties2* pProperties) {
  vkGetPhysicalDeviceProperties(physicalDevice, &pProperties->properties);
  for (VkBaseOutStructure* link = pProperties->pNext; link; link = link->pNext) {
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES) {
      memset(((VkPhysicalDeviceIDProperties*)link)->deviceUUID, FAKE_CUDA_UUID_BYTE,
             VK_UUID_SIZE - 1);
    } else if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT) {
      ((VkPhysicalDevicePCIBusInfoPropertiesEXT*)link)->pciBus = FAKE_HIP_BUS;
    }
  }
}

VkResult vkCreateDevice(VkPhysicalDevice physicalDevice, const VkDeviceCreateInfo* pCreateInfo,
                        const VkAllocationCallbacks* pAllocator, VkDevice* pDevice) {
  const char* extension = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
  VkDeviceCreateInfo device = *pCreateInfo;
  device.enabledExtensionCount = 1;
  device.ppEnabledExtensionNames = &extension;
  return REAL(vkCreateDevice)(physicalDevice, &device, pAllocator, pDevice);
}

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo* pAllocateInfo,
                          const VkAllocationCallbacks* pAllocator, VkDeviceMemory* pMemory) {
  bool is_exported = pAllocateInfo->pNext != NULL;
  if (!is_exported) return REAL(vkAllocateMemory)(device, pAllocateInfo, pAllocator, pMemory);
  if (export_count == MAX_EXPORTS) return VK_ERROR_TOO_MANY_OBJECTS;
  VkMemoryAllocateInfo memory = *pAllocateInfo;
  memory.allocationSize = (memory.allocationSize + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
  VkImportMemoryHostPointerInfoEXT import = {
      VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT,
      .handleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT,
      .pHostPointer = map_new_file(memory.allocationSize, &exports[export_count].descriptor)};
  memory.pNext = &import;
  VkResult result = REAL(vkAllocateMemory)(device, &memory, pAllocator, pMemory);
  exports[export_count++].memory = *pMemory;
  return result;
}

static VkResult export_memory(VkDevice device, const VkMemoryGetFdInfoKHR* request,
                              int* out_descriptor) {
  (void)device;
  for (size_t i = export_count; i--;) {
    if (exports[i].memory != request->memory) continue;
    *out_descriptor = dup(exports[i].descriptor);
    return VK_SUCCESS;
  }
  return VK_ERROR_INVALID_EXTERNAL_HANDLE;
}

// Leaves out the request to export, which lavapipe cannot meet.
VkResult vkCreateSemaphore(VkDevice device, const VkSemaphoreCreateInfo* pCreateInfo,
                           const VkAllocationCallbacks* pAllocator, VkSemaphore* pSemaphore) {
  VkSemaphoreTypeCreateInfo type = *(const VkSemaphoreTypeCreateInfo*)pCreateInfo->pNext;
  VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  type.pNext = NULL;
  return REAL(vkCreateSemaphore)(device, &semaphore, pAllocator, pSemaphore);
}

// Raises the lower of the two values to the higher.
static void* keep_mirroring(void* unused) {
  while (!mirror.ending) {
    uint64_t fakes = *mirror.value;
    uint64_t vulkans = 0;
    vkGetSemaphoreCounterValue(mirror.device, mirror.semaphore, &vulkans);
    VkSemaphoreSignalInfo signal = {VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO,
                                    .semaphore = mirror.semaphore, .value = fakes};
    if (fakes > vulkans) vkSignalSemaphore(mirror.device, &signal);
    if (fakes < vulkans) atomic_compare_exchange_strong(mirror.value, &fakes, vulkans);
    usleep(MIRROR_PAUSE_US);
  }
  return unused;
}

static VkResult export_timeline(VkDevice device, const VkSemaphoreGetFdInfoKHR* request,
                                int* out_descriptor) {
  if (mirror.semaphore) return VK_ERROR_TOO_MANY_OBJECTS;
  mirror.device = device;
  mirror.semaphore = request->semaphore;
  mirror.value = map_new_file(sizeof(uint64_t), out_descriptor);
  if (pthread_create(&mirror.thread, NULL, keep_mirroring, NULL)) abort();
  return VK_SUCCESS;
}

void vkDestroySemaphore(VkDevice device, VkSemaphore semaphore,
                        const VkAllocationCallbacks* pAllocator) {
  if (semaphore == mirror.semaphore) {
    mirror.ending = true;
    pthread_join(mirror.thread, NULL);
  }
  REAL(vkDestroySemaphore)(device, semaphore, pAllocator);
}

PFN_vkVoidFunction vkGetDeviceProcAddr(VkDevice device, const char* pName) {
  if (strcmp(pName, "vkGetMemoryFdKHR") == 0) return (PFN_vkVoidFunction)export_memory;
  if (strcmp(pName, "vkGetSemaphoreFdKHR") == 0) return (PFN_vkVoidFunction)export_timeline;
  return REAL(vkGetDeviceProcAddr)(device, pName);
}
