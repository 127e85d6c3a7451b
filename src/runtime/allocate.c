// Allocating and freeing in a queue's order. One that has nothing to wait for or to announce only
// changes the pool's books, and needs no operation record and no call into the driver.
#include <stdlib.h>

#include "src/runtime/buffer.h"
#include "src/runtime/pool.h"
#include "src/runtime/scheduler.h"

// How many of an allocation's waits are examined for frees that it provably follows.
#define MAX_POSITIONS 8

static void destroy_pooled_locked(brolly_object_t* object) {
  brolly_buffer_t* buffer = (brolly_buffer_t*)object;
  brolly_pool_t* pool = buffer->pool;
  if (buffer->block) brolly_heap_give_back(&pool->heap, buffer->block, buffer->block->last_use);
  brolly_status_free(buffer->failure);
  brolly_list_insert(&pool->spare_buffers, NULL, &object->link);
  brolly_object_release_locked(pool->lifetime);
}

static void destroy_vendor_pooled(brolly_object_t* object) {
  brolly_buffer_t* buffer = (brolly_buffer_t*)object;
  const brolly_device_t* device = buffer->device;
  if (buffer->vendor_bytes) device->driver->free(device->context, buffer->kind, buffer->address);
  brolly_lock();
  buffer->pool->vendor_used_bytes -= buffer->vendor_bytes;
  destroy_pooled_locked(object);
  brolly_unlock();
}

static brolly_buffer_t* new_buffer_locked(brolly_pool_t* pool, uint64_t bytes) {
  static const brolly_class_t own = {.destroy_locked = destroy_pooled_locked};
  static const brolly_class_t vendors = {.destroy = destroy_vendor_pooled};
  brolly_buffer_t* buffer =
      BROLLY_OWNER(brolly_list_pop(&pool->spare_buffers), brolly_buffer_t, object.link);
  if (!buffer) buffer = malloc(sizeof(*buffer));
  if (!buffer) return NULL;
  *buffer = (brolly_buffer_t){.object = {1, pool->vendor_pool ? &vendors : &own},
                              .device = pool->device,
                              .root = buffer,
                              .bytes = bytes,
                              .kind = pool->kind,
                              .usage = brolly_full_usage(pool->kind),
                              .access = BROLLY_ACCESS_ALL,
                              .pool = pool};
  brolly_pool_retain(pool);
  return buffer;
}

static brolly_status_t take_own_locked(const brolly_queue_t* queue, const brolly_order_t* order,
                                       brolly_buffer_t* buffer, uint64_t block_bytes) {
  brolly_position_t after[MAX_POSITIONS];
  after[0] = (brolly_position_t){queue->slot, UINT64_MAX};
  size_t count = 1;
  for (size_t i = 0; order && i < order->wait_count && count < MAX_POSITIONS; i++) {
    const brolly_operation_t* producer =
        brolly_find_producer_locked(queue->device, order->waits[i]);
    if (producer) after[count++] = (brolly_position_t){producer->queue->slot, producer->sequence};
  }
  BROLLY_TRY(brolly_pool_take_locked(buffer->pool, block_bytes, after, count, &buffer->block));
  buffer->address = buffer->block->address;
  return NULL;
}

// What the vendor has cached can take its pool past the cap.
static brolly_status_t shed_excess(const brolly_pool_t* pool) {
  if (pool->max_bytes == UINT64_MAX) return NULL;
  const brolly_device_t* device = pool->device;
  uint64_t reserved;
  BROLLY_TRY(device->driver->pool_reserved(device->context, pool->vendor_pool, &reserved));
  if (reserved <= pool->max_bytes) return NULL;
  return device->driver->trim_pool(device->context, pool->vendor_pool, 0);
}

// The vendor's allocation goes on the stream now, even ahead of parked work, to get its address.
static brolly_status_t take_vendors_locked(const brolly_queue_t* queue, brolly_buffer_t* buffer,
                                           uint64_t block_bytes) {
  brolly_pool_t* pool = buffer->pool;
  brolly_device_t* device = pool->device;
  if (block_bytes > pool->max_bytes - pool->vendor_used_bytes) {
    return brolly_pool_cap_error(pool, block_bytes);
  }
  brolly_unlock();
  void* memory;
  brolly_status_t status = device->driver->pool_allocate(device->context, queue->stream,
                                                         pool->vendor_pool, block_bytes, &memory);
  if (brolly_status_code(status) == BROLLY_OUT_OF_MEMORY) {
    brolly_status_free(status);
    brolly_pools_trim(device, true);
    status = device->driver->pool_allocate(device->context, queue->stream, pool->vendor_pool,
                                           block_bytes, &memory);
  }
  if (!status) brolly_status_free(shed_excess(pool));
  status = brolly_device_watch(device, status);
  brolly_lock();
  if (status) return status;
  buffer->address = memory;
  buffer->vendor_bytes = block_bytes;
  pool->vendor_used_bytes += block_bytes;
  brolly_pool_note_peaks_locked(pool);
  return NULL;
}

static bool needs_operation_locked(const brolly_queue_t* queue, const brolly_order_t* order,
                                   const brolly_pool_t* pool) {
  return queue->parked.first || pool->vendor_pool || queue->device->loss ||
         (order && (order->wait_count || order->signal_count || order->out_ticket));
}

static void conclude_allocation_locked(brolly_operation_t* operation, bool issued) {
  if (!issued) operation->buffers[0]->failure = brolly_status_share(operation->failure);
}

static brolly_status_t submit_allocation(brolly_queue_t* queue, const brolly_order_t* order,
                                         brolly_buffer_t* buffer) {
  static const brolly_action_t plain = {.conclude_locked = conclude_allocation_locked};
  static const brolly_action_t zeroing = {.run = brolly_run_fill,
                                          .conclude_locked = conclude_allocation_locked};
  bool zeroes = buffer->pool->flags & BROLLY_POOL_ZERO_INIT && buffer->bytes;
  brolly_fill_t fill = {buffer->address, buffer->bytes, .pattern_bytes = 1};
  return brolly_submit(queue, order,
                       &(brolly_submission_t){.action = zeroes ? &zeroing : &plain,
                                              .blocks = zeroes && brolly_buffer_is_on_host(buffer),
                                              .payload = &fill,
                                              .payload_bytes = sizeof(fill),
                                              .buffers = &buffer,
                                              .buffer_count = 1});
}

static brolly_status_t take_locked(const brolly_queue_t* queue, const brolly_order_t* order,
                                   brolly_pool_t* pool, uint64_t bytes,
                                   brolly_buffer_t** out_buffer) {
  uint64_t block_bytes;
  BROLLY_TRY(brolly_pool_block_bytes(bytes, &block_bytes));
  if (!pool) BROLLY_TRY(brolly_default_pool_locked(queue->device, BROLLY_MEMORY_DEVICE, &pool));
  if (pool->device != queue->device) {
    return brolly_error(BROLLY_WRONG_DEVICE, "the pool belongs to another device than the queue");
  }
  *out_buffer = new_buffer_locked(pool, bytes);
  if (!*out_buffer) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  return pool->vendor_pool ? take_vendors_locked(queue, *out_buffer, block_bytes)
                           : take_own_locked(queue, order, *out_buffer, block_bytes);
}

brolly_status_t brolly_queue_allocate(brolly_queue_t* queue, const brolly_order_t* order,
                                      brolly_pool_t* pool, uint64_t bytes,
                                      brolly_buffer_t** out_buffer) {
  if (out_buffer) *out_buffer = NULL;
  BROLLY_BEGIN_CALL(queue && out_buffer);
  if (order) BROLLY_TRY(brolly_check_order(order));
  brolly_buffer_t* buffer = NULL;
  brolly_lock();
  brolly_status_t status = take_locked(queue, order, pool, bytes, &buffer);
  bool submits = !status && (needs_operation_locked(queue, order, buffer->pool) ||
                             buffer->pool->flags & BROLLY_POOL_ZERO_INIT);
  brolly_unlock();
  if (submits) status = submit_allocation(queue, order, buffer);
  if (!status) {
    *out_buffer = buffer;
    return NULL;
  }
  // The vendor's memory cannot be freed outside the stream until its allocation there has run.
  if (buffer && buffer->vendor_bytes) {
    const brolly_device_t* device = queue->device;
    brolly_status_free(device->driver->finish(device->context, queue->stream));
  }
  brolly_buffer_release(buffer);
  return status;
}

static void give_back_locked(const brolly_queue_t* queue, brolly_buffer_t* buffer,
                             uint64_t sequence) {
  brolly_heap_give_back(&buffer->pool->heap, buffer->block,
                        (brolly_position_t){queue->slot, sequence});
  buffer->block = NULL;
}

static void accept_free_locked(brolly_operation_t* operation) {
  operation->buffers[0]->free_submitted = true;
}

static void conclude_free_locked(brolly_operation_t* operation, bool issued) {
  brolly_buffer_t* buffer = operation->buffers[0];
  if (buffer->block && issued) give_back_locked(operation->queue, buffer, operation->sequence);
  buffer->free_submitted = !buffer->block && !buffer->vendor_bytes;
}

static brolly_status_t run_vendor_free(brolly_operation_t* operation) {
  brolly_buffer_t* buffer = operation->buffers[0];
  const brolly_device_t* device = buffer->device;
  // A free that the vendor reports as failed may still have happened, and two would be worse than
  // none.
  brolly_status_t status =
      device->driver->pool_free(device->context, operation->queue->stream, buffer->address);
  brolly_lock();
  buffer->pool->vendor_used_bytes -= buffer->vendor_bytes;
  buffer->vendor_bytes = 0;
  brolly_unlock();
  return status;
}

brolly_status_t brolly_queue_free(brolly_queue_t* queue, const brolly_order_t* order,
                                  brolly_buffer_t* buffer) {
  static const brolly_action_t own = {accept_free_locked, NULL, conclude_free_locked};
  static const brolly_action_t vendors = {accept_free_locked, run_vendor_free,
                                          conclude_free_locked};
  BROLLY_BEGIN_CALL(queue && buffer);
  if (order) BROLLY_TRY(brolly_check_order(order));
  if (!buffer->pool) {
    return brolly_error(BROLLY_WRONG_USAGE,
                        "only what brolly_queue_allocate returned can be freed; release this");
  }
  brolly_lock();
  bool submits = needs_operation_locked(queue, order, buffer->pool) || buffer->free_submitted ||
                 buffer->failure || buffer->device != queue->device;
  if (!submits) {
    buffer->free_submitted = true;
    give_back_locked(queue, buffer, brolly_next_sequence_locked(queue));
  }
  brolly_unlock();
  if (!submits) return NULL;
  return brolly_submit(queue, order,
                       &(brolly_submission_t){.action = buffer->pool->vendor_pool ? &vendors : &own,
                                              .buffers = &buffer,
                                              .buffer_count = 1});
}
