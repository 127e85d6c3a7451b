// Users' own code: loading it and launching it.
#include <stdlib.h>
#include <string.h>

#include "src/base/counters.h"
#include "src/runtime/buffer.h"
#include "src/runtime/direct.h"
#include "src/runtime/scheduler.h"

#define MAX_THREADS 1024
#define MAX_GRID_YZ 65535

struct brolly_executable_t {
  brolly_object_t object;
  brolly_device_t* device;
  void* module;
  _Alignas(16) char code[];
};

struct brolly_kernel_t {
  brolly_object_t object;
  brolly_device_t* device;
  void* owner;  // the executable, or the CPU device
  void* function;
};

static void destroy_executable(brolly_object_t* object) {
  brolly_executable_t* executable = (brolly_executable_t*)object;
  brolly_device_t* device = executable->device;
  device->driver->unload_module(device->context, executable->module);
  free(executable);
  brolly_device_release(device);
}

brolly_status_t brolly_executable_load(brolly_device_t* device, const void* code, size_t code_bytes,
                                       brolly_executable_t** out_executable) {
  static const brolly_class_t class = {.destroy = destroy_executable};
  if (out_executable) *out_executable = NULL;
  BROLLY_BEGIN_CALL(device && code && out_executable);
  BROLLY_TRY(brolly_device_check(device));
  if (!device->driver->load_module) {
    return brolly_error(BROLLY_UNSUPPORTED,
                        "the CPU loads no code; use brolly_kernel_from_function");
  }
  BROLLY_TRY(brolly_check_range("the largest executable", 0, code_bytes, UINT32_MAX));
  brolly_executable_t* executable =
      brolly_object_create(&class, sizeof(*executable) + code_bytes + 1);
  if (!executable) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  memcpy(executable->code, code, code_bytes);
  brolly_status_t status =
      BROLLY_CALL_WITH_ROOM(device, load_module, executable->code, &executable->module);
  if (status) {
    free(executable);
    return brolly_status_prefix(brolly_device_watch(device, status), "cannot load code on %s",
                                device->context->info.architecture);
  }
  brolly_device_retain(device);
  executable->device = device;
  *out_executable = executable;
  return NULL;
}

void brolly_executable_release(brolly_executable_t* executable) {
  brolly_object_release(executable);
}

static void destroy_kernel_locked(brolly_object_t* object) {
  brolly_kernel_t* kernel = (brolly_kernel_t*)object;
  brolly_object_release_locked(kernel->owner);
  free(kernel);
}

static brolly_status_t create_kernel(brolly_device_t* device, void* owner, void* function,
                                     brolly_kernel_t** out_kernel) {
  static const brolly_class_t class = {.destroy_locked = destroy_kernel_locked};
  brolly_kernel_t* kernel = brolly_object_create(&class, sizeof(*kernel));
  if (!kernel) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_object_retain(owner);
  kernel->device = device;
  kernel->owner = owner;
  kernel->function = function;
  *out_kernel = kernel;
  return NULL;
}

brolly_status_t brolly_kernel_find(brolly_executable_t* executable, const char* name,
                                   brolly_kernel_t** out_kernel) {
  if (out_kernel) *out_kernel = NULL;
  BROLLY_BEGIN_CALL(executable && name && out_kernel);
  brolly_device_t* device = executable->device;
  void* function;
  BROLLY_TRY(
      brolly_device_watch(device, BROLLY_CALL_WITH_ROOM(device, find_function, executable->module,
                                                        name, BROLLY_LAUNCH_PACKED, &function)));
  if (!function) {
    return brolly_error(BROLLY_NOT_FOUND, "the code has no kernel '%s'; is it extern \"C\"?", name);
  }
  return create_kernel(device, executable, function, out_kernel);
}

brolly_status_t brolly_kernel_from_function(brolly_device_t* device, brolly_cpu_kernel_t function,
                                            brolly_kernel_t** out_kernel) {
  if (out_kernel) *out_kernel = NULL;
  BROLLY_BEGIN_CALL(device && function && out_kernel);
  if (!device->driver->synchronous) {
    return brolly_error(BROLLY_UNSUPPORTED, "a GPU runs no host function; load an executable");
  }
  return create_kernel(device, device, (void*)function, out_kernel);
}

void* brolly_kernel_function(const brolly_kernel_t* kernel) {
  return kernel->function;
}

void brolly_kernel_release(brolly_kernel_t* kernel) {
  brolly_object_release(kernel);
}

static brolly_status_t check_shape(const brolly_device_t* device,
                                   const brolly_launch_desc_t* desc) {
  const uint32_t* grid = desc->grid;
  if (grid[0] > INT32_MAX || grid[1] > MAX_GRID_YZ || grid[2] > MAX_GRID_YZ) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "a grid of %u x %u x %u exceeds %d x %d x %d", grid[0],
                        grid[1], grid[2], INT32_MAX, MAX_GRID_YZ, MAX_GRID_YZ);
  }
  if (!device->driver->synchronous && (!desc->threads || desc->threads > MAX_THREADS)) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "a block has 1 to %d threads, not %u", MAX_THREADS,
                        desc->threads);
  }
  BROLLY_TRY(brolly_check_range("a block's shared memory", 0, desc->shared_bytes,
                                device->context->info.max_shared_bytes));
  return brolly_check_range("the largest arguments", 0, desc->argument_bytes,
                            BROLLY_MAX_ARGUMENT_BYTES);
}

static brolly_status_t run_launch(brolly_operation_t* operation) {
  const brolly_queue_t* queue = operation->queue;
  brolly_count(BROLLY_COUNTER_LAUNCHES, 1);
  return queue->device->driver->launch(queue->device->context, queue->stream, operation->payload, 1,
                                       BROLLY_LAUNCH_PACKED);
}

brolly_status_t brolly_queue_launch(brolly_queue_t* queue, const brolly_order_t* order,
                                    const brolly_launch_desc_t* desc) {
  static const brolly_action_t action = {.run = run_launch};
  BROLLY_BEGIN_CALL(queue && desc);
  BROLLY_TRY(brolly_check_struct(desc, sizeof(*desc), true));
  BROLLY_BEGIN_CALL(desc->kernel && (desc->arguments || !desc->argument_bytes) &&
                    (desc->buffers || !desc->buffer_count));
  if (desc->kernel->device != queue->device) {
    return brolly_error(BROLLY_WRONG_DEVICE, "the kernel belongs to another device than the queue");
  }
  BROLLY_TRY(check_shape(queue->device, desc));
  for (size_t i = 0; i < desc->buffer_count && i < BROLLY_MAX_LIST_LENGTH; i++) {
    BROLLY_BEGIN_CALL(desc->buffers[i]);
    BROLLY_TRY(brolly_buffer_check(desc->buffers[i], BROLLY_USAGE_KERNEL, 0, 0, 0));
  }
  // Only the arguments in use are copied, so the rest is left unset.
  brolly_launch_t launch;
  launch.function = desc->kernel->function;
  for (int axis = 0; axis < 3; axis++) launch.grid[axis] = desc->grid[axis] ? desc->grid[axis] : 1;
  launch.threads = desc->threads;
  launch.shared_bytes = desc->shared_bytes;
  launch.argument_bytes = (uint32_t)desc->argument_bytes;
  if (desc->argument_bytes) memcpy(launch.arguments, desc->arguments, desc->argument_bytes);
  return brolly_submit(
      queue, order,
      &(brolly_submission_t){
          .action = desc->grid[0] ? &action : NULL,
          .payload = &launch,
          .payload_bytes = offsetof(brolly_launch_t, arguments) + desc->argument_bytes,
          .buffers = desc->buffers,
          .buffer_count = desc->buffer_count,
          .object = desc->kernel});
}
