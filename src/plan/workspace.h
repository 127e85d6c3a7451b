// The device memory that the models of one session share: their weights, and the buffers that runs
// lease for activations. All of it counts against the cap of the workspace's pool. Thread-safe.
//
// A lease ends when its work is on the queue, not when that work has run. The next lease on the
// same queue may take the buffer at once, which is how the parts and segments of a model share it.
#ifndef BROLLY_PLAN_WORKSPACE_H_
#define BROLLY_PLAN_WORKSPACE_H_

#include <stdbool.h>
#include <stdint.h>

#include "brolly/pool.h"
#include "src/base/status.h"

typedef struct brolly_workspace_t brolly_workspace_t;

// How a session's models compute what they declare as float32.
typedef enum brolly_precision_t {
  BROLLY_PRECISION_HIGH,  // products may split their operands for the matrix instructions
  BROLLY_PRECISION_EXACT,
  BROLLY_PRECISION_FP16,
  BROLLY_PRECISION_BF16,
} brolly_precision_t;

typedef struct brolly_workspace_desc_t {
  brolly_device_t* device;
  brolly_pool_t* pool;  // of device memory; NULL for the default one
  brolly_precision_t precision;
  // Optional. Called when memory has run out, to free what the owner can.
  void (*collect)(void* context);
  void* context;
} brolly_workspace_desc_t;

// Zeroed at first. It remembers its buffer and gets the same again if it can, so that a run which
// repeats changes no address.
typedef struct brolly_lease_t {
  struct brolly_space_t* space;
  void* memory;  // of the latest lease, also after its end
  bool is_held;
} brolly_lease_t;

typedef enum brolly_lease_kind_t {
  BROLLY_LEASE_ARENA,   // held for one launch, so a buffer of any larger size will do
  BROLLY_LEASE_TENSOR,  // may be held for a whole run, so it takes none much larger
} brolly_lease_kind_t;

typedef struct brolly_lease_request_t {
  brolly_queue_t* queue;
  brolly_lease_kind_t kind;
  int64_t bytes;
} brolly_lease_request_t;

brolly_status_t brolly_workspace_create(const brolly_workspace_desc_t* desc,
                                        brolly_workspace_t** out_workspace);
void brolly_workspace_retain(brolly_workspace_t* workspace);
// Accepts NULL. By the last release, all runs must have ended.
void brolly_workspace_release(brolly_workspace_t* workspace);

// Accepts NULL, for the default.
brolly_precision_t brolly_workspace_precision(const brolly_workspace_t* workspace);

// Straight from the driver. What has not been freed by then goes with the workspace.
brolly_status_t brolly_workspace_allocate(brolly_workspace_t* workspace, int64_t bytes,
                                          void** out_memory);
// Accepts NULL.
void brolly_workspace_free(brolly_workspace_t* workspace, void* memory);

// The first leases a buffer that exists, if one will do. The second makes one of exactly that size.
bool brolly_workspace_reuse(brolly_workspace_t* workspace, brolly_lease_request_t request,
                            brolly_lease_t* lease);
brolly_status_t brolly_workspace_grow(brolly_workspace_t* workspace, brolly_lease_request_t request,
                                      brolly_lease_t* lease);
// Does nothing if the lease is not held.
void brolly_workspace_end_lease(brolly_workspace_t* workspace, brolly_lease_t* lease);

// A mark stands for the leases that ended before it was taken. Once a run is submitted, its queue
// must outlive a call that tells of a later mark: that the queue has finished it, or will have by
// `end`. A zeroed `end` means now.
uint64_t brolly_workspace_mark(brolly_workspace_t* workspace);
void brolly_workspace_note_end(brolly_workspace_t* workspace, const brolly_queue_t* queue,
                               uint64_t mark, brolly_timepoint_t end);

// Gives the driver every buffer that is not leased, after waiting for the work that uses it.
void brolly_workspace_trim(brolly_workspace_t* workspace);
// Does that for all the device's workspaces.
void brolly_workspaces_trim(const brolly_device_t* device);

// Call after each failure to get `bytes` from `pool`, or charged to it, with `*attempts` at zero
// before the first. True if workspaces gave up memory, so that another attempt may succeed; then
// the status has been freed. Otherwise, if the cap was the cause, the status now tells the amount
// needed.
bool brolly_workspaces_make_room(brolly_pool_t* pool, uint64_t bytes, int* attempts,
                                 brolly_status_t* status);

// From this call on, models that are loaded hold once the weights that they have in common. It
// costs a pass over the weights that are in host memory. Models must be loaded one at a time.
void brolly_workspace_share_weights(brolly_workspace_t* workspace);
// NULL unless weights are shared.
struct brolly_weight_index_t* brolly_workspace_weights(brolly_workspace_t* workspace);

#endif  // BROLLY_PLAN_WORKSPACE_H_
