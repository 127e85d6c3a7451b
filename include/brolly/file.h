// Reading and writing files as queue operations.
#ifndef BROLLY_FILE_H_
#define BROLLY_FILE_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/queue.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum brolly_file_flags_t {
  BROLLY_FILE_CREATE = 1,  // create the file if it is missing
  BROLLY_FILE_SYNC = 2,    // a write ends only once it is durable
} brolly_file_flags_t;

typedef struct brolly_file_t brolly_file_t;

// Opens a regular file. `path` is UTF-8; `access` holds brolly_access_t bits.
BROLLY_API brolly_status_t brolly_file_open(const char* path, uint32_t access, uint32_t flags,
                                            brolly_file_t** out_file);

// A file over ordinary host memory that the caller owns. Its bytes are touched only when an
// operation's turn comes. `release` may be NULL.
BROLLY_API brolly_status_t brolly_file_wrap_memory(void* memory, uint64_t bytes, uint32_t access,
                                                   brolly_release_callback_t release, void* context,
                                                   brolly_file_t** out_file);

BROLLY_API void brolly_file_retain(brolly_file_t* file);
BROLLY_API void brolly_file_release(brolly_file_t* file);

BROLLY_API brolly_status_t brolly_file_bytes(brolly_file_t* file, uint64_t* out_bytes);

// A regular file's length is met when the read runs, since earlier writes may extend it.
BROLLY_API brolly_status_t brolly_queue_read(brolly_queue_t* queue, const brolly_order_t* order,
                                             brolly_file_t* file, uint64_t file_offset,
                                             brolly_buffer_t* target, uint64_t target_offset,
                                             uint64_t bytes);

BROLLY_API brolly_status_t brolly_queue_write(brolly_queue_t* queue, const brolly_order_t* order,
                                              brolly_buffer_t* source, uint64_t source_offset,
                                              brolly_file_t* file, uint64_t file_offset,
                                              uint64_t bytes);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_FILE_H_
