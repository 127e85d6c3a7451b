#include "src/runtime/buffer.h"

#include <stdlib.h>

uint32_t brolly_full_usage(brolly_memory_kind_t kind) {
  return BROLLY_USAGE_TRANSFER | (kind == BROLLY_MEMORY_HOST ? 0 : BROLLY_USAGE_KERNEL);
}

brolly_status_t brolly_buffer_create(const brolly_class_t* class, brolly_device_t* device,
                                     const brolly_buffer_desc_t* desc,
                                     brolly_buffer_t** out_buffer) {
  BROLLY_TRY(brolly_check_struct(desc, sizeof(*desc), true));
  BROLLY_TRY(brolly_check_memory_kind(desc->kind));
  BROLLY_TRY(brolly_check_bits("usage", desc->usage, BROLLY_USAGE_TRANSFER | BROLLY_USAGE_KERNEL));
  BROLLY_TRY(brolly_check_bits("access", desc->access, BROLLY_ACCESS_ALL));
  if (desc->usage & ~brolly_full_usage(desc->kind)) {
    return brolly_error(BROLLY_WRONG_USAGE,
                        "kernels cannot use host memory; ask for shared memory");
  }
  brolly_buffer_t* buffer = brolly_object_create(class, sizeof(*buffer));
  if (!buffer) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_device_retain(device);
  buffer->device = device;
  buffer->root = buffer;
  buffer->bytes = desc->bytes;
  buffer->kind = desc->kind;
  buffer->usage = desc->usage ? desc->usage : brolly_full_usage(desc->kind);
  buffer->access = desc->access ? desc->access : BROLLY_ACCESS_ALL;
  *out_buffer = buffer;
  return NULL;
}

void brolly_buffer_destroy(brolly_buffer_t* buffer) {
  brolly_device_release(buffer->device);
  free(buffer);
}

static void destroy_allocated(brolly_object_t* object) {
  brolly_buffer_t* buffer = (brolly_buffer_t*)object;
  const brolly_device_t* device = buffer->device;
  if (buffer->address) device->driver->free(device->context, buffer->kind, buffer->address);
  brolly_buffer_destroy(buffer);
}

brolly_status_t brolly_buffer_allocate(brolly_device_t* device, const brolly_buffer_desc_t* desc,
                                       brolly_buffer_t** out_buffer) {
  static const brolly_class_t class = {.destroy = destroy_allocated};
  if (out_buffer) *out_buffer = NULL;
  BROLLY_BEGIN_CALL(device && desc && out_buffer);
  brolly_buffer_t* buffer;
  BROLLY_TRY(brolly_buffer_create(&class, device, desc, &buffer));
  void* memory;
  brolly_status_t status = brolly_device_allocate(device, desc->kind, desc->bytes, &memory);
  if (status) {
    brolly_buffer_release(buffer);
    return status;
  }
  buffer->address = memory;
  *out_buffer = buffer;
  return NULL;
}

static void destroy_wrapped(brolly_object_t* object) {
  brolly_buffer_t* buffer = (brolly_buffer_t*)object;
  if (buffer->release) buffer->release(buffer->release_context);
  brolly_buffer_destroy(buffer);
}

brolly_status_t brolly_buffer_wrap(brolly_device_t* device, const brolly_buffer_desc_t* desc,
                                   void* address, brolly_release_callback_t release, void* context,
                                   brolly_buffer_t** out_buffer) {
  static const brolly_class_t class = {.destroy = destroy_wrapped};
  if (out_buffer) *out_buffer = NULL;
  BROLLY_BEGIN_CALL(device && desc && address && out_buffer);
  BROLLY_TRY(brolly_check_struct(desc, sizeof(*desc), true));
  BROLLY_TRY(brolly_check_range("an address space", (uintptr_t)address, desc->bytes, UINTPTR_MAX));
  BROLLY_TRY(brolly_buffer_create(&class, device, desc, out_buffer));
  (*out_buffer)->address = address;
  (*out_buffer)->release = release;
  (*out_buffer)->release_context = context;
  return NULL;
}

static void destroy_view_locked(brolly_object_t* object) {
  brolly_buffer_t* view = (brolly_buffer_t*)object;
  brolly_object_release_locked(view->root);
  free(view);
}

static brolly_status_t check_access(const brolly_buffer_t* buffer, uint32_t access) {
  if (!(access & ~buffer->access)) return NULL;
  return brolly_error(BROLLY_ACCESS_DENIED, "the buffer is not %s",
                      buffer->access & BROLLY_ACCESS_READ ? "writable" : "readable");
}

brolly_status_t brolly_buffer_view(brolly_buffer_t* parent, uint64_t offset, uint64_t bytes,
                                   uint32_t access, brolly_buffer_t** out_view) {
  static const brolly_class_t class = {.destroy_locked = destroy_view_locked};
  if (out_view) *out_view = NULL;
  BROLLY_BEGIN_CALL(parent && out_view);
  BROLLY_TRY(brolly_check_bits("access", access, BROLLY_ACCESS_ALL));
  BROLLY_TRY(check_access(parent, access));
  BROLLY_TRY(brolly_check_range("a buffer", offset, bytes, parent->bytes));
  brolly_buffer_t* view = brolly_object_create(&class, sizeof(*view));
  if (!view) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_buffer_retain(parent->root);
  view->device = parent->device;
  view->root = parent->root;
  view->address = parent->address + offset;
  view->bytes = bytes;
  view->kind = parent->kind;
  view->usage = parent->usage;
  view->access = access ? access : parent->access;
  *out_view = view;
  return NULL;
}

void brolly_buffer_retain(brolly_buffer_t* buffer) {
  brolly_object_retain(buffer);
}

void brolly_buffer_release(brolly_buffer_t* buffer) {
  brolly_object_release(buffer);
}

void* brolly_buffer_address(const brolly_buffer_t* buffer) {
  return buffer ? buffer->address : NULL;
}

uint64_t brolly_buffer_bytes(const brolly_buffer_t* buffer) {
  return buffer ? buffer->bytes : 0;
}

brolly_status_t brolly_buffer_check(const brolly_buffer_t* buffer, brolly_usage_t usage,
                                    uint32_t access, uint64_t offset, uint64_t bytes) {
  if (!(buffer->usage & usage)) {
    return brolly_error(BROLLY_WRONG_USAGE, "the buffer is not for %s",
                        usage == BROLLY_USAGE_KERNEL ? "kernels" : "transfers");
  }
  BROLLY_TRY(check_access(buffer, access));
  return brolly_check_range("a buffer", offset, bytes, buffer->bytes);
}
