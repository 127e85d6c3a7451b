#include "src/ep/session_memory.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "src/base/thread.h"
#include "src/runtime/loans.h"

struct brolly_session_memory_t {
  brolly_shared_device_t* device;
  uint64_t limit_bytes;
  brolly_precision_t precision;
  atomic_size_t references;

  brolly_mutex_t mutex;           // guards the rest, which is made on first use
  brolly_pool_t* capped_pool;     // only with a limit
  brolly_workspace_t* workspace;  // until the session is closed
};

brolly_status_t brolly_session_memory_create(brolly_shared_device_t* device, uint64_t limit_bytes,
                                             brolly_precision_t precision,
                                             brolly_session_memory_t** out_memory) {
  *out_memory = malloc(sizeof(**out_memory));
  if (!*out_memory) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a session");
  **out_memory = (brolly_session_memory_t){device, limit_bytes, precision, .references = 1};
  return NULL;
}

brolly_session_memory_t* brolly_session_memory_retain(brolly_session_memory_t* memory) {
  atomic_fetch_add(&memory->references, 1);
  return memory;
}

void brolly_session_memory_release(brolly_session_memory_t* memory) {
  if (!memory || atomic_fetch_sub(&memory->references, 1) != 1) return;
  brolly_pool_release(memory->capped_pool);
  free(memory);
}

void brolly_session_memory_close(brolly_session_memory_t* memory) {
  if (!memory) return;
  brolly_mutex_lock(&memory->mutex);
  bool had_joined = memory->workspace != NULL;
  brolly_workspace_release(memory->workspace);
  memory->workspace = NULL;
  brolly_pool_drain(memory->capped_pool, 0);
  brolly_mutex_unlock(&memory->mutex);
  brolly_shared_device_leave(memory->device, had_joined);
  brolly_session_memory_release(memory);
}

// Makes the capped pool, if the session is to have one.
static brolly_status_t open_locked(brolly_session_memory_t* memory, brolly_device_t** out_device) {
  brolly_queue_t* queue = NULL;
  BROLLY_TRY(brolly_shared_device_open(memory->device, &queue));
  *out_device = brolly_queue_device(queue);
  if (!memory->limit_bytes || memory->capped_pool) return NULL;
  brolly_pool_desc_t desc = {
      .size = sizeof(desc), .kind = BROLLY_MEMORY_DEVICE, .max_bytes = memory->limit_bytes};
  return brolly_pool_create(*out_device, &desc, &memory->capped_pool);
}

brolly_status_t brolly_session_memory_pool(brolly_session_memory_t* memory,
                                           brolly_pool_t** out_pool) {
  brolly_device_t* device = NULL;
  brolly_mutex_lock(&memory->mutex);
  brolly_status_t status = open_locked(memory, &device);
  *out_pool = status ? NULL : memory->capped_pool;
  brolly_mutex_unlock(&memory->mutex);
  brolly_pool_retain(*out_pool);
  if (status || *out_pool) return status;
  return brolly_pool_default(device, BROLLY_MEMORY_DEVICE, out_pool);
}

static void collect(void* device) {
  brolly_shared_device_collect(device);
}

static brolly_status_t make_workspace_locked(brolly_session_memory_t* memory) {
  brolly_workspace_desc_t desc = {
      .precision = memory->precision, .collect = collect, .context = memory->device};
  BROLLY_TRY(open_locked(memory, &desc.device));
  desc.pool = memory->capped_pool;
  BROLLY_TRY(brolly_workspace_create(&desc, &memory->workspace));
  brolly_shared_device_join(memory->device);
  return NULL;
}

brolly_status_t brolly_session_memory_workspace(brolly_session_memory_t* memory, bool among_several,
                                                brolly_workspace_t** out_workspace) {
  brolly_mutex_lock(&memory->mutex);
  among_several |= memory->workspace != NULL;
  brolly_status_t status = memory->workspace ? NULL : make_workspace_locked(memory);
  if (!status && among_several) brolly_workspace_share_weights(memory->workspace);
  *out_workspace = memory->workspace;
  brolly_mutex_unlock(&memory->mutex);
  return status;
}

void brolly_session_memory_shrink(brolly_session_memory_t* memory) {
  brolly_mutex_lock(&memory->mutex);
  if (memory->workspace) brolly_workspace_trim(memory->workspace);
  brolly_pool_drain(memory->capped_pool, 0);
  brolly_mutex_unlock(&memory->mutex);
  brolly_shared_device_drain(memory->device);
}
