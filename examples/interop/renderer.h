// A small Vulkan renderer without a window: buffers, compute shaders, and one timeline that orders
// all submissions.
#ifndef BROLLY_EXAMPLES_INTEROP_RENDERER_H_
#define BROLLY_EXAMPLES_INTEROP_RENDERER_H_

#include <stdbool.h>
#include <vulkan/vulkan.h>

#define VK(call) check_vulkan(call, #call)

enum { SUBMISSIONS_IN_FLIGHT = 8, SHADER_BUFFERS = 3, SHADER_THREADS = 256 };

typedef struct renderer_t {
  VkPhysicalDevice physical;
  VkDevice device;
  uint32_t family;
  VkQueue queue;
  VkSemaphore timeline;
  uint64_t tick;  // the timeline's value once all that has been submitted is done
  VkCommandPool command_pool;
  VkCommandBuffer commands[SUBMISSIONS_IN_FLIGHT];
  uint64_t done_at[SUBMISSIONS_IN_FLIGHT];
  size_t slot;
  VkDescriptorPool descriptor_pool;
  VkDescriptorSetLayout set_layout;
  VkPipelineLayout pipeline_layout;
} renderer_t;

typedef enum place_t { ON_DEVICE, EXPORTED, ON_HOST } place_t;

typedef struct buffer_t {
  VkBuffer buffer;
  VkDeviceMemory memory;
  size_t bytes;
  size_t allocation_bytes;
  void* mapped;  // ON_HOST only
} buffer_t;

typedef struct shader_t {
  VkPipeline pipeline;
  VkDescriptorSet buffers;
} shader_t;

void check_vulkan(VkResult result, const char* call);

void renderer_open(renderer_t* renderer, VkPhysicalDevice physical, bool exports_timeline);
// After its buffers and shaders.
void renderer_close(renderer_t* renderer);

// The caller destroys the timeline.
VkSemaphore renderer_create_timeline(const renderer_t* renderer, bool exported);

// These return descriptors, which the caller closes.
int renderer_export_timeline(const renderer_t* renderer);
int renderer_export_memory(const renderer_t* renderer, const buffer_t* buffer);

buffer_t buffer_create(const renderer_t* renderer, size_t bytes, place_t place);
void buffer_destroy(const renderer_t* renderer, const buffer_t* buffer);

// Binds up to SHADER_BUFFERS buffers, in order. The list ends with NULL.
shader_t shader_create(const renderer_t* renderer, const uint32_t* code, size_t code_bytes,
                       const buffer_t* const* buffers);
void shader_destroy(const renderer_t* renderer, const shader_t* shader);

// Starts a submission. It waits only if SUBMISSIONS_IN_FLIGHT earlier ones are still pending.
void renderer_begin(renderer_t* renderer);
// The shader strides over its `items`, since the grid may be smaller.
void renderer_dispatch(const renderer_t* renderer, const shader_t* shader, size_t items,
                       const void* constants, size_t constant_bytes);
void renderer_copy(const renderer_t* renderer, const buffer_t* source, const buffer_t* target);
void renderer_clear(const renderer_t* renderer, const buffer_t* buffer);
// Hand an exported buffer's contents to another API, and take them back.
void renderer_release(const renderer_t* renderer, const buffer_t* buffer);
void renderer_acquire(const renderer_t* renderer, const buffer_t* buffer);
// The commands start when the timeline reaches `tick`, and signal the next.
void renderer_submit(renderer_t* renderer);

// Waits on the host for `tick`.
void renderer_finish(const renderer_t* renderer);

#endif  // BROLLY_EXAMPLES_INTEROP_RENDERER_H_
