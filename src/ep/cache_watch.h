// Notices a decoder whose cache lives in host memory, which makes it many times slower.
#ifndef BROLLY_EP_CACHE_WATCH_H_
#define BROLLY_EP_CACHE_WATCH_H_

#include <stdatomic.h>

#include "src/ep/ort.h"

// Follows one session's copies. A zeroed watch is ready; any thread may use it.
typedef struct brolly_cache_watch_t {
  _Atomic(const void*) last_download;
  atomic_size_t last_download_bytes;
  atomic_uint round_trips;
} brolly_cache_watch_t;

// Takes each copy that a run makes to or from pageable memory, and warns once. A cache shows as a
// tensor of rank 4 that one run brings to the host and the next takes back.
void brolly_cache_watch_note(brolly_cache_watch_t* watch, const brolly_ort_t* ort,
                             const OrtLogger* logger, const OrtValue* host_tensor, bool is_upload);

#endif  // BROLLY_EP_CACHE_WATCH_H_
