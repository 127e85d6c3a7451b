// Memory and fences that another API owns.
#include <limits.h>
#include <stdlib.h>

#include "src/runtime/buffer.h"
#include "src/runtime/direct.h"
#include "src/runtime/pool.h"
#include "src/runtime/scheduler.h"

struct brolly_fence_t {
  brolly_object_t object;
  brolly_device_t* device;
  void* native;
};

typedef struct fence_operation_t {
  uint64_t value;
  bool signals;
} fence_operation_t;

static brolly_status_t check_handle(brolly_device_t* device, const char* what, uint32_t supported,
                                    unsigned type, intptr_t handle, bool is_descriptor) {
  BROLLY_TRY(brolly_device_check(device));
  if (type >= 32 || !(supported >> type & 1)) {
    return brolly_error(BROLLY_UNSUPPORTED,
                        "%s cannot import %s of handle type %u on this system; the device's info "
                        "lists the types that it can",
                        device->context->info.name, what, type);
  }
  if (handle < 0 || (is_descriptor ? handle > INT_MAX : !handle)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the handle of the %s is not valid", what);
  }
  return NULL;
}

static void destroy_imported(brolly_object_t* object) {
  brolly_buffer_t* buffer = (brolly_buffer_t*)object;
  const brolly_device_t* device = buffer->device;
  if (buffer->address) device->driver->release_mapping(device->context, &buffer->mapping);
  brolly_buffer_destroy(buffer);
}

brolly_status_t brolly_buffer_import(brolly_device_t* device,
                                     const brolly_memory_import_desc_t* desc,
                                     brolly_buffer_t** out_buffer) {
  static const brolly_class_t class = {.destroy = destroy_imported};
  if (out_buffer) *out_buffer = NULL;
  BROLLY_BEGIN_CALL(device && desc && out_buffer);
  BROLLY_TRY(brolly_check_struct(desc, sizeof(*desc), true));
  BROLLY_TRY(check_handle(device, "memory", device->context->info.memory_handles, desc->type,
                          desc->handle, desc->type == BROLLY_MEMORY_HANDLE_VULKAN_FD));
  if (!desc->bytes) return brolly_error(BROLLY_INVALID_ARGUMENT, "imported memory needs a size");
  BROLLY_TRY(brolly_check_range("the largest memory", 0, desc->bytes, BROLLY_MAX_ALLOCATION));
  brolly_buffer_desc_t whole = {.size = sizeof(whole), .bytes = desc->bytes};
  brolly_buffer_t* buffer;
  BROLLY_TRY(brolly_buffer_create(&class, device, &whole, &buffer));
  brolly_status_t status = device->driver->import_memory(device->context, desc, &buffer->mapping);
  if (status) {
    brolly_buffer_release(buffer);
    return brolly_device_watch(device, status);
  }
  buffer->address = buffer->mapping.address;
  *out_buffer = buffer;
  return NULL;
}

static void destroy_fence(brolly_object_t* object) {
  brolly_fence_t* fence = (brolly_fence_t*)object;
  brolly_device_t* device = fence->device;
  device->driver->destroy_fence(device->context, fence->native);
  free(fence);
  brolly_device_release(device);
}

brolly_status_t brolly_fence_import(brolly_device_t* device, const brolly_fence_import_desc_t* desc,
                                    brolly_fence_t** out_fence) {
  static const brolly_class_t class = {.destroy = destroy_fence};
  if (out_fence) *out_fence = NULL;
  BROLLY_BEGIN_CALL(device && desc && out_fence);
  BROLLY_TRY(brolly_check_struct(desc, sizeof(*desc), true));
  BROLLY_TRY(check_handle(device, "fence", device->context->info.fence_handles, desc->type,
                          desc->handle, desc->type == BROLLY_FENCE_HANDLE_VULKAN_TIMELINE_FD));
  brolly_fence_t* fence = brolly_object_create(&class, sizeof(*fence));
  if (!fence) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_status_t status = device->driver->import_fence(device->context, desc, &fence->native);
  if (status) {
    free(fence);
    return brolly_device_watch(device, status);
  }
  brolly_device_retain(device);
  fence->device = device;
  *out_fence = fence;
  return NULL;
}

void brolly_fence_release(brolly_fence_t* fence) {
  brolly_object_release(fence);
}

static brolly_status_t check_fence(const brolly_queue_t* queue, const brolly_fence_t* fence) {
  if (fence->device == queue->device) return NULL;
  return brolly_error(BROLLY_WRONG_DEVICE, "the fence belongs to another device than the queue");
}

static brolly_status_t issue_fence(const brolly_queue_t* queue, const brolly_fence_t* fence,
                                   fence_operation_t what) {
  const brolly_driver_t* driver = fence->device->driver;
  return (what.signals ? driver->signal_fence : driver->wait_fence)(
      fence->device->context, queue->stream, fence->native, what.value);
}

static brolly_status_t run_fence(brolly_operation_t* operation) {
  return issue_fence(operation->queue, operation->object, *(fence_operation_t*)operation->payload);
}

static brolly_status_t submit_fence(brolly_queue_t* queue, const brolly_order_t* order,
                                    brolly_fence_t* fence, fence_operation_t what) {
  static const brolly_action_t action = {.run = run_fence};
  BROLLY_TRY(check_fence(queue, fence));
  return brolly_submit(
      queue, order,
      &(brolly_submission_t){
          .action = &action, .payload = &what, .payload_bytes = sizeof(what), .object = fence});
}

brolly_status_t brolly_queue_wait_fence(brolly_queue_t* queue, const brolly_order_t* order,
                                        brolly_fence_t* fence, uint64_t value) {
  BROLLY_BEGIN_CALL(queue && fence);
  return submit_fence(queue, order, fence, (fence_operation_t){value, false});
}

brolly_status_t brolly_queue_signal_fence(brolly_queue_t* queue, const brolly_order_t* order,
                                          brolly_fence_t* fence, uint64_t value) {
  BROLLY_BEGIN_CALL(queue && fence);
  return submit_fence(queue, order, fence, (fence_operation_t){value, true});
}

brolly_status_t brolly_direct_fence(brolly_queue_t* queue, brolly_fence_t* fence, bool signals,
                                    uint64_t value) {
  static const brolly_order_t order = {.size = sizeof(order), .room_timeout_ns = BROLLY_FOREVER};
  BROLLY_TRY(brolly_direct_begin(queue));
  BROLLY_TRY(check_fence(queue, fence));
  BROLLY_TRY(brolly_device_watch(queue->device,
                                 issue_fence(queue, fence, (fence_operation_t){value, signals})));
  // An empty operation behind it holds the fence. Without one, the fence must be idle on return.
  brolly_status_t status = brolly_submit(queue, &order, &(brolly_submission_t){.object = fence});
  if (!status) return NULL;
  brolly_status_free(status);
  return brolly_direct_finish(queue);
}
