// Files, and reading and writing them as queue operations.
#include <stdlib.h>
#include <string.h>

#include "src/runtime/buffer.h"
#include "src/runtime/scheduler.h"
#include "src/runtime/transfers.h"

typedef struct file_operation_t {
  brolly_file_range_t range;
  bool writing;
} file_operation_t;

static void destroy_file(brolly_object_t* object) {
  brolly_file_t* file = (brolly_file_t*)object;
  if (file->path) brolly_os_close(file->handle);
  if (file->release) file->release(file->release_context);
  free(file);
}

static brolly_status_t create_file(uint32_t access, size_t extra_bytes, brolly_file_t** out_file) {
  static const brolly_class_t class = {.destroy = destroy_file};
  BROLLY_TRY(brolly_check_bits("access", access, BROLLY_ACCESS_ALL));
  brolly_file_t* file = brolly_object_create(&class, sizeof(*file) + extra_bytes);
  if (!file) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  file->access = access ? access : BROLLY_ACCESS_ALL;
  *out_file = file;
  return NULL;
}

brolly_status_t brolly_file_open(const char* path, uint32_t access, uint32_t flags,
                                 brolly_file_t** out_file) {
  if (out_file) *out_file = NULL;
  BROLLY_BEGIN_CALL(path && out_file);
  BROLLY_TRY(brolly_check_bits("file", flags, BROLLY_FILE_CREATE | BROLLY_FILE_SYNC));
  size_t path_bytes = strlen(path) + 1;
  brolly_file_t* file;
  BROLLY_TRY(create_file(access, path_bytes, &file));
  uint32_t mode = (file->access & BROLLY_ACCESS_READ ? BROLLY_OS_READ : 0) |
                  (file->access & BROLLY_ACCESS_WRITE ? BROLLY_OS_WRITE : 0) |
                  (flags & BROLLY_FILE_CREATE ? BROLLY_OS_CREATE : 0);
  brolly_status_t status = brolly_os_open(path, mode, &file->handle);
  if (status) {
    brolly_file_release(file);
    return status;
  }
  file->path = memcpy(file + 1, path, path_bytes);
  file->sync = flags & BROLLY_FILE_SYNC;
  *out_file = file;
  return NULL;
}

brolly_status_t brolly_file_wrap_memory(void* memory, uint64_t bytes, uint32_t access,
                                        brolly_release_callback_t release, void* context,
                                        brolly_file_t** out_file) {
  if (out_file) *out_file = NULL;
  BROLLY_BEGIN_CALL((memory || !bytes) && out_file);
  BROLLY_TRY(brolly_check_range("an address space", (uintptr_t)memory, bytes, INTPTR_MAX));
  BROLLY_TRY(create_file(access, 0, out_file));
  (*out_file)->memory = memory;
  (*out_file)->memory_bytes = bytes;
  (*out_file)->release = release;
  (*out_file)->release_context = context;
  return NULL;
}

void brolly_file_retain(brolly_file_t* file) {
  brolly_object_retain(file);
}

void brolly_file_release(brolly_file_t* file) {
  brolly_object_release(file);
}

brolly_status_t brolly_file_bytes(brolly_file_t* file, uint64_t* out_bytes) {
  if (out_bytes) *out_bytes = 0;
  BROLLY_BEGIN_CALL(file && out_bytes);
  *out_bytes = file->memory_bytes;
  return file->path ? brolly_os_file_bytes(file->handle, out_bytes) : NULL;
}

brolly_status_t brolly_file_check(const brolly_file_t* file, brolly_access_t access,
                                  uint64_t offset, uint64_t bytes) {
  if (!(file->access & access)) {
    return brolly_error(BROLLY_ACCESS_DENIED, "the file is not open for %s",
                        access == BROLLY_ACCESS_READ ? "reading" : "writing");
  }
  return file->path ? brolly_check_range("the largest file", offset, bytes, INT64_MAX)
                    : brolly_check_range("a memory file", offset, bytes, file->memory_bytes);
}

static brolly_status_t run_transfer(brolly_operation_t* operation) {
  const file_operation_t* what = operation->payload;
  const brolly_file_t* file = what->range.file;
  brolly_transfer_t transfer = {.ranges = &what->range,
                                .range_count = 1,
                                .writing = what->writing,
                                .memory_on_host = brolly_buffer_is_on_host(operation->buffers[0]),
                                .stream = operation->queue->stream,
                                .cancelled = &operation->cancelled};
  BROLLY_TRY(brolly_transfers_run(operation->queue->device, &transfer));
  return what->writing && file->sync ? brolly_os_sync(file->handle) : NULL;
}

static brolly_status_t submit_transfer(brolly_queue_t* queue, const brolly_order_t* order,
                                       file_operation_t what, brolly_buffer_t* buffer,
                                       uint64_t buffer_offset) {
  static const brolly_action_t transfer = {.run = run_transfer};
  brolly_access_t file_access = what.writing ? BROLLY_ACCESS_WRITE : BROLLY_ACCESS_READ;
  uint64_t bytes = what.range.bytes;
  BROLLY_TRY(brolly_file_check(what.range.file, file_access, what.range.offset, bytes));
  BROLLY_TRY(brolly_buffer_check(buffer, BROLLY_USAGE_TRANSFER, BROLLY_ACCESS_ALL ^ file_access,
                                 buffer_offset, bytes));
  what.range.memory = buffer->address + buffer_offset;
  const brolly_file_t* file = what.range.file;
  if (bytes && !file->path && brolly_buffer_is_on_host(buffer)) {
    BROLLY_TRY(brolly_check_disjoint(file->memory + what.range.offset, what.range.memory, bytes));
  }
  if (bytes) BROLLY_TRY(brolly_transfers_prepare(queue->device));
  return brolly_submit(queue, order,
                       &(brolly_submission_t){.action = bytes ? &transfer : NULL,
                                              .blocks = bytes != 0,
                                              .payload = &what,
                                              .payload_bytes = sizeof(what),
                                              .buffers = &buffer,
                                              .buffer_count = 1,
                                              .object = what.range.file});
}

brolly_status_t brolly_queue_read(brolly_queue_t* queue, const brolly_order_t* order,
                                  brolly_file_t* file, uint64_t file_offset,
                                  brolly_buffer_t* target, uint64_t target_offset, uint64_t bytes) {
  BROLLY_BEGIN_CALL(queue && file && target);
  file_operation_t what = {.range = {file, file_offset, bytes}};
  return submit_transfer(queue, order, what, target, target_offset);
}

brolly_status_t brolly_queue_write(brolly_queue_t* queue, const brolly_order_t* order,
                                   brolly_buffer_t* source, uint64_t source_offset,
                                   brolly_file_t* file, uint64_t file_offset, uint64_t bytes) {
  BROLLY_BEGIN_CALL(queue && file && source);
  file_operation_t what = {.range = {file, file_offset, bytes}, .writing = true};
  return submit_transfer(queue, order, what, source, source_offset);
}
