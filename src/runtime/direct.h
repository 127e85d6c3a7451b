// The engine's and the plugin's way onto a device: raw addresses, no semaphores, no bookkeeping.
//
// A call on a queue goes straight to its stream, after all that was submitted to it before. On the
// CPU it runs on the caller's thread and has ended on return. The caller keeps memory alive until
// the queue has finished with it. Sizes of zero are fine.
#ifndef BROLLY_RUNTIME_DIRECT_H_
#define BROLLY_RUNTIME_DIRECT_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "brolly/brolly.h"
#include "src/base/launch.h"
#include "src/base/status.h"
#include "src/drivers/driver.h"

// Straight from the driver and aligned to 256. Slow; freeing may wait for the whole device.
brolly_status_t brolly_direct_allocate(brolly_device_t* device, brolly_memory_kind_t kind,
                                       size_t bytes, void** out_memory);
// Accepts NULL.
void brolly_direct_free(brolly_device_t* device, brolly_memory_kind_t kind, void* memory);

// From the device's default pool, for an allocator that sees only addresses. Both calls are cheap
// when warm. Nothing is ordered: the caller frees only what the device has finished with.
brolly_status_t brolly_direct_pool_allocate(brolly_device_t* device, brolly_memory_kind_t kind,
                                            size_t bytes, void** out_memory);
// Accepts NULL.
void brolly_direct_pool_free(brolly_device_t* device, brolly_memory_kind_t kind, void* memory);

// Waits until the stream is the place for the next work. The calls below do this themselves.
brolly_status_t brolly_direct_begin(brolly_queue_t* queue);

// Host memory may be pageable or pinned. A pageable source may be reused on return; any other
// source, and any target, is in use until the queue has finished.
brolly_status_t brolly_direct_copy(brolly_queue_t* queue, brolly_direction_t direction,
                                   void* target, const void* source, size_t bytes);

// Copies to the host and finishes the queue, by the quickest route.
brolly_status_t brolly_direct_download(brolly_queue_t* queue, void* target, const void* source,
                                       size_t bytes);

brolly_status_t brolly_direct_fill(brolly_queue_t* queue, void* target, uint8_t value,
                                   size_t bytes);

// The driver's handle of a user's kernel, as a brolly_launch_t takes it.
void* brolly_kernel_function(const brolly_kernel_t* kernel);

// Launches the engine's kernels in order. Each may start while the one before it in this list still
// runs, so what a kernel reads ahead of wait_for_previous_kernel must come from an earlier call.
brolly_status_t brolly_direct_launch(brolly_queue_t* queue, const brolly_launch_t* launches,
                                     size_t count);

// The same with no overlap. Finishes the queue, and gives the time that each launch took.
brolly_status_t brolly_direct_time(brolly_queue_t* queue, const brolly_launch_t* launches,
                                   size_t count, double* out_microseconds);

// Puts a wait or a signal on the stream. A driver's refusal is returned at once, where the public
// calls tell of it only in the queue's order. The queue holds the fence until the device is done.
brolly_status_t brolly_direct_fence(brolly_queue_t* queue, brolly_fence_t* fence, bool signals,
                                    uint64_t value);

// Waits until the queue is empty, spinning.
brolly_status_t brolly_direct_finish(brolly_queue_t* queue);

// Waits for all work on the queue's device, that of other libraries too.
brolly_status_t brolly_direct_finish_device(brolly_queue_t* queue);

// Order the queue against another library's CUstream or hipStream_t, without waiting on the host.
// NULL is the default stream. Later work on the queue follows what that stream now holds; or later
// work on that stream follows what the queue now holds.
brolly_status_t brolly_direct_follow(brolly_queue_t* queue, void* native_stream);
brolly_status_t brolly_direct_precede(brolly_queue_t* queue, void* native_stream);

typedef struct brolly_file_range_t {
  brolly_file_t* file;
  uint64_t offset;
  uint64_t bytes;
  void* memory;
} brolly_file_range_t;

// Reads ranges of files into device memory, in parallel. It returns once the files have been read
// and the uploads are on the queue, so kernels launched next see the data, and the next call's
// reading overlaps with them. Line rate needs 64 MiB or more a call. After an error, too, the
// targets are in use until the queue has finished. An integrated GPU shares the host's memory, so
// there the files leave the system's cache.
brolly_status_t brolly_direct_read(brolly_queue_t* queue, const brolly_file_range_t* ranges,
                                   size_t count);

// How the calls above launch the engine's kernels.
brolly_launch_mode_t brolly_direct_launch_mode(const brolly_device_t* device);

#endif  // BROLLY_RUNTIME_DIRECT_H_
