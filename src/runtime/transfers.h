// Moves data between files and memory on a device's transfer threads, in chunks.
//
// Each thread owns two pinned slots, and reads into one while the other is being uploaded.
#ifndef BROLLY_RUNTIME_TRANSFERS_H_
#define BROLLY_RUNTIME_TRANSFERS_H_

#include "src/base/os.h"
#include "src/runtime/device.h"
#include "src/runtime/direct.h"

struct brolly_file_t {
  brolly_object_t object;
  uint32_t access;
  bool sync;

  // A regular file has a path.
  char* path;
  brolly_os_handle_t handle;

  char* memory;
  uint64_t memory_bytes;
  brolly_release_callback_t release;
  void* release_context;
};

typedef struct brolly_transfer_t {
  const brolly_file_range_t* ranges;
  size_t range_count;
  bool writing;
  bool memory_on_host;
  void* stream;
  const atomic_bool* cancelled;  // may be NULL
} brolly_transfer_t;

// Checks a range against a file's access and, as far as that is known now, its length.
brolly_status_t brolly_file_check(const brolly_file_t* file, brolly_access_t access,
                                  uint64_t offset, uint64_t bytes);

// Starts the threads and pins their slots, unless that has been done.
brolly_status_t brolly_transfers_prepare(brolly_device_t* device);

// Returns when every chunk has been written, or has been read and its upload put on the stream.
// Transfers are served in order of arrival.
brolly_status_t brolly_transfers_run(brolly_device_t* device, const brolly_transfer_t* transfer);

void brolly_transfers_destroy(brolly_device_t* device);

#endif  // BROLLY_RUNTIME_TRANSFERS_H_
