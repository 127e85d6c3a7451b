// Runs lists of launches, and makes lists that come again cheap.
//
// A new list is launched directly. When it comes again, with few launches changed, it becomes a
// graph, of which later runs patch only what differs. A few graphs are kept. Not thread-safe.
#ifndef BROLLY_RUNTIME_REPLAY_H_
#define BROLLY_RUNTIME_REPLAY_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/queue.h"
#include "src/base/launch.h"
#include "src/base/status.h"

typedef struct brolly_replay_t brolly_replay_t;

brolly_status_t brolly_replay_create(brolly_device_t* device, brolly_replay_t** out_replay);

// Its runs must have finished. Accepts NULL.
void brolly_replay_destroy(brolly_replay_t* replay);

// Does what brolly_direct_launch does. `changed` lists, in any order, every launch that may differ
// from this replay's previous run, or is NULL if any may; with a list, a run that repeats costs
// time only for those. A run on another queue than the previous one's starts after that one ended:
// the caller sees to it.
brolly_status_t brolly_replay_run(brolly_replay_t* replay, brolly_queue_t* queue,
                                  const brolly_launch_t* launches, size_t count,
                                  const uint32_t* changed, size_t changed_count);

#endif  // BROLLY_RUNTIME_REPLAY_H_
