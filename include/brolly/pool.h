// Allocating and freeing as queue operations.
#ifndef BROLLY_POOL_H_
#define BROLLY_POOL_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/queue.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum brolly_pool_flags_t {
  BROLLY_POOL_ZERO_INIT = 1,  // every allocation is zeroed, in queue order
  BROLLY_POOL_VENDOR = 2,     // the vendor's allocator; see vendor_pool_kinds in the device's info
} brolly_pool_flags_t;

typedef struct brolly_pool_desc_t {
  size_t size;
  brolly_memory_kind_t kind;
  uint32_t flags;      // brolly_pool_flags_t bits
  uint64_t max_bytes;  // the cap on reserved memory, rounded up to 256; none by default
} brolly_pool_desc_t;

// Sizes count allocations rounded up to 256 bytes.
typedef struct brolly_pool_statistics_t {
  size_t size;
  uint64_t used_bytes;           // allocated, until the free completes or the memory is reused
  uint64_t awaiting_free_bytes;  // the part of that whose free is on the device
  uint64_t reserved_bytes;       // held from the driver
  uint64_t peak_used_bytes;
  uint64_t peak_reserved_bytes;
  uint64_t max_bytes;
  uint64_t release_threshold;
} brolly_pool_statistics_t;

typedef struct brolly_pool_t brolly_pool_t;

BROLLY_API brolly_status_t brolly_pool_create(brolly_device_t* device,
                                              const brolly_pool_desc_t* desc,
                                              brolly_pool_t** out_pool);

// A new reference to the device's one default pool of that kind.
BROLLY_API brolly_status_t brolly_pool_default(brolly_device_t* device, brolly_memory_kind_t kind,
                                               brolly_pool_t** out_pool);

BROLLY_API void brolly_pool_retain(brolly_pool_t* pool);
// Does not wait: the memory goes back to the driver after the pool's last allocation has ended.
BROLLY_API void brolly_pool_release(brolly_pool_t* pool);

// The pool keeps this much, and brolly_queue_wait_idle trims it to that. Until this is called, a
// pool keeps up to twice its peak in use plus 64 MiB, and its statistics give UINT64_MAX.
BROLLY_API brolly_status_t brolly_pool_set_release_threshold(brolly_pool_t* pool, uint64_t bytes);

// Gives unused memory back until at most `keep_bytes` are reserved, or none is unused. Spares what
// is allocated or in flight, and does not wait for it.
BROLLY_API brolly_status_t brolly_pool_trim(brolly_pool_t* pool, uint64_t keep_bytes);

// The caller sets out_statistics->size.
BROLLY_API brolly_status_t brolly_pool_statistics(brolly_pool_t* pool,
                                                  brolly_pool_statistics_t* out_statistics);
BROLLY_API brolly_status_t brolly_pool_reset_peaks(brolly_pool_t* pool);

// The address exists on return, aligned to 256; the contents may be used from this operation until
// the free. A NULL pool is the default pool of device memory. Lack of memory refuses the
// submission.
BROLLY_API brolly_status_t brolly_queue_allocate(brolly_queue_t* queue, const brolly_order_t* order,
                                                 brolly_pool_t* pool, uint64_t bytes,
                                                 brolly_buffer_t** out_buffer);

// Any queue of the device may free. The handle still has to be released; releasing it without a
// free reclaims the memory once no operation uses it. A free that fails leaves the buffer intact.
BROLLY_API brolly_status_t brolly_queue_free(brolly_queue_t* queue, const brolly_order_t* order,
                                             brolly_buffer_t* buffer);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_POOL_H_
