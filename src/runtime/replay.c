#include "src/runtime/replay.h"

#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/base/counters.h"
#include "src/base/features.h"
#include "src/runtime/direct.h"
#include "src/runtime/scheduler.h"

#define MAX_RECORDINGS 6
// A shorter list is launched as quickly without a graph.
#define MIN_GRAPH_LAUNCHES 4
// The most launches that may run directly in front of a graph.
#define MAX_LEAD 8
// After this many runs in a row that patch an early node, the graph is rebuilt to start later.
#define PATIENCE 3
// Where patches take memory, a graph is rebuilt once they have taken this much.
#define MAX_PATCH_BYTES ((size_t)1 << 20)
// HIP adds hidden arguments to each launch's own, and aligns them.
#define PATCH_OVERHEAD_BYTES 256

// A list as it last ran. Launches from `lead` on are in the graph, if there is one.
typedef struct recording_t {
  brolly_launch_t* launches;
  size_t count;
  size_t lead;
  void* graph;
  bool graph_refused;
  int early_patches;
  size_t patch_bytes;
  uint64_t last_run;
} recording_t;

struct brolly_replay_t {
  brolly_device_t* device;
  uint64_t runs;
  recording_t* previous;  // holds the previous run's list, if any does
  recording_t recordings[MAX_RECORDINGS];
};

// A list to run, and where it may differ from a recording.
typedef struct run_t {
  const brolly_launch_t* launches;
  size_t count;
  const uint32_t* suspects;  // NULL for all
  size_t suspect_count;
} run_t;

typedef struct difference_t {
  size_t launches;  // SIZE_MAX if the recording cannot serve the run
  size_t lead;      // one past the last early launch that differs
} difference_t;

brolly_status_t brolly_replay_create(brolly_device_t* device, brolly_replay_t** out_replay) {
  *out_replay = calloc(1, sizeof(**out_replay));
  if (!*out_replay) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_device_retain(device);
  (*out_replay)->device = device;
  return NULL;
}

static void drop_graph(const brolly_device_t* device, recording_t* recording) {
  if (recording->graph) device->driver->destroy_graph(device->context, recording->graph);
  recording->graph = NULL;
}

void brolly_replay_destroy(brolly_replay_t* replay) {
  if (!replay || brolly_process_forked()) return;
  for (int i = 0; i < MAX_RECORDINGS; i++) {
    drop_graph(replay->device, &replay->recordings[i]);
    free(replay->recordings[i].launches);
  }
  brolly_device_release(replay->device);
  free(replay);
}

static size_t launch_bytes(const brolly_launch_t* launch) {
  return offsetof(brolly_launch_t, arguments) + launch->argument_bytes;
}

static bool differs(const brolly_launch_t* recorded, const brolly_launch_t* launch) {
  return memcmp((const char*)recorded, (const char*)launch, launch_bytes(launch)) != 0;
}

static size_t suspect(const run_t* run, size_t i) {
  return run->suspects ? run->suspects[i] : i;
}

static difference_t compare(const recording_t* recording, const run_t* run) {
  const difference_t unusable = {SIZE_MAX};
  if (recording->count != run->count) return unusable;
  size_t early = brolly_min(MAX_LEAD, run->count - MIN_GRAPH_LAUNCHES);
  difference_t difference = {0};
  for (size_t i = 0; i < run->suspect_count; i++) {
    size_t index = suspect(run, i);
    const brolly_launch_t* recorded = &recording->launches[index];
    if (recorded->function != run->launches[index].function) return unusable;
    if (!differs(recorded, &run->launches[index])) continue;
    if (index < early) difference.lead = brolly_max(difference.lead, index + 1);
    difference.launches++;
  }
  return difference;
}

// The device idles while nodes are patched, but not while kernels are launched one by one.
static bool is_close(difference_t difference, const run_t* run) {
  return difference.launches <= (size_t)brolly_max(run->count / 4, MAX_LEAD / 2);
}

// A recording with the same functions and no graph is replaced first, so that lists which never
// repeat do not push graphs out; then the one that ran longest ago.
static recording_t* choose_victim(brolly_replay_t* replay, const run_t* run) {
  recording_t* victim = replay->recordings;
  for (recording_t* other = replay->recordings; other < replay->recordings + MAX_RECORDINGS;
       other++) {
    if (!other->graph && compare(other, run).launches != SIZE_MAX) return other;
    if (other->last_run < victim->last_run) victim = other;
  }
  return victim;
}

static brolly_status_t run_and_record(brolly_replay_t* replay, brolly_queue_t* queue,
                                      const run_t* run) {
  recording_t* recording = choose_victim(replay, run);
  if (recording->graph) BROLLY_TRY(brolly_direct_finish(queue));
  drop_graph(replay->device, recording);
  BROLLY_TRY(brolly_direct_launch(queue, run->launches, run->count));
  brolly_launch_t* copy = recording->launches;
  if (recording->count != run->count) {
    free(copy);
    copy = calloc(run->count, sizeof(*copy));
  }
  *recording = (recording_t){copy, copy ? run->count : 0, .last_run = replay->runs};
  if (!copy) return NULL;
  for (size_t i = 0; i < run->count; i++) {
    memcpy(&copy[i], &run->launches[i], launch_bytes(&run->launches[i]));
  }
  replay->previous = recording;
  return NULL;
}

// Brings the recording and its graph up to date with the run.
static brolly_status_t update(brolly_queue_t* queue, recording_t* recording, const run_t* run) {
  const brolly_device_t* device = queue->device;
  for (size_t i = 0; i < run->suspect_count; i++) {
    size_t index = suspect(run, i);
    const brolly_launch_t* launch = &run->launches[index];
    if (!differs(&recording->launches[index], launch)) continue;
    if (recording->graph && index >= recording->lead) {
      BROLLY_TRY(device->driver->patch_graph(device->context, queue->stream, recording->graph,
                                             index - recording->lead, launch));
      brolly_count(BROLLY_COUNTER_GRAPH_PATCHES, 1);
      recording->patch_bytes += launch->argument_bytes + PATCH_OVERHEAD_BYTES;
    }
    memcpy(&recording->launches[index], launch, launch_bytes(launch));
  }
  return NULL;
}

// A graph only saves time, so a driver that refuses one gets plain launches.
static void build_graph(brolly_device_t* device, recording_t* recording, size_t lead) {
  brolly_status_t status = BROLLY_CALL_WITH_ROOM(
      device, build_graph, recording->launches + lead, recording->count - lead,
      brolly_direct_launch_mode(device), &recording->graph);
  if (!status) brolly_count(BROLLY_COUNTER_GRAPH_BUILDS, 1);
  recording->graph_refused = status != NULL;
  recording->lead = lead;
  recording->early_patches = 0;
  recording->patch_bytes = 0;
  brolly_status_free(status);
}

static brolly_status_t run_again(brolly_replay_t* replay, brolly_queue_t* queue,
                                 recording_t* recording, const run_t* run, size_t lead) {
  brolly_device_t* device = replay->device;
  recording->last_run = replay->runs;
  recording->early_patches = lead > recording->lead ? recording->early_patches + 1 : 0;
  bool is_bloated =
      device->context->patches_take_memory && recording->patch_bytes > MAX_PATCH_BYTES;
  if (recording->graph && (recording->early_patches >= PATIENCE || is_bloated)) {
    BROLLY_TRY(brolly_direct_finish(queue));
    drop_graph(device, recording);
  }
  BROLLY_TRY(brolly_device_watch(device, update(queue, recording, run)));
  replay->previous = recording;
  if (!recording->graph && !recording->graph_refused) build_graph(device, recording, lead);
  if (!recording->graph) return brolly_direct_launch(queue, run->launches, run->count);
  BROLLY_TRY(brolly_direct_launch(queue, run->launches, recording->lead));
  brolly_count(BROLLY_COUNTER_LAUNCHES, run->count - recording->lead);
  brolly_count(BROLLY_COUNTER_GRAPH_REPLAYS, 1);
  return brolly_device_watch(
      device, device->driver->launch_graph(device->context, queue->stream, recording->graph));
}

brolly_status_t brolly_replay_run(brolly_replay_t* replay, brolly_queue_t* queue,
                                  const brolly_launch_t* launches, size_t count,
                                  const uint32_t* changed, size_t changed_count) {
  recording_t* previous = replay->previous;
  replay->previous = NULL;
  if (!replay->device->driver->build_graph || count < MIN_GRAPH_LAUNCHES ||
      replay->device->disabled_features & BROLLY_FEATURE_REPLAY) {
    return brolly_direct_launch(queue, launches, count);
  }
  BROLLY_TRY(brolly_direct_begin(queue));
  replay->runs++;
  if (previous && changed) {
    run_t run = {launches, count, changed, changed_count};
    difference_t difference = compare(previous, &run);
    if (is_close(difference, &run))
      return run_again(replay, queue, previous, &run, difference.lead);
  }
  run_t run = {launches, count, NULL, count};
  recording_t* closest = NULL;
  difference_t least = {SIZE_MAX};
  for (recording_t* other = replay->recordings; other < replay->recordings + MAX_RECORDINGS;
       other++) {
    difference_t difference = compare(other, &run);
    if (difference.launches >= least.launches) continue;
    closest = other;
    least = difference;
  }
  return closest && is_close(least, &run) ? run_again(replay, queue, closest, &run, least.lead)
                                          : run_and_record(replay, queue, &run);
}
