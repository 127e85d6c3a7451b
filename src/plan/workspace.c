#include "src/plan/workspace.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "src/base/checked.h"
#include "src/base/list.h"
#include "src/base/thread.h"
#include "src/plan/weight_index.h"
#include "src/runtime/direct.h"
#include "src/runtime/loans.h"

// A tensor takes a buffer of up to twice its size plus this.
#define TENSOR_SLACK_BYTES (INT64_C(64) << 10)
// Tensors' buffers add up to at most twice their peak in use plus this.
#define CACHE_SLACK_BYTES (INT64_C(8) << 20)
// One for the pool's cap, and one for the device.
#define MAX_RETRIES 2

// A buffer. Leases remember the record, so it lasts as long as the workspace.
typedef struct brolly_space_t {
  brolly_link_t link;  // in no list while it is leased
  void* memory;
  int64_t bytes;
  brolly_lease_kind_t kind;
  bool is_resting;
  // The queue that may still use it, or NULL. With a semaphore in `end` it is only compared.
  brolly_queue_t* queue;
  uint64_t mark;
  brolly_timepoint_t end;
} space_t;

struct brolly_workspace_t {
  brolly_workspace_desc_t desc;
  atomic_size_t references;
  brolly_link_t link;  // under workspaces_mutex
  bool shares_weights;
  brolly_weight_index_t weights;
  _Atomic uint64_t clock;  // counts the leases that have ended

  brolly_mutex_t mutex;   // guards the rest
  brolly_list_t resting;  // buffers between leases, the one that has rested longest first
  brolly_list_t fixed;    // from brolly_workspace_allocate
  brolly_list_t empty;    // records with no memory
  int64_t tensor_bytes;   // of all tensors' buffers
  int64_t peak_tensor_bytes;
};

// Taken before any workspace's own mutex.
static brolly_mutex_t workspaces_mutex;
static brolly_list_t workspaces;

static space_t* space_of(brolly_link_t* link) {
  return BROLLY_OWNER(link, space_t, link);
}

brolly_status_t brolly_workspace_create(const brolly_workspace_desc_t* desc,
                                        brolly_workspace_t** out_workspace) {
  *out_workspace = NULL;
  brolly_pool_t* pool = desc->pool;
  brolly_pool_retain(pool);
  if (!pool) BROLLY_TRY(brolly_pool_default(desc->device, BROLLY_MEMORY_DEVICE, &pool));
  brolly_workspace_t* workspace = calloc(1, sizeof(*workspace));
  if (!workspace) {
    brolly_pool_release(pool);
    return brolly_out_of_host_memory();
  }
  // The pool keeps the device alive.
  workspace->desc = *desc;
  workspace->desc.pool = pool;
  workspace->references = 1;
  brolly_mutex_lock(&workspaces_mutex);
  brolly_list_append(&workspaces, &workspace->link);
  brolly_mutex_unlock(&workspaces_mutex);
  *out_workspace = workspace;
  return NULL;
}

static void set_user(space_t* space, brolly_queue_t* queue, brolly_timepoint_t end) {
  brolly_semaphore_retain(end.semaphore);
  brolly_semaphore_release(space->end.semaphore);
  space->queue = queue;
  space->end = end;
}

// A queue that has failed touches no memory, so errors count as the end of its work.
static bool is_idle(space_t* space) {
  if (!space->end.semaphore) return !space->queue;
  brolly_status_t status = brolly_semaphore_wait_all(&space->end, 1, 0);
  if (brolly_status_code(status) != BROLLY_TIMED_OUT) {
    set_user(space, NULL, (brolly_timepoint_t){0});
  }
  brolly_status_free(status);
  return !space->queue;
}

static void free_locked(brolly_workspace_t* workspace, brolly_list_t* list, space_t* space) {
  brolly_direct_free(workspace->desc.device, BROLLY_MEMORY_DEVICE, space->memory);
  brolly_pool_refund(workspace->desc.pool, (uint64_t)space->bytes);
  brolly_list_remove(list, &space->link);
  *space = (space_t){0};
  brolly_list_append(&workspace->empty, &space->link);
}

// Holding the mutex keeps the space's queue alive, as brolly_workspace_note_end has yet to come.
static void discard_locked(brolly_workspace_t* workspace, space_t* space) {
  if (space->end.semaphore) {
    brolly_status_free(brolly_semaphore_wait_all(&space->end, 1, BROLLY_FOREVER));
    brolly_semaphore_release(space->end.semaphore);
  } else if (space->queue) {
    brolly_status_free(brolly_direct_finish(space->queue));
  }
  if (space->kind == BROLLY_LEASE_TENSOR) workspace->tensor_bytes -= space->bytes;
  free_locked(workspace, &workspace->resting, space);
}

void brolly_workspace_trim(brolly_workspace_t* workspace) {
  brolly_mutex_lock(&workspace->mutex);
  while (workspace->resting.first) discard_locked(workspace, space_of(workspace->resting.first));
  workspace->peak_tensor_bytes = 0;
  brolly_mutex_unlock(&workspace->mutex);
}

brolly_precision_t brolly_workspace_precision(const brolly_workspace_t* workspace) {
  return workspace ? workspace->desc.precision : BROLLY_PRECISION_HIGH;
}

void brolly_workspace_retain(brolly_workspace_t* workspace) {
  atomic_fetch_add(&workspace->references, 1);
}

void brolly_workspace_release(brolly_workspace_t* workspace) {
  if (!workspace || atomic_fetch_sub(&workspace->references, 1) != 1) return;
  brolly_mutex_lock(&workspaces_mutex);
  brolly_list_remove(&workspaces, &workspace->link);
  brolly_mutex_unlock(&workspaces_mutex);
  brolly_workspace_trim(workspace);
  while (workspace->fixed.first) {
    free_locked(workspace, &workspace->fixed, space_of(workspace->fixed.first));
  }
  while (workspace->empty.first) free(space_of(brolly_list_pop(&workspace->empty)));
  brolly_weight_index_clear(&workspace->weights);
  brolly_pool_release(workspace->desc.pool);
  free(workspace);
}

// Those of the device, or only those of the pool if it is not NULL.
static void trim_workspaces(const brolly_device_t* device, const brolly_pool_t* pool) {
  brolly_mutex_lock(&workspaces_mutex);
  for (brolly_link_t* link = workspaces.first; link; link = link->next) {
    brolly_workspace_t* workspace = BROLLY_OWNER(link, brolly_workspace_t, link);
    if (pool ? workspace->desc.pool == pool : workspace->desc.device == device) {
      brolly_workspace_trim(workspace);
    }
  }
  brolly_mutex_unlock(&workspaces_mutex);
}

void brolly_workspaces_trim(const brolly_device_t* device) {
  trim_workspaces(device, NULL);
}

bool brolly_workspaces_make_room(brolly_pool_t* pool, uint64_t bytes, int* attempts,
                                 brolly_status_t* status) {
  if (brolly_status_code(*status) != BROLLY_OUT_OF_MEMORY) return false;
  brolly_pool_budget_t budget = brolly_pool_budget(pool);
  bool is_capped = bytes > budget.max_bytes - budget.held_bytes && budget.max_bytes != UINT64_MAX;
  if (++*attempts <= MAX_RETRIES) {
    trim_workspaces(brolly_pool_device(pool), is_capped ? pool : NULL);
    brolly_status_free(*status);
    *status = NULL;
    return true;
  }
  // A tensor may sit in a slab that is too large for it. The next run must not find it there again.
  brolly_pool_drain(pool, 0);
  if (!is_capped) return false;
  uint64_t needed = bytes > UINT64_MAX - budget.held_bytes ? UINT64_MAX : budget.held_bytes + bytes;
  brolly_status_free(*status);
  *status = brolly_error(BROLLY_OUT_OF_MEMORY,
                         "out of memory: the session needs at least %" PRIu64 " bytes (%" PRIu64
                         " MiB), but its memory_limit is %" PRIu64 "; raise the limit",
                         needed, ((needed - 1) >> 20) + 1, budget.max_bytes);
  return false;
}

static brolly_status_t try_to_allocate(const brolly_workspace_desc_t* desc, space_t* space) {
  BROLLY_TRY(brolly_pool_charge(desc->pool, (uint64_t)space->bytes));
  brolly_status_t status = brolly_direct_allocate(desc->device, BROLLY_MEMORY_DEVICE,
                                                  (size_t)space->bytes, &space->memory);
  if (status) brolly_pool_refund(desc->pool, (uint64_t)space->bytes);
  return status;
}

// The result is in no list.
static brolly_status_t make_space(brolly_workspace_t* workspace, int64_t bytes,
                                  space_t** out_space) {
  const brolly_workspace_desc_t* desc = &workspace->desc;
  space_t made = {.bytes = bytes};
  brolly_status_t status = try_to_allocate(desc, &made);
  if (status && desc->collect) desc->collect(desc->context);
  int attempts = 0;
  while (brolly_workspaces_make_room(desc->pool, (uint64_t)bytes, &attempts, &status)) {
    status = try_to_allocate(desc, &made);
  }
  BROLLY_TRY(status);

  brolly_mutex_lock(&workspace->mutex);
  *out_space = space_of(brolly_list_pop(&workspace->empty));
  if (!*out_space) *out_space = malloc(sizeof(made));
  if (*out_space) **out_space = made;
  brolly_mutex_unlock(&workspace->mutex);
  if (*out_space) return NULL;
  brolly_direct_free(desc->device, BROLLY_MEMORY_DEVICE, made.memory);
  brolly_pool_refund(desc->pool, (uint64_t)bytes);
  return brolly_out_of_host_memory();
}

brolly_status_t brolly_workspace_allocate(brolly_workspace_t* workspace, int64_t bytes,
                                          void** out_memory) {
  *out_memory = NULL;
  space_t* space;
  BROLLY_TRY(make_space(workspace, bytes, &space));
  brolly_mutex_lock(&workspace->mutex);
  brolly_list_insert(&workspace->fixed, NULL, &space->link);
  *out_memory = space->memory;
  brolly_mutex_unlock(&workspace->mutex);
  return NULL;
}

void brolly_workspace_free(brolly_workspace_t* workspace, void* memory) {
  if (!memory) return;
  brolly_mutex_lock(&workspace->mutex);
  brolly_link_t* link = workspace->fixed.first;
  while (space_of(link)->memory != memory) link = link->next;
  free_locked(workspace, &workspace->fixed, space_of(link));
  brolly_mutex_unlock(&workspace->mutex);
}

static bool is_available(space_t* space, brolly_lease_request_t request) {
  return space->is_resting && space->kind == request.kind &&
         (space->queue == request.queue || is_idle(space));
}

static bool will_do(space_t* space, brolly_lease_request_t request) {
  bool is_wasteful = request.kind == BROLLY_LEASE_TENSOR &&
                     (space->bytes - TENSOR_SLACK_BYTES) / 2 > request.bytes;
  return space->bytes >= request.bytes && !is_wasteful && is_available(space, request);
}

// A queue keeps to the arena that it is using, or it would keep several from the other queues.
static space_t* choose_locked(const brolly_workspace_t* workspace, brolly_lease_request_t request,
                              space_t* previous) {
  space_t* best = previous && will_do(previous, request) ? previous : NULL;
  if (best && (best->queue || request.kind == BROLLY_LEASE_TENSOR)) return best;
  bool has_previous = best != NULL;
  for (brolly_link_t* link = workspace->resting.first; link; link = link->next) {
    space_t* space = space_of(link);
    if (!will_do(space, request)) continue;
    if (space->queue && request.kind == BROLLY_LEASE_ARENA) return space;
    if (!best || (!has_previous && space->bytes < best->bytes)) best = space;
  }
  return best;
}

static void begin_lease(space_t* space, brolly_queue_t* queue, brolly_lease_t* lease) {
  space->is_resting = false;
  set_user(space, queue, (brolly_timepoint_t){0});
  *lease = (brolly_lease_t){space, space->memory, .is_held = true};
}

bool brolly_workspace_reuse(brolly_workspace_t* workspace, brolly_lease_request_t request,
                            brolly_lease_t* lease) {
  brolly_mutex_lock(&workspace->mutex);
  space_t* space = choose_locked(workspace, request, lease->space);
  if (space) {
    brolly_list_remove(&workspace->resting, &space->link);
    begin_lease(space, request.queue, lease);
  }
  brolly_mutex_unlock(&workspace->mutex);
  return space != NULL;
}

// Discards the buffer that a new one replaces, if there is one.
static void discard_outgrown_locked(brolly_workspace_t* workspace, brolly_lease_request_t request) {
  int64_t least = request.kind == BROLLY_LEASE_TENSOR ? request.bytes / 2 : 0;
  for (brolly_link_t* link = workspace->resting.last; link; link = link->previous) {
    space_t* space = space_of(link);
    if (space->bytes > least && space->bytes < request.bytes && is_available(space, request)) {
      discard_locked(workspace, space);
      return;
    }
  }
}

static void bound_tensors_locked(brolly_workspace_t* workspace, brolly_lease_request_t request) {
  int64_t in_use = workspace->tensor_bytes + request.bytes;
  for (brolly_link_t* link = workspace->resting.first; link; link = link->next) {
    if (is_available(space_of(link), request)) in_use -= space_of(link)->bytes;
  }
  int64_t peak = workspace->peak_tensor_bytes = brolly_max(workspace->peak_tensor_bytes, in_use);
  for (brolly_link_t *link = workspace->resting.first, *next; link; link = next) {
    next = link->next;
    if (workspace->tensor_bytes + request.bytes - peak <= peak + CACHE_SLACK_BYTES) break;
    if (is_available(space_of(link), request)) discard_locked(workspace, space_of(link));
  }
}

brolly_status_t brolly_workspace_grow(brolly_workspace_t* workspace, brolly_lease_request_t request,
                                      brolly_lease_t* lease) {
  brolly_mutex_lock(&workspace->mutex);
  discard_outgrown_locked(workspace, request);
  if (request.kind == BROLLY_LEASE_TENSOR) bound_tensors_locked(workspace, request);
  brolly_mutex_unlock(&workspace->mutex);

  space_t* space;
  BROLLY_TRY(make_space(workspace, request.bytes, &space));
  brolly_mutex_lock(&workspace->mutex);
  space->kind = request.kind;
  if (request.kind == BROLLY_LEASE_TENSOR) workspace->tensor_bytes += request.bytes;
  begin_lease(space, request.queue, lease);
  brolly_mutex_unlock(&workspace->mutex);
  return NULL;
}

void brolly_workspace_end_lease(brolly_workspace_t* workspace, brolly_lease_t* lease) {
  if (!lease->is_held) return;
  lease->is_held = false;
  brolly_mutex_lock(&workspace->mutex);
  lease->space->is_resting = true;
  lease->space->mark = ++workspace->clock;
  brolly_list_append(&workspace->resting, &lease->space->link);
  brolly_mutex_unlock(&workspace->mutex);
}

uint64_t brolly_workspace_mark(brolly_workspace_t* workspace) {
  return workspace->clock;
}

void brolly_workspace_note_end(brolly_workspace_t* workspace, const brolly_queue_t* queue,
                               uint64_t mark, brolly_timepoint_t end) {
  brolly_mutex_lock(&workspace->mutex);
  for (brolly_link_t* link = workspace->resting.first; link; link = link->next) {
    space_t* space = space_of(link);
    if (space->queue != queue || space->mark > mark) continue;
    set_user(space, end.semaphore ? space->queue : NULL, end);
  }
  brolly_mutex_unlock(&workspace->mutex);
}

void brolly_workspace_share_weights(brolly_workspace_t* workspace) {
  workspace->shares_weights = true;
}

brolly_weight_index_t* brolly_workspace_weights(brolly_workspace_t* workspace) {
  return workspace->shares_weights ? &workspace->weights : NULL;
}
