// Buffers, whatever their memory comes from.
#ifndef BROLLY_RUNTIME_BUFFER_H_
#define BROLLY_RUNTIME_BUFFER_H_

#include "src/runtime/device.h"

#define BROLLY_ACCESS_ALL (BROLLY_ACCESS_READ | BROLLY_ACCESS_WRITE)

struct brolly_buffer_t {
  brolly_object_t object;
  brolly_device_t* device;
  // The buffer that owns the memory: this one, or that which a view keeps alive.
  brolly_buffer_t* root;
  char* address;
  uint64_t bytes;
  brolly_memory_kind_t kind;
  uint32_t usage;
  uint32_t access;

  // Of wrapped memory.
  brolly_release_callback_t release;
  void* release_context;
  // Of imported memory.
  brolly_mapping_t mapping;

  // Of pooled memory, under the runtime's lock.
  brolly_pool_t* pool;
  struct brolly_block_t* block;
  uint64_t vendor_bytes;  // held from the vendor's pool
  bool free_submitted;
  brolly_status_t failure;  // of the operation that allocated it
};

// All that the kind of memory allows.
uint32_t brolly_full_usage(brolly_memory_kind_t kind);

// A buffer that has no memory yet, and holds the device until brolly_buffer_destroy.
brolly_status_t brolly_buffer_create(const brolly_class_t* class, brolly_device_t* device,
                                     const brolly_buffer_desc_t* desc,
                                     brolly_buffer_t** out_buffer);
void brolly_buffer_destroy(brolly_buffer_t* buffer);

// Checks that an operation may use a range of the buffer in this way.
brolly_status_t brolly_buffer_check(const brolly_buffer_t* buffer, brolly_usage_t usage,
                                    uint32_t access, uint64_t offset, uint64_t bytes);

static inline brolly_status_t brolly_buffer_check_live_locked(const brolly_buffer_t* buffer) {
  if (!buffer->root->free_submitted) return NULL;
  return brolly_error(BROLLY_INVALID_STATE, "the buffer has been freed");
}

static inline bool brolly_buffer_is_on_host(const brolly_buffer_t* buffer) {
  return buffer->kind != BROLLY_MEMORY_DEVICE || buffer->device->driver->synchronous;
}

#endif  // BROLLY_RUNTIME_BUFFER_H_
