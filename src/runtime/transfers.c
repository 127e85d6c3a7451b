#include "src/runtime/transfers.h"

#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"

// Larger chunks measured slower: they fall out of the cache between the read and the upload.
#define SLOT_BYTES ((size_t)1 << 20)
#define MIN_CHUNK_BYTES ((size_t)128 << 10)
#define SLOTS_PER_THREAD 2

typedef struct slot_t {
  char* memory;
  void* event;
  bool in_use;  // by a copy that the event follows
} slot_t;

typedef struct mover_t {
  struct brolly_transfers_t* transfers;
  brolly_thread_t* thread;
  slot_t slots[SLOTS_PER_THREAD];
  unsigned turn;
} mover_t;

typedef struct job_t {
  brolly_link_t link;
  const brolly_transfer_t* transfer;
  size_t chunk_bytes;
  size_t next_range;
  uint64_t next_offset;
  bool listed;
  size_t chunks_in_hand;
  brolly_status_t status;
  brolly_condition_t finished;
} job_t;

typedef struct brolly_transfers_t {
  brolly_device_t* device;
  void* staging;
  brolly_mutex_t lock;
  brolly_condition_t wake;
  brolly_list_t jobs;
  bool stopping;
  mover_t movers[];
} brolly_transfers_t;

static brolly_status_t access_file(const brolly_file_range_t* chunk, void* host, bool writing) {
  const brolly_file_t* file = chunk->file;
  if (!file->path) {
    char* contents = file->memory + chunk->offset;
    memmove(writing ? contents : host, writing ? host : contents, chunk->bytes);
    return NULL;
  }
  brolly_status_t status = writing
                               ? brolly_os_write(file->handle, chunk->offset, host, chunk->bytes)
                               : brolly_os_read(file->handle, chunk->offset, host, chunk->bytes);
  return brolly_status_prefix(status, "'%s'", file->path);
}

static brolly_status_t reclaim_slot(const brolly_device_t* device, slot_t* slot) {
  if (slot->in_use) BROLLY_TRY(device->driver->finish_event(device->context, slot->event));
  slot->in_use = false;
  return NULL;
}

static brolly_status_t copy_slot(const brolly_device_t* device, const brolly_transfer_t* transfer,
                                 slot_t* slot, const brolly_file_range_t* chunk) {
  const brolly_driver_t* driver = device->driver;
  BROLLY_TRY(transfer->writing
                 ? driver->copy(device->context, transfer->stream, BROLLY_DEVICE_TO_HOST,
                                slot->memory, chunk->memory, chunk->bytes)
                 : driver->copy(device->context, transfer->stream, BROLLY_HOST_TO_DEVICE,
                                chunk->memory, slot->memory, chunk->bytes));
  brolly_status_t status = driver->record_event(device->context, transfer->stream, slot->event);
  slot->in_use = !status;
  // With no event to say when the slot is free again, it has to be free now.
  return status ? brolly_status_join(status, driver->finish(device->context, transfer->stream))
                : NULL;
}

static brolly_status_t move_chunk(mover_t* mover, const brolly_transfer_t* transfer,
                                  const brolly_file_range_t* chunk) {
  if (transfer->cancelled && *transfer->cancelled) return brolly_status_from_code(BROLLY_CANCELLED);
  if (transfer->memory_on_host) return access_file(chunk, chunk->memory, transfer->writing);
  const brolly_device_t* device = mover->transfers->device;
  slot_t* slot = &mover->slots[mover->turn++ % SLOTS_PER_THREAD];
  BROLLY_TRY(reclaim_slot(device, slot));
  if (!transfer->writing) {
    BROLLY_TRY(access_file(chunk, slot->memory, false));
    return copy_slot(device, transfer, slot, chunk);
  }
  BROLLY_TRY(copy_slot(device, transfer, slot, chunk));
  BROLLY_TRY(reclaim_slot(device, slot));
  return access_file(chunk, slot->memory, true);
}

// False when the job has no chunk left.
static bool take_chunk(job_t* job, brolly_file_range_t* out_chunk) {
  const brolly_transfer_t* transfer = job->transfer;
  for (; !job->status && job->next_range < transfer->range_count; job->next_range++) {
    const brolly_file_range_t* range = &transfer->ranges[job->next_range];
    uint64_t done = job->next_offset;
    uint64_t bytes = brolly_min(range->bytes - done, job->chunk_bytes);
    job->next_offset = bytes ? done + bytes : 0;
    if (!bytes) continue;
    *out_chunk = (brolly_file_range_t){range->file, range->offset + done, bytes,
                                       (char*)range->memory + done};
    return true;
  }
  return false;
}

static void mover_main(void* context) {
  mover_t* mover = context;
  brolly_transfers_t* transfers = mover->transfers;
  brolly_mutex_lock(&transfers->lock);
  while (!transfers->stopping) {
    job_t* job = BROLLY_OWNER(transfers->jobs.first, job_t, link);
    if (!job) {
      brolly_condition_wait(&transfers->wake, &transfers->lock, UINT64_MAX);
      continue;
    }
    brolly_file_range_t chunk;
    if (take_chunk(job, &chunk)) {
      job->chunks_in_hand++;
      brolly_mutex_unlock(&transfers->lock);
      brolly_status_t status = move_chunk(mover, job->transfer, &chunk);
      brolly_mutex_lock(&transfers->lock);
      job->chunks_in_hand--;
      job->status = brolly_status_join(job->status, status);
    } else {
      brolly_list_pop(&transfers->jobs);
      job->listed = false;
    }
    if (!job->listed && !job->chunks_in_hand) brolly_condition_wake_all(&job->finished);
  }
  brolly_mutex_unlock(&transfers->lock);
}

void brolly_transfers_destroy(brolly_device_t* device) {
  brolly_transfers_t* transfers = device->transfers;
  if (!transfers) return;
  brolly_mutex_lock(&transfers->lock);
  transfers->stopping = true;
  brolly_condition_wake_all(&transfers->wake);
  brolly_mutex_unlock(&transfers->lock);
  for (uint32_t i = 0; i < device->transfer_threads; i++) {
    mover_t* mover = &transfers->movers[i];
    brolly_thread_join(mover->thread);
    for (slot_t* slot = mover->slots; slot < mover->slots + SLOTS_PER_THREAD; slot++) {
      if (slot->event) device->driver->destroy_event(device->context, slot->event);
    }
  }
  if (transfers->staging) {
    device->driver->free(device->context, BROLLY_MEMORY_HOST, transfers->staging);
  }
  free(transfers);
  device->transfers = NULL;
}

static brolly_status_t start_movers(brolly_device_t* device) {
  brolly_transfers_t* transfers =
      calloc(1, sizeof(*transfers) + device->transfer_threads * sizeof(mover_t));
  if (!transfers) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  transfers->device = device;
  device->transfers = transfers;
  if (!device->driver->synchronous) {
    BROLLY_TRY(brolly_device_allocate(device, BROLLY_MEMORY_HOST,
                                      device->transfer_threads * SLOT_BYTES * SLOTS_PER_THREAD,
                                      &transfers->staging));
  }
  for (uint32_t i = 0; i < device->transfer_threads; i++) {
    mover_t* mover = &transfers->movers[i];
    mover->transfers = transfers;
    for (int j = 0; transfers->staging && j < SLOTS_PER_THREAD; j++) {
      void* event;
      BROLLY_TRY(device->driver->create_event(device->context, false, &event));
      mover->slots[j] =
          (slot_t){(char*)transfers->staging + (i * SLOTS_PER_THREAD + j) * SLOT_BYTES, event};
    }
    BROLLY_TRY(brolly_thread_start("brolly-transfer", mover_main, mover, &mover->thread));
  }
  return NULL;
}

brolly_status_t brolly_transfers_prepare(brolly_device_t* device) {
  brolly_mutex_lock(&device->setup_lock);
  brolly_status_t status = device->transfers ? NULL : start_movers(device);
  if (status) brolly_transfers_destroy(device);
  brolly_mutex_unlock(&device->setup_lock);
  return status;
}

// A small transfer is cut finer, so that every thread has a part in it.
static size_t choose_chunk_bytes(const brolly_device_t* device, const brolly_transfer_t* transfer) {
  uint64_t enough = device->transfer_threads * SLOT_BYTES * SLOTS_PER_THREAD, total = 0;
  for (size_t i = 0; i < transfer->range_count && total < enough; i++) {
    total += transfer->ranges[i].bytes;
  }
  size_t bytes = SLOT_BYTES;
  for (; total < enough && bytes > MIN_CHUNK_BYTES; enough /= 2) bytes /= 2;
  return bytes;
}

brolly_status_t brolly_transfers_run(brolly_device_t* device, const brolly_transfer_t* transfer) {
  brolly_transfers_t* transfers = device->transfers;
  job_t job = {
      .transfer = transfer, .chunk_bytes = choose_chunk_bytes(device, transfer), .listed = true};
  brolly_mutex_lock(&transfers->lock);
  brolly_list_append(&transfers->jobs, &job.link);
  brolly_condition_wake_all(&transfers->wake);
  while (job.listed || job.chunks_in_hand) {
    brolly_condition_wait(&job.finished, &transfers->lock, UINT64_MAX);
  }
  brolly_mutex_unlock(&transfers->lock);
  return job.status;
}
