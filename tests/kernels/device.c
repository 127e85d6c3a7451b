#include "tests/kernels/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/prims/core/modules.h"
#include "src/runtime/direct.h"

struct device_t {
  brolly_device_t* handle;
  brolly_queue_t* queue;
  brolly_target_t target;
  void* fault_record;
};

void exit_on_error(brolly_status_t status) {
  if (!status) return;
  (void)fprintf(stderr, "kernel_test: %s\n", brolly_status_message(status));
  brolly_status_free(status);
  exit(1);
}

const char* kernel_name(brolly_kernel_id_t kernel) {
  return brolly_kernel_rows[kernel].name;
}

static brolly_backend_t find_backend(const char* name) {
  brolly_backend_t backend = BROLLY_BACKEND_CPU;
  while (strcmp(brolly_backend_name(backend), name) != 0) {
    if (++backend < BROLLY_BACKEND_COUNT) continue;
    exit_on_error(brolly_error(BROLLY_INVALID_ARGUMENT, "'%s' is not cpu, cuda or hip", name));
  }
  return backend;
}

device_t* device_open(const char* backend, const char* hidden) {
  static device_t device;
  brolly_device_desc_t desc = {.size = sizeof(desc), .backend = find_backend(backend)};
  exit_on_error(brolly_device_open(&desc, &device.handle));
  exit_on_error(brolly_queue_create(device.handle, NULL, &device.queue));
  exit_on_error(brolly_direct_allocate(device.handle, BROLLY_MEMORY_SHARED, sizeof(brolly_fault_t),
                                       &device.fault_record));
  device.target = brolly_device_target(device.handle);
  for (brolly_kernel_id_t kernel = 0; hidden && kernel < BROLLY_KERNEL_COUNT; ++kernel) {
    if (strstr(kernel_name(kernel), hidden)) device.target.has[kernel] = false;
  }
  const brolly_device_info_t* info = brolly_device_info(device.handle);
  printf("%s: %s (%s)\n", backend, info->name, info->architecture);
  return &device;
}

void device_close(device_t* device) {
  brolly_direct_free(device->handle, BROLLY_MEMORY_SHARED, device->fault_record);
  brolly_queue_release(device->queue);
  brolly_device_release(device->handle);
}

const brolly_target_t* device_target(const device_t* device) {
  return &device->target;
}

void* device_allocate(device_t* device, size_t bytes) {
  void* memory = NULL;
  exit_on_error(brolly_direct_allocate(device->handle, BROLLY_MEMORY_DEVICE, bytes, &memory));
  return memory;
}

void device_free(device_t* device, void* memory) {
  brolly_direct_free(device->handle, BROLLY_MEMORY_DEVICE, memory);
}

void device_write(device_t* device, void* destination, const void* source, size_t bytes) {
  exit_on_error(
      brolly_direct_copy(device->queue, BROLLY_HOST_TO_DEVICE, destination, source, bytes));
  exit_on_error(brolly_direct_finish(device->queue));
}

void device_read(device_t* device, void* destination, const void* source, size_t bytes) {
  exit_on_error(brolly_direct_download(device->queue, destination, source, bytes));
}

brolly_status_t device_launch(device_t* device, const brolly_launch_t* launches, size_t count) {
  BROLLY_TRY(brolly_direct_launch(device->queue, launches, count));
  return brolly_direct_finish(device->queue);
}

brolly_fault_t* device_fault_record(device_t* device) {
  return device->fault_record;
}
