#include "examples/interop/renderer.h"

#include "examples/interop/ort_app.h"

#define MEMORY_FD VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
#define SEMAPHORE_FD VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT
#define ALL_STAGES VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
#define ANY_ACCESS (VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT)

enum { MAX_FAMILIES = 16, MAX_SHADERS = 8, MAX_CONSTANT_BYTES = 128, MAX_GROUPS = 2048 };

void check_vulkan(VkResult result, const char* call) {
  if (result != VK_SUCCESS) fail("Vulkan error %d from %s", result, call);
}

static uint32_t find_compute_family(VkPhysicalDevice physical) {
  VkQueueFamilyProperties families[MAX_FAMILIES];
  uint32_t count = MAX_FAMILIES;
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
  for (uint32_t i = 0; i < count; ++i) {
    if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) return i;
  }
  fail("the Vulkan device has no compute queue");
}

static void create_device(renderer_t* renderer, bool exports_timeline) {
  const char* extensions[] = {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME,
                              VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME};
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = renderer->family, .queueCount = 1,
                                   .pQueuePriorities = (const float[]){1}};
  VkPhysicalDeviceTimelineSemaphoreFeatures timelines = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES, .timelineSemaphore = VK_TRUE};
  VkDeviceCreateInfo device = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               &timelines,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = exports_timeline ? 2 : 1,
                               .ppEnabledExtensionNames = extensions};
  VK(vkCreateDevice(renderer->physical, &device, NULL, &renderer->device));
  vkGetDeviceQueue(renderer->device, renderer->family, 0, &renderer->queue);
}

static void create_commands(renderer_t* renderer) {
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                  .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                  .queueFamilyIndex = renderer->family};
  VK(vkCreateCommandPool(renderer->device, &pool, NULL, &renderer->command_pool));
  VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = renderer->command_pool,
                                          .commandBufferCount = SUBMISSIONS_IN_FLIGHT};
  VK(vkAllocateCommandBuffers(renderer->device, &commands, renderer->commands));
}

// All shaders have one layout.
static void create_layout(renderer_t* renderer) {
  VkDescriptorSetLayoutBinding bindings[SHADER_BUFFERS];
  for (uint32_t i = 0; i < SHADER_BUFFERS; ++i) {
    bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                 VK_SHADER_STAGE_COMPUTE_BIT};
  }
  VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                         .bindingCount = SHADER_BUFFERS, .pBindings = bindings};
  VK(vkCreateDescriptorSetLayout(renderer->device, &set, NULL, &renderer->set_layout));
  VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, .size = MAX_CONSTANT_BYTES};
  VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .setLayoutCount = 1, .pSetLayouts = &renderer->set_layout,
                                       .pushConstantRangeCount = 1,
                                       .pPushConstantRanges = &constants};
  VK(vkCreatePipelineLayout(renderer->device, &layout, NULL, &renderer->pipeline_layout));
  VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, MAX_SHADERS * SHADER_BUFFERS};
  VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                     .maxSets = MAX_SHADERS, .poolSizeCount = 1,
                                     .pPoolSizes = &size};
  VK(vkCreateDescriptorPool(renderer->device, &pool, NULL, &renderer->descriptor_pool));
}

VkSemaphore renderer_create_timeline(const renderer_t* renderer, bool exported) {
  VkExportSemaphoreCreateInfo export = {VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO,
                                        .handleTypes = SEMAPHORE_FD};
  VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                    exported ? &export : NULL, VK_SEMAPHORE_TYPE_TIMELINE};
  VkSemaphoreCreateInfo semaphore = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  VkSemaphore timeline = VK_NULL_HANDLE;
  VK(vkCreateSemaphore(renderer->device, &semaphore, NULL, &timeline));
  return timeline;
}

void renderer_open(renderer_t* renderer, VkPhysicalDevice physical, bool exports_timeline) {
  *renderer = (renderer_t){.physical = physical, .family = find_compute_family(physical)};
  create_device(renderer, exports_timeline);
  create_commands(renderer);
  create_layout(renderer);
  renderer->timeline = renderer_create_timeline(renderer, exports_timeline);
}

void renderer_close(renderer_t* renderer) {
  VK(vkDeviceWaitIdle(renderer->device));
  vkDestroySemaphore(renderer->device, renderer->timeline, NULL);
  vkDestroyDescriptorPool(renderer->device, renderer->descriptor_pool, NULL);
  vkDestroyPipelineLayout(renderer->device, renderer->pipeline_layout, NULL);
  vkDestroyDescriptorSetLayout(renderer->device, renderer->set_layout, NULL);
  vkDestroyCommandPool(renderer->device, renderer->command_pool, NULL);
  vkDestroyDevice(renderer->device, NULL);
}

int renderer_export_timeline(const renderer_t* renderer) {
  PFN_vkGetSemaphoreFdKHR export =
      (PFN_vkGetSemaphoreFdKHR)vkGetDeviceProcAddr(renderer->device, "vkGetSemaphoreFdKHR");
  VkSemaphoreGetFdInfoKHR request = {VK_STRUCTURE_TYPE_SEMAPHORE_GET_FD_INFO_KHR,
                                     .semaphore = renderer->timeline, .handleType = SEMAPHORE_FD};
  int descriptor = -1;
  VK(export(renderer->device, &request, &descriptor));
  return descriptor;
}

int renderer_export_memory(const renderer_t* renderer, const buffer_t* buffer) {
  PFN_vkGetMemoryFdKHR export =
      (PFN_vkGetMemoryFdKHR)vkGetDeviceProcAddr(renderer->device, "vkGetMemoryFdKHR");
  VkMemoryGetFdInfoKHR request = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR,
                                  .memory = buffer->memory, .handleType = MEMORY_FD};
  int descriptor = -1;
  VK(export(renderer->device, &request, &descriptor));
  return descriptor;
}

static uint32_t find_memory_type(const renderer_t* renderer, uint32_t allowed, place_t place) {
  VkMemoryPropertyFlags wanted = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  if (place == ON_HOST) {
    wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
             VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  }
  VkPhysicalDeviceMemoryProperties memory;
  vkGetPhysicalDeviceMemoryProperties(renderer->physical, &memory);
  for (uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
    if ((allowed >> i & 1) && (memory.memoryTypes[i].propertyFlags & wanted) == wanted) return i;
  }
  fail("the Vulkan device has no memory with properties %#x", wanted);
}

buffer_t buffer_create(const renderer_t* renderer, size_t bytes, place_t place) {
  VkPhysicalDeviceProperties properties;
  vkGetPhysicalDeviceProperties(renderer->physical, &properties);
  if (bytes > properties.limits.maxStorageBufferRange) {
    fail("a frame takes %zu bytes, but this device's shaders can address only %u", bytes,
         properties.limits.maxStorageBufferRange);
  }
  buffer_t result = {.bytes = bytes};
  VkExternalMemoryBufferCreateInfo external = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                               .handleTypes = MEMORY_FD};
  VkBufferCreateInfo buffer = {
      VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, place == EXPORTED ? &external : NULL, .size = bytes,
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
               VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VK(vkCreateBuffer(renderer->device, &buffer, NULL, &result.buffer));

  // ONNX Runtime's Vulkan handle types stand for allocations that are not dedicated.
  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(renderer->device, result.buffer, &needs);
  VkExportMemoryAllocateInfo export = {VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                       .handleTypes = MEMORY_FD};
  VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 place == EXPORTED ? &export : NULL, needs.size,
                                 find_memory_type(renderer, needs.memoryTypeBits, place)};
  result.allocation_bytes = needs.size;
  VK(vkAllocateMemory(renderer->device, &memory, NULL, &result.memory));
  VK(vkBindBufferMemory(renderer->device, result.buffer, result.memory, 0));
  if (place == ON_HOST) {
    VK(vkMapMemory(renderer->device, result.memory, 0, VK_WHOLE_SIZE, 0, &result.mapped));
  }
  return result;
}

void buffer_destroy(const renderer_t* renderer, const buffer_t* buffer) {
  vkDestroyBuffer(renderer->device, buffer->buffer, NULL);
  vkFreeMemory(renderer->device, buffer->memory, NULL);
}

shader_t shader_create(const renderer_t* renderer, const uint32_t* code, size_t code_bytes,
                       const buffer_t* const* buffers) {
  shader_t shader;
  VkShaderModuleCreateInfo module = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = code_bytes, .pCode = code};
  VkComputePipelineCreateInfo pipeline = {
      VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"},
      .layout = renderer->pipeline_layout};
  VK(vkCreateShaderModule(renderer->device, &module, NULL, &pipeline.stage.module));
  VK(vkCreateComputePipelines(renderer->device, VK_NULL_HANDLE, 1, &pipeline, NULL,
                              &shader.pipeline));
  vkDestroyShaderModule(renderer->device, pipeline.stage.module, NULL);

  VkDescriptorSetAllocateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                     .descriptorPool = renderer->descriptor_pool,
                                     .descriptorSetCount = 1, .pSetLayouts = &renderer->set_layout};
  VK(vkAllocateDescriptorSets(renderer->device, &set, &shader.buffers));
  for (uint32_t i = 0; buffers[i]; ++i) {
    VkDescriptorBufferInfo whole = {buffers[i]->buffer, .range = VK_WHOLE_SIZE};
    VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                  .dstSet = shader.buffers,
                                  .dstBinding = i,
                                  .descriptorCount = 1,
                                  .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                  .pBufferInfo = &whole};
    vkUpdateDescriptorSets(renderer->device, 1, &write, 0, NULL);
  }
  return shader;
}

void shader_destroy(const renderer_t* renderer, const shader_t* shader) {
  vkDestroyPipeline(renderer->device, shader->pipeline, NULL);
}

static VkCommandBuffer commands_of(const renderer_t* renderer) {
  return renderer->commands[renderer->slot];
}

static void wait_for(const renderer_t* renderer, uint64_t tick) {
  VkSemaphoreWaitInfo wait = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                              .pSemaphores = &renderer->timeline, .pValues = &tick};
  VK(vkWaitSemaphores(renderer->device, &wait, UINT64_MAX));
}

void renderer_finish(const renderer_t* renderer) {
  wait_for(renderer, renderer->tick);
}

void renderer_begin(renderer_t* renderer) {
  renderer->slot = (renderer->slot + 1) % SUBMISSIONS_IN_FLIGHT;
  wait_for(renderer, renderer->done_at[renderer->slot]);
  VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                    .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  VK(vkBeginCommandBuffer(commands_of(renderer), &begin));
}

// Shows what the last command wrote to all later ones, and to the host.
static void publish(const renderer_t* renderer) {
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                             .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                             .dstAccessMask = ANY_ACCESS | VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(commands_of(renderer), ALL_STAGES, ALL_STAGES | VK_PIPELINE_STAGE_HOST_BIT,
                       0, 1, &barrier, 0, NULL, 0, NULL);
}

void renderer_dispatch(const renderer_t* renderer, const shader_t* shader, size_t items,
                       const void* constants, size_t constant_bytes) {
  VkCommandBuffer commands = commands_of(renderer);
  size_t groups = (items + SHADER_THREADS - 1) / SHADER_THREADS;
  vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, shader->pipeline);
  vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, renderer->pipeline_layout, 0, 1,
                          &shader->buffers, 0, NULL);
  vkCmdPushConstants(commands, renderer->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                     constant_bytes, constants);
  vkCmdDispatch(commands, groups < MAX_GROUPS ? groups : MAX_GROUPS, 1, 1);
  publish(renderer);
}

void renderer_copy(const renderer_t* renderer, const buffer_t* source, const buffer_t* target) {
  VkBufferCopy whole = {.size = source->bytes};
  vkCmdCopyBuffer(commands_of(renderer), source->buffer, target->buffer, 1, &whole);
  publish(renderer);
}

void renderer_clear(const renderer_t* renderer, const buffer_t* buffer) {
  vkCmdFillBuffer(commands_of(renderer), buffer->buffer, 0, VK_WHOLE_SIZE, 0);
  publish(renderer);
}

static void change_owner(const renderer_t* renderer, const buffer_t* buffer, bool releases) {
  VkBufferMemoryBarrier barrier = {
      VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
      .srcAccessMask = releases ? VK_ACCESS_MEMORY_WRITE_BIT : 0,
      .dstAccessMask = releases ? 0 : ANY_ACCESS,
      .srcQueueFamilyIndex = releases ? renderer->family : VK_QUEUE_FAMILY_EXTERNAL,
      .dstQueueFamilyIndex = releases ? VK_QUEUE_FAMILY_EXTERNAL : renderer->family,
      .buffer = buffer->buffer,
      .size = VK_WHOLE_SIZE};
  vkCmdPipelineBarrier(commands_of(renderer), ALL_STAGES, ALL_STAGES, 0, 0, NULL, 1, &barrier, 0,
                       NULL);
}

void renderer_release(const renderer_t* renderer, const buffer_t* buffer) {
  change_owner(renderer, buffer, true);
}

void renderer_acquire(const renderer_t* renderer, const buffer_t* buffer) {
  change_owner(renderer, buffer, false);
}

void renderer_submit(renderer_t* renderer) {
  VkCommandBuffer commands = commands_of(renderer);
  VkPipelineStageFlags stages = ALL_STAGES;
  uint64_t start = renderer->tick++;
  VkTimelineSemaphoreSubmitInfo values = {
      VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, .waitSemaphoreValueCount = 1,
      .pWaitSemaphoreValues = &start, .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &renderer->tick};
  VkSubmitInfo submission = {VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             &values,
                             .waitSemaphoreCount = 1,
                             .pWaitSemaphores = &renderer->timeline,
                             .pWaitDstStageMask = &stages,
                             .commandBufferCount = 1,
                             .pCommandBuffers = &commands,
                             .signalSemaphoreCount = 1,
                             .pSignalSemaphores = &renderer->timeline};
  VK(vkEndCommandBuffer(commands));
  VK(vkQueueSubmit(renderer->queue, 1, &submission, VK_NULL_HANDLE));
  renderer->done_at[renderer->slot] = renderer->tick;
}
