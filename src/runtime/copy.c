// Copies and fills. A GPU's copy engines do not keep host-to-host work in a stream's order without
// blocking the caller, so that goes to the queue's worker.
#include <string.h>

#include "src/runtime/buffer.h"
#include "src/runtime/scheduler.h"

typedef struct copy_t {
  void* target;
  const void* source;
  size_t bytes;
  brolly_direction_t direction;
} copy_t;

static brolly_status_t run_copy(brolly_operation_t* operation) {
  const copy_t* copy = operation->payload;
  const brolly_queue_t* queue = operation->queue;
  if (operation->on_worker) {
    memcpy(copy->target, copy->source, copy->bytes);
    return NULL;
  }
  return queue->device->driver->copy(queue->device->context, queue->stream, copy->direction,
                                     copy->target, copy->source, copy->bytes);
}

brolly_status_t brolly_queue_copy(brolly_queue_t* queue, const brolly_order_t* order,
                                  brolly_buffer_t* source, uint64_t source_offset,
                                  brolly_buffer_t* target, uint64_t target_offset, uint64_t bytes) {
  static const brolly_action_t action = {.run = run_copy};
  BROLLY_BEGIN_CALL(queue && source && target);
  BROLLY_TRY(
      brolly_buffer_check(source, BROLLY_USAGE_TRANSFER, BROLLY_ACCESS_READ, source_offset, bytes));
  BROLLY_TRY(brolly_buffer_check(target, BROLLY_USAGE_TRANSFER, BROLLY_ACCESS_WRITE, target_offset,
                                 bytes));
  copy_t copy = {target->address + target_offset, source->address + source_offset, bytes,
                 BROLLY_DEVICE_TO_DEVICE};
  BROLLY_TRY(brolly_check_disjoint(copy.source, copy.target, bytes));
  bool from_host = brolly_buffer_is_on_host(source), to_host = brolly_buffer_is_on_host(target);
  if (from_host) copy.direction = BROLLY_HOST_TO_DEVICE;
  if (to_host) copy.direction = BROLLY_DEVICE_TO_HOST;
  brolly_buffer_t* buffers[] = {source, target};
  return brolly_submit(queue, order,
                       &(brolly_submission_t){.action = bytes ? &action : NULL,
                                              .blocks = bytes && from_host && to_host,
                                              .payload = &copy,
                                              .payload_bytes = sizeof(copy),
                                              .buffers = buffers,
                                              .buffer_count = 2});
}

brolly_status_t brolly_run_fill(brolly_operation_t* operation) {
  const brolly_fill_t* fill = operation->payload;
  const brolly_queue_t* queue = operation->queue;
  if (operation->on_worker) {
    brolly_fill_host(fill->target, fill->bytes, fill->pattern, fill->pattern_bytes);
    return NULL;
  }
  return queue->device->driver->fill(queue->device->context, queue->stream, fill->target,
                                     fill->bytes, fill->pattern, fill->pattern_bytes);
}

brolly_status_t brolly_queue_fill(brolly_queue_t* queue, const brolly_order_t* order,
                                  brolly_buffer_t* target, uint64_t offset, uint64_t bytes,
                                  const void* pattern, size_t pattern_bytes) {
  static const brolly_action_t action = {.run = brolly_run_fill};
  BROLLY_BEGIN_CALL(queue && target && pattern);
  BROLLY_TRY(
      brolly_buffer_check(target, BROLLY_USAGE_TRANSFER, BROLLY_ACCESS_WRITE, offset, bytes));
  brolly_fill_t fill = {target->address + offset, bytes, pattern_bytes};
  if ((pattern_bytes != 1 && pattern_bytes != 2 && pattern_bytes != 4) ||
      ((uintptr_t)fill.target | bytes) % pattern_bytes) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "a pattern has 1, 2 or 4 bytes and divides the address and the length; "
                        "this one has %zu",
                        pattern_bytes);
  }
  memcpy(&fill.pattern, pattern, pattern_bytes);
  return brolly_submit(queue, order,
                       &(brolly_submission_t){.action = bytes ? &action : NULL,
                                              .blocks = bytes && brolly_buffer_is_on_host(target),
                                              .payload = &fill,
                                              .payload_bytes = sizeof(fill),
                                              .buffers = &target,
                                              .buffer_count = 1});
}
