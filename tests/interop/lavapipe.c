#include "tests/interop/lavapipe.h"

#include <string.h>
#include <vulkan/vulkan.h>

#include "tests/ep/check.h"

#define VK(call) assert_int_equal(call, VK_SUCCESS)
#define OPAQUE_FD VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT

// Present under AddressSanitizer only.
__attribute__((weak)) void __lsan_disable(void);
__attribute__((weak)) void __lsan_enable(void);

typedef struct buffer_t {
  VkBuffer buffer;
  VkDeviceMemory memory;
} buffer_t;

static struct {
  VkInstance instance;
  VkDevice device;
  VkQueue queue;
  VkCommandPool pool;
  buffer_t exported;
  buffer_t readback;
} vulkan;

// lavapipe has one queue family and one memory type, which is coherent with the host.
static void create_device(void) {
  VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                   .apiVersion = VK_API_VERSION_1_1};
  VkInstanceCreateInfo instance = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                   .pApplicationInfo = &application};
  VK(vkCreateInstance(&instance, NULL, &vulkan.instance));
  uint32_t count = 1;
  VkPhysicalDevice physical = NULL;
  VkPhysicalDeviceProperties properties;
  VK(vkEnumeratePhysicalDevices(vulkan.instance, &count, &physical));
  vkGetPhysicalDeviceProperties(physical, &properties);
  assert_non_null(strstr(properties.deviceName, "llvmpipe"));

  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                   .pQueuePriorities = (const float[]){1}};
  const char* extension = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
  VkDeviceCreateInfo device = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue, .enabledExtensionCount = 1,
                               .ppEnabledExtensionNames = &extension};
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
  VK(vkCreateDevice(physical, &device, NULL, &vulkan.device));
  vkGetDeviceQueue(vulkan.device, 0, 0, &vulkan.queue);
  VK(vkCreateCommandPool(vulkan.device, &pool, NULL, &vulkan.pool));
}

static buffer_t create_buffer(size_t bytes, bool exported) {
  VkExternalMemoryBufferCreateInfo external = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                               .handleTypes = OPAQUE_FD};
  VkExportMemoryAllocateInfo export = {VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                       .handleTypes = OPAQUE_FD};
  VkBufferCreateInfo buffer = {
      VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, exported ? &external : NULL, .size = bytes,
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, exported ? &export : NULL,
                                 .allocationSize = bytes};
  buffer_t result;
  VK(vkCreateBuffer(vulkan.device, &buffer, NULL, &result.buffer));
  VK(vkAllocateMemory(vulkan.device, &memory, NULL, &result.memory));
  VK(vkBindBufferMemory(vulkan.device, result.buffer, result.memory, 0));
  return result;
}

static void destroy_buffer(buffer_t buffer) {
  vkDestroyBuffer(vulkan.device, buffer.buffer, NULL);
  vkFreeMemory(vulkan.device, buffer.memory, NULL);
}

int lavapipe_start(size_t bytes) {
  // lavapipe and its LLVM never free some of what they allocate when they start.
  if (__lsan_disable) __lsan_disable();
  create_device();
  if (__lsan_enable) __lsan_enable();
  vulkan.exported = create_buffer(bytes, true);
  vulkan.readback = create_buffer(bytes, false);
  PFN_vkGetMemoryFdKHR get_descriptor =
      (PFN_vkGetMemoryFdKHR)vkGetDeviceProcAddr(vulkan.device, "vkGetMemoryFdKHR");
  VkMemoryGetFdInfoKHR request = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR,
                                  .memory = vulkan.exported.memory, .handleType = OPAQUE_FD};
  int descriptor = -1;
  VK(get_descriptor(vulkan.device, &request, &descriptor));
  return descriptor;
}

void lavapipe_stop(void) {
  destroy_buffer(vulkan.exported);
  destroy_buffer(vulkan.readback);
  vkDestroyCommandPool(vulkan.device, vulkan.pool, NULL);
  vkDestroyDevice(vulkan.device, NULL);
  vkDestroyInstance(vulkan.instance, NULL);
}

static VkCommandBuffer begin_commands(void) {
  VkCommandBufferAllocateInfo allocation = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = vulkan.pool, .commandBufferCount = 1};
  VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkCommandBuffer commands = NULL;
  VK(vkAllocateCommandBuffers(vulkan.device, &allocation, &commands));
  VK(vkBeginCommandBuffer(commands, &begin));
  return commands;
}

static void run_commands(VkCommandBuffer commands) {
  VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                             .pCommandBuffers = &commands};
  VK(vkEndCommandBuffer(commands));
  VK(vkQueueSubmit(vulkan.queue, 1, &submission, VK_NULL_HANDLE));
  VK(vkQueueWaitIdle(vulkan.queue));
  vkFreeCommandBuffers(vulkan.device, vulkan.pool, 1, &commands);
}

void lavapipe_write(size_t offset, const void* data, size_t bytes) {
  VkCommandBuffer commands = begin_commands();
  vkCmdUpdateBuffer(commands, vulkan.exported.buffer, offset, bytes, data);
  run_commands(commands);
}

void lavapipe_read(size_t offset, void* out_data, size_t bytes) {
  VkCommandBuffer commands = begin_commands();
  VkBufferCopy region = {.srcOffset = offset, .size = bytes};
  vkCmdCopyBuffer(commands, vulkan.exported.buffer, vulkan.readback.buffer, 1, &region);
  run_commands(commands);
  void* mapped = NULL;
  VK(vkMapMemory(vulkan.device, vulkan.readback.memory, 0, bytes, 0, &mapped));
  memcpy(out_data, mapped, bytes);
  vkUnmapMemory(vulkan.device, vulkan.readback.memory);
}
