#include "src/ep/shared_device.h"

#include <stdlib.h>

#include "src/base/thread.h"
#include "src/runtime/direct.h"
#include "src/runtime/loans.h"

// A caller that never waits for its stream gives no news of progress. We wait past this many freed
// blocks, or when they have so many more bytes than the tensors in use.
#define MAX_RETIRED_BLOCKS 4096
#define RETIRED_SLACK_BYTES ((uint64_t)32 << 20)
// What each default pool keeps for the other sessions when one ends.
#define SPARE_BYTES ((uint64_t)32 << 20)

#define IDLE UINT64_MAX

typedef struct pending_run_t {
  const brolly_model_t* model;
  brolly_run_t* run;
  uint64_t mark;
} pending_run_t;

// All but the first three fields are guarded by the device's mutex.
struct brolly_stream_t {
  brolly_shared_device_t* device;
  brolly_queue_t* queue;
  const void* native;
  brolly_stream_t* next;
  uint64_t newest_work;
  uint64_t oldest_unfinished_work;  // or IDLE
  pending_run_t* runs;              // at most one a model, oldest first
  size_t run_count;
  size_t run_capacity;
};

typedef struct retired_block_t {
  void* memory;
  brolly_pool_t* pool;  // retained
  uint64_t bytes;
  uint64_t mark;
} retired_block_t;

struct brolly_shared_device_t {
  brolly_device_info_t info;
  // Guarded by devices_mutex.
  brolly_shared_device_t* next;
  size_t references;

  brolly_mutex_t mutex;  // guards the rest
  brolly_queue_t* queue;
  brolly_stream_t* streams;
  int guest_count;
  int session_count;      // guests included
  uint64_t clock;         // counts the work noted on all streams; marks are its values
  uint64_t tensor_bytes;  // allocated and not freed
  uint64_t retired_bytes;
  size_t first_retired;
  size_t retired_count;
  retired_block_t retired[MAX_RETIRED_BLOCKS];  // a ring, oldest first
};

static brolly_mutex_t devices_mutex;
static brolly_shared_device_t* devices;

brolly_status_t brolly_shared_device_acquire(const brolly_device_info_t* info,
                                             brolly_shared_device_t** out_device) {
  brolly_mutex_lock(&devices_mutex);
  brolly_shared_device_t* device = devices;
  while (device &&
         (device->info.backend != info->backend || device->info.device_id != info->device_id)) {
    device = device->next;
  }
  if (!device) {
    device = calloc(1, sizeof(*device));
    if (device) {
      device->info = *info;
      device->next = devices;
      devices = device;
    }
  }
  if (device) ++device->references;
  brolly_mutex_unlock(&devices_mutex);
  *out_device = device;
  return device ? NULL : brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a device");
}

void brolly_shared_device_release(brolly_shared_device_t* device) {
  if (!device) return;
  brolly_mutex_lock(&devices_mutex);
  bool last = --device->references == 0;
  if (last) {
    brolly_shared_device_t** link = &devices;
    while (*link != device) link = &(*link)->next;
    *link = device->next;
  }
  brolly_mutex_unlock(&devices_mutex);
  if (!last) return;
  brolly_queue_release(device->queue);
  free(device);
}

const brolly_device_info_t* brolly_shared_device_info(const brolly_shared_device_t* device) {
  return &device->info;
}

// The queue holds the only reference to the opened device.
static brolly_status_t open_locked(brolly_shared_device_t* device) {
  if (device->queue) return NULL;
  brolly_device_desc_t desc = {
      .size = sizeof(desc), .backend = device->info.backend, .device_id = device->info.device_id};
  brolly_queue_desc_t queue_desc = {.size = sizeof(queue_desc), .cpu_threads = 1};
  brolly_device_t* opened = NULL;
  BROLLY_TRY(brolly_device_open(&desc, &opened));
  brolly_status_t status = brolly_queue_create(opened, &queue_desc, &device->queue);
  brolly_device_release(opened);
  return status;
}

brolly_status_t brolly_shared_device_open(brolly_shared_device_t* device,
                                          brolly_queue_t** out_queue) {
  brolly_mutex_lock(&device->mutex);
  brolly_status_t status = open_locked(device);
  *out_queue = device->queue;
  brolly_mutex_unlock(&device->mutex);
  return status;
}

static void note_work_locked(brolly_stream_t* stream) {
  stream->newest_work = ++stream->device->clock;
  if (stream->oldest_unfinished_work == IDLE) stream->oldest_unfinished_work = stream->newest_work;
}

static void note_guests_locked(brolly_shared_device_t* device) {
  if (!device->guest_count) return;
  for (brolly_stream_t* stream = device->streams; stream; stream = stream->next) {
    note_work_locked(stream);
  }
}

void brolly_shared_device_count_guests(brolly_shared_device_t* device, int change) {
  brolly_mutex_lock(&device->mutex);
  note_guests_locked(device);
  device->guest_count += change;
  brolly_mutex_unlock(&device->mutex);
  if (change > 0) brolly_shared_device_join(device);
  if (change < 0) brolly_shared_device_leave(device, true);
}

static void reclaim_locked(brolly_shared_device_t* device) {
  uint64_t oldest = IDLE;
  for (const brolly_stream_t* stream = device->streams; stream; stream = stream->next) {
    if (stream->oldest_unfinished_work < oldest) oldest = stream->oldest_unfinished_work;
  }
  while (device->retired_count && device->retired[device->first_retired].mark < oldest) {
    const retired_block_t* block = &device->retired[device->first_retired];
    brolly_pool_take_back(block->pool, block->memory);
    brolly_pool_release(block->pool);
    device->retired_bytes -= block->bytes;
    device->first_retired = (device->first_retired + 1) % MAX_RETIRED_BLOCKS;
    --device->retired_count;
  }
}

// A stream that cannot be finished belongs to a lost device, which touches no memory either.
static brolly_status_t finish_locked(brolly_shared_device_t* device) {
  brolly_status_t status = NULL;
  for (brolly_stream_t* stream = device->streams; stream; stream = stream->next) {
    if (stream->oldest_unfinished_work == IDLE) continue;
    status = brolly_status_join(status, brolly_direct_finish(stream->queue));
    stream->oldest_unfinished_work = IDLE;
  }
  reclaim_locked(device);
  return status;
}

brolly_status_t brolly_shared_device_finish(brolly_shared_device_t* device) {
  brolly_mutex_lock(&device->mutex);
  note_guests_locked(device);
  brolly_status_t status = finish_locked(device);
  brolly_mutex_unlock(&device->mutex);
  return status;
}

static brolly_status_t allocate_locked(brolly_shared_device_t* device, brolly_pool_t* pool,
                                       size_t bytes, void** out_memory) {
  uint64_t allowed = device->tensor_bytes + RETIRED_SLACK_BYTES;
  if (device->retired_bytes > allowed && device->retired_bytes - allowed > bytes) {
    BROLLY_TRY(finish_locked(device));
  }
  brolly_status_t status = brolly_pool_lend(pool, bytes, out_memory);
  if (status && device->retired_count) {
    brolly_status_free(status);
    BROLLY_TRY(finish_locked(device));
    status = brolly_pool_lend(pool, bytes, out_memory);
  }
  if (!status) device->tensor_bytes += brolly_pool_loan_bytes(pool, *out_memory);
  return status;
}

brolly_status_t brolly_shared_device_allocate(brolly_shared_device_t* device, brolly_pool_t* pool,
                                              size_t bytes, void** out_memory) {
  brolly_mutex_lock(&device->mutex);
  brolly_status_t status = allocate_locked(device, pool, bytes, out_memory);
  brolly_mutex_unlock(&device->mutex);
  return status;
}

void brolly_shared_device_free(brolly_shared_device_t* device, brolly_pool_t* pool, void* memory) {
  uint64_t bytes = brolly_pool_loan_bytes(pool, memory);
  brolly_pool_retain(pool);
  brolly_mutex_lock(&device->mutex);
  note_guests_locked(device);
  if (device->retired_count == MAX_RETIRED_BLOCKS) brolly_status_free(finish_locked(device));
  size_t place = (device->first_retired + device->retired_count++) % MAX_RETIRED_BLOCKS;
  device->retired[place] = (retired_block_t){memory, pool, bytes, device->clock};
  device->tensor_bytes -= bytes;
  device->retired_bytes += bytes;
  reclaim_locked(device);
  brolly_mutex_unlock(&device->mutex);
}

void brolly_shared_device_collect(brolly_shared_device_t* device) {
  brolly_mutex_lock(&device->mutex);
  if (device->retired_count) brolly_status_free(finish_locked(device));
  brolly_mutex_unlock(&device->mutex);
}

static void drain_locked(const brolly_shared_device_t* device, uint64_t spare_bytes) {
  for (int kind = 0; device->queue && kind < BROLLY_MEMORY_KIND_COUNT; ++kind) {
    brolly_pool_t* pool = NULL;
    brolly_status_free(brolly_pool_default(brolly_queue_device(device->queue), kind, &pool));
    brolly_pool_drain(pool, spare_bytes);
    brolly_pool_release(pool);
  }
}

void brolly_shared_device_drain(brolly_shared_device_t* device) {
  brolly_mutex_lock(&device->mutex);
  drain_locked(device, 0);
  brolly_mutex_unlock(&device->mutex);
}

void brolly_shared_device_shrink(brolly_shared_device_t* device) {
  brolly_mutex_lock(&device->mutex);
  if (device->queue) brolly_workspaces_trim(brolly_queue_device(device->queue));
  drain_locked(device, 0);
  brolly_mutex_unlock(&device->mutex);
}

void brolly_shared_device_join(brolly_shared_device_t* device) {
  brolly_mutex_lock(&device->mutex);
  ++device->session_count;
  brolly_mutex_unlock(&device->mutex);
}

void brolly_shared_device_leave(brolly_shared_device_t* device, bool had_joined) {
  brolly_mutex_lock(&device->mutex);
  device->session_count -= had_joined;
  drain_locked(device, device->session_count ? SPARE_BYTES : 0);
  brolly_mutex_unlock(&device->mutex);
}

static void detach_run_locked(brolly_stream_t* stream, const brolly_model_t* model) {
  size_t kept = 0;
  for (size_t i = 0; i < stream->run_count; ++i) {
    if (stream->runs[i].model == model) {
      brolly_run_detach(stream->runs[i].run);
    } else {
      stream->runs[kept++] = stream->runs[i];
    }
  }
  stream->run_count = kept;
}

void brolly_shared_device_detach_runs(brolly_shared_device_t* device, const brolly_model_t* model) {
  brolly_mutex_lock(&device->mutex);
  for (brolly_stream_t* stream = device->streams; stream; stream = stream->next) {
    detach_run_locked(stream, model);
  }
  brolly_mutex_unlock(&device->mutex);
}

brolly_status_t brolly_stream_create(brolly_shared_device_t* device, brolly_stream_t** out_stream) {
  brolly_queue_t* queue = NULL;
  BROLLY_TRY(brolly_shared_device_open(device, &queue));
  BROLLY_TRY(brolly_queue_create(brolly_queue_device(queue), NULL, &queue));
  brolly_stream_t* stream = malloc(sizeof(*stream));
  if (!stream) {
    brolly_queue_release(queue);
    return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a stream");
  }
  brolly_mutex_lock(&device->mutex);
  *stream = (brolly_stream_t){.device = device,
                              .queue = queue,
                              .native = brolly_queue_native_stream(queue),
                              .next = device->streams,
                              .oldest_unfinished_work = IDLE};
  device->streams = stream;
  brolly_mutex_unlock(&device->mutex);
  *out_stream = stream;
  return NULL;
}

void brolly_stream_destroy(brolly_stream_t* stream) {
  if (!stream) return;
  brolly_shared_device_t* device = stream->device;
  brolly_status_free(brolly_stream_finish(stream));
  brolly_mutex_lock(&device->mutex);
  brolly_stream_t** link = &device->streams;
  while (*link != stream) link = &(*link)->next;
  *link = stream->next;
  reclaim_locked(device);
  brolly_mutex_unlock(&device->mutex);
  brolly_queue_release(stream->queue);
  free(stream->runs);
  free(stream);
}

brolly_stream_t* brolly_stream_find(brolly_shared_device_t* device, const void* native_stream) {
  if (!native_stream) return NULL;
  brolly_mutex_lock(&device->mutex);
  brolly_stream_t* stream = device->streams;
  while (stream && stream->native != native_stream) stream = stream->next;
  brolly_mutex_unlock(&device->mutex);
  return stream;
}

brolly_queue_t* brolly_stream_queue(const brolly_stream_t* stream) {
  return stream->queue;
}

void brolly_stream_note_work(brolly_stream_t* stream) {
  brolly_mutex_lock(&stream->device->mutex);
  note_work_locked(stream);
  brolly_mutex_unlock(&stream->device->mutex);
}

uint64_t brolly_stream_mark(brolly_stream_t* stream) {
  brolly_mutex_lock(&stream->device->mutex);
  uint64_t mark = stream->newest_work;
  brolly_mutex_unlock(&stream->device->mutex);
  return mark;
}

static void note_finished_locked(brolly_stream_t* stream, uint64_t mark) {
  if (stream->oldest_unfinished_work > mark) return;
  stream->oldest_unfinished_work = stream->newest_work > mark ? mark + 1 : IDLE;
  reclaim_locked(stream->device);
}

void brolly_stream_note_finished(brolly_stream_t* stream, uint64_t mark) {
  brolly_mutex_lock(&stream->device->mutex);
  note_finished_locked(stream, mark);
  brolly_mutex_unlock(&stream->device->mutex);
}

static void keep_run_locked(brolly_stream_t* stream, const brolly_model_t* model,
                            brolly_run_t* run) {
  if (stream->run_count == stream->run_capacity) {
    size_t capacity = 2 * stream->run_capacity + 4;
    pending_run_t* runs = realloc(stream->runs, capacity * sizeof(*runs));
    if (!runs) {
      brolly_run_detach(run);
      return;
    }
    stream->runs = runs;
    stream->run_capacity = capacity;
  }
  stream->runs[stream->run_count++] = (pending_run_t){model, run, stream->newest_work};
}

brolly_status_t brolly_stream_run(brolly_stream_t* stream, brolly_model_t* model,
                                  const brolly_run_request_t* request) {
  brolly_mutex_t* mutex = &stream->device->mutex;
  // An earlier run is still here if nobody waited for it. Its faults pass to a later one.
  brolly_mutex_lock(mutex);
  detach_run_locked(stream, model);
  brolly_mutex_unlock(mutex);

  brolly_run_t* run = NULL;
  BROLLY_TRY(brolly_model_submit(model, request, &run));
  brolly_mutex_lock(mutex);
  note_work_locked(stream);
  keep_run_locked(stream, model, run);
  brolly_mutex_unlock(mutex);
  return NULL;
}

// Lets go of the mutex while it waits.
static brolly_status_t wait_locked(brolly_stream_t* stream) {
  if (stream->device->guest_count) note_work_locked(stream);
  if (stream->oldest_unfinished_work == IDLE) return NULL;
  uint64_t mark = stream->newest_work;
  brolly_mutex_unlock(&stream->device->mutex);
  brolly_status_t status = brolly_direct_finish(stream->queue);
  brolly_mutex_lock(&stream->device->mutex);
  note_finished_locked(stream, mark);
  return status;
}

brolly_status_t brolly_stream_wait(brolly_stream_t* stream) {
  brolly_mutex_lock(&stream->device->mutex);
  brolly_status_t status = wait_locked(stream);
  brolly_mutex_unlock(&stream->device->mutex);
  return status;
}

brolly_status_t brolly_stream_finish(brolly_stream_t* stream) {
  brolly_mutex_t* mutex = &stream->device->mutex;
  brolly_mutex_lock(mutex);
  uint64_t mark = stream->newest_work;
  brolly_status_t status = wait_locked(stream);
  size_t kept = 0;
  for (size_t i = 0; i < stream->run_count; ++i) {
    if (stream->runs[i].mark <= mark) {
      status = brolly_status_join(status, brolly_run_finish(stream->runs[i].run));
    } else {
      stream->runs[kept++] = stream->runs[i];
    }
  }
  stream->run_count = kept;
  brolly_mutex_unlock(mutex);
  return status;
}
