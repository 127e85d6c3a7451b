// Ranges of memory that queue operations use.
#ifndef BROLLY_BUFFER_H_
#define BROLLY_BUFFER_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/device.h"

#ifdef __cplusplus
extern "C" {
#endif

// Zero means both.
typedef enum brolly_access_t {
  BROLLY_ACCESS_READ = 1,
  BROLLY_ACCESS_WRITE = 2,
} brolly_access_t;

// Zero means all that the kind of memory allows.
typedef enum brolly_usage_t {
  BROLLY_USAGE_TRANSFER = 1,  // copies, fills, reads and writes
  BROLLY_USAGE_KERNEL = 2,
} brolly_usage_t;

// Runs once, when brolly and the hardware are done with memory that the caller owns. It runs with
// no lock held and never on a driver's thread, and it may call brolly. It does not run if the call
// that it was passed to fails.
typedef void (*brolly_release_callback_t)(void* context);

typedef struct brolly_buffer_desc_t {
  size_t size;
  uint64_t bytes;
  brolly_memory_kind_t kind;
  uint32_t usage;   // brolly_usage_t bits
  uint32_t access;  // brolly_access_t bits
} brolly_buffer_desc_t;

typedef struct brolly_buffer_t brolly_buffer_t;

// Memory straight from the driver, aligned to 256 and usable at once. Allocating and releasing it
// is slow and may wait for the device; pools avoid both.
BROLLY_API brolly_status_t brolly_buffer_allocate(brolly_device_t* device,
                                                  const brolly_buffer_desc_t* desc,
                                                  brolly_buffer_t** out_buffer);

// Wraps memory that the caller owns and that is of desc->kind. `release` may be NULL.
BROLLY_API brolly_status_t brolly_buffer_wrap(brolly_device_t* device,
                                              const brolly_buffer_desc_t* desc, void* address,
                                              brolly_release_callback_t release, void* context,
                                              brolly_buffer_t** out_buffer);

// A part of `parent`, which it keeps alive. An `access` of zero inherits; no other may add rights.
BROLLY_API brolly_status_t brolly_buffer_view(brolly_buffer_t* parent, uint64_t offset,
                                              uint64_t bytes, uint32_t access,
                                              brolly_buffer_t** out_view);

BROLLY_API void brolly_buffer_retain(brolly_buffer_t* buffer);
BROLLY_API void brolly_buffer_release(brolly_buffer_t* buffer);

BROLLY_API void* brolly_buffer_address(const brolly_buffer_t* buffer);
BROLLY_API uint64_t brolly_buffer_bytes(const brolly_buffer_t* buffer);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_BUFFER_H_
