#include "tests/fake/driver/stream.h"

#include <stdlib.h>
#include <string.h>

#include "src/drivers/gpu_api.h"
#include "tests/fake/driver/memory.h"

#define MAX_STREAMS 4096

// A place in a stream. Operations are numbered across all streams, and a stream's struct is reused
// but never freed, so a mark stays meaningful for ever.
typedef struct mark_t {
  struct stream_t* stream;
  uint64_t number;
} mark_t;

typedef enum operation_kind_t {
  RECORD,
  WAIT,
  COPY,
  FILL,
  LAUNCH,
  ACTION,
  FENCE_WAIT,
  FENCE_SIGNAL
} operation_kind_t;

typedef struct operation_t {
  struct operation_t* next;
  uint64_t number;
  operation_kind_t kind;
  void* owned;
  union {
    mark_t awaited;
    struct {
      void* target;
      const void* source;
      size_t size;
      bool target_is_pageable;
    } copy;
    struct {
      char* target;
      size_t width;
      size_t count;
      uint32_t value;
    } fill;
    struct {
      launch_t launch;
      uint32_t chain;
    } kernel;
    struct {
      void (*function)(allocation_t*);
      allocation_t* allocation;
    } action;
    struct {
      void* handle;
      uint64_t value;
    } fence;
  };
} operation_t;

typedef struct stream_t {
  operation_t* first;
  operation_t* last;
  int device;
  bool alive;
  bool paused;
} stream_t;

typedef struct event_t {
  mark_t mark;
  int device;
  bool has_timing;
  uint32_t polls_to_fail;
} event_t;

static stream_t streams[MAX_STREAMS];
static uint32_t stream_count;
static uint64_t operation_count;
static uint32_t chain_count;
static bool all_paused;

// NULL if there is no room.
static stream_t* add_stream(void) {
  uint32_t index = 0;
  while (index < stream_count && (streams[index].alive || streams[index].first)) ++index;
  if (index == MAX_STREAMS) return NULL;
  if (index == stream_count) ++stream_count;
  streams[index] = (stream_t){.device = current_device, .alive = true};
  return &streams[index];
}

// The default stream holds only what other libraries put there, and no stream waits for it unasked.
static stream_t* stream_of(void* handle) {
  static stream_t* default_streams[FAKE_MAX_DEVICES];
  if (handle) return object_of(STREAM, handle);
  if (current_device < 0) misuse("this thread has no current context");
  if (!default_streams[current_device]) default_streams[current_device] = add_stream();
  if (!default_streams[current_device]) misuse("there is no room for the default stream");
  return default_streams[current_device];
}

result_t create_stream(void** out_stream, unsigned flags) {
  if (flags != BROLLY_GPU_STREAM_NON_BLOCKING) misuse("only non-blocking streams are modelled");
  stream_t* stream = has_room_for_object() ? add_stream() : NULL;
  if (!stream) return OUT_OF_MEMORY;
  *out_stream = create_handle(STREAM, stream);
  return SUCCESS;
}

result_t destroy_stream(void* handle) {
  stream_t* stream = destroy_handle(STREAM, handle);
  stream->alive = stream->paused = false;
  return SUCCESS;
}

void pause_stream(void* handle, bool paused) {
  if (handle) {
    ((stream_t*)object_of(STREAM, handle))->paused = paused;
  } else {
    all_paused = paused;
  }
}

static void run_copy(const operation_t* operation) {
  void* target = operation->copy.target;
  const void* source = operation->copy.source;
  size_t size = operation->copy.size;
  if ((operation->copy.target_is_pageable || arena.reach((uintptr_t)target, size)) &&
      (operation->owned || arena.reach((uintptr_t)source, size))) {
    memcpy(target, source, size);
  } else {
    lose_device("a copy runs on memory that is freed, not yet allocated or another device's");
  }
}

static void run_fill(const operation_t* operation) {
  char* target = operation->fill.target;
  size_t size = operation->fill.width * operation->fill.count;
  if (!arena.reach((uintptr_t)target, size)) {
    lose_device("a fill runs on memory that is freed, not yet allocated or another device's");
    return;
  }
  memcpy(target, &operation->fill.value, operation->fill.width);
  for (size_t done = operation->fill.width; done < size; done *= 2) {
    memcpy(target + done, target, done < size - done ? done : size - done);
  }
}

static uint64_t* timeline_of(const operation_t* operation) {
  return object_of(FENCE, operation->fence.handle);
}

static void run_first(stream_t* stream) {
  operation_t* operation = stream->first;
  select_device_memory(stream->device);
  if (operation->kind == ACTION) operation->action.function(operation->action.allocation);
  if (!driver.sticky_error) {
    if (operation->kind == FENCE_SIGNAL) {
      __atomic_store_n(timeline_of(operation), operation->fence.value, __ATOMIC_RELEASE);
    }
    if (operation->kind == COPY) run_copy(operation);
    if (operation->kind == FILL) run_fill(operation);
    if (operation->kind == LAUNCH) run_launch(&operation->kernel.launch, operation->kernel.chain);
  }
  stream->first = operation->next;
  if (!stream->first) stream->last = NULL;
  free(operation->owned);
  free(operation);
}

static bool is_reached(mark_t mark) {
  return !mark.stream->first || mark.stream->first->number > mark.number;
}

static stream_t* stream_with_oldest_work(int device) {
  stream_t* oldest = NULL;
  for (stream_t* stream = streams; stream < streams + stream_count; ++stream) {
    if (stream->device != device || !stream->first) continue;
    if (!oldest || stream->first->number < oldest->first->number) oldest = stream;
  }
  return oldest;
}

static bool is_held_up(const stream_t* stream) {
  if (driver.sticky_error) return false;
  const operation_t* next = stream->first;
  return all_paused || stream->paused ||
         (next->kind == FENCE_WAIT &&
          __atomic_load_n(timeline_of(next), __ATOMIC_ACQUIRE) < next->fence.value);
}

// Returns false if the work is held up. A wait names older work, so the recursion ends.
static bool advance_to(mark_t mark) {
  while (!is_reached(mark)) {
    stream_t* stream = mark.stream;
    if (driver.behaviour.one_hardware_queue) stream = stream_with_oldest_work(stream->device);
    if (is_held_up(stream)) return false;
    if (stream->first->kind == WAIT && !advance_to(stream->first->awaited)) return false;
    run_first(stream);
  }
  return true;
}

static result_t wait_for(mark_t mark) {
  while (!advance_to(mark)) wait_for_change();
  return driver.sticky_error;
}

static result_t synchronise(mark_t mark) {
  result_t result = wait_for(mark);
  ++driver.synchronisations;
  return result;
}

result_t synchronise_stream(void* handle) {
  return synchronise((mark_t){stream_of(handle), operation_count});
}

result_t synchronise_device(int device) {
  uint64_t newest = operation_count;
  for (stream_t* stream = streams; stream < streams + stream_count; ++stream) {
    if (stream->device == device) wait_for((mark_t){stream, newest});
  }
  return driver.sticky_error;
}

void run_pending_work(void) {
  for (uint32_t i = stream_count; i > 0; --i) advance_to((mark_t){&streams[i - 1], UINT64_MAX});
}

void advance_at_random(void) {
  while (stream_count && random_below(4) == 0) {
    stream_t* stream = &streams[random_below(stream_count)];
    if (stream->first) advance_to((mark_t){stream, stream->first->number});
  }
}

static stream_t* stream_for_work(void* handle) {
  stream_t* stream = stream_of(handle);
  if (stream->device != current_device) misuse("the stream is not of the current device");
  return stream;
}

static mark_t enqueue(stream_t* stream, operation_t operation) {
  operation.number = ++operation_count;
  operation_t* added = duplicate(&operation, sizeof operation);
  *(stream->last ? &stream->last->next : &stream->first) = added;
  stream->last = added;
  return (mark_t){stream, added->number};
}

// Returns where the range lies, which must be within one allocation or all pageable.
static place_t place_of(const void* pointer, size_t size) {
  const allocation_t* owner = find_allocation((uintptr_t)pointer);
  if (owner && size <= owner->address + owner->size - (uintptr_t)pointer) return owner->place;
  if (owner || !pointer || (arena.base && (uintptr_t)pointer - arena.base < FAKE_ARENA_BYTES)) {
    misuse("the %zu bytes at %p are not within an allocation", size, pointer);
  }
  return PAGEABLE;
}

result_t enqueue_copy(void* handle, direction_t direction, void* target, const void* source,
                      size_t size) {
  stream_t* stream = stream_for_work(handle);
  if (size == 0) return SUCCESS;
  place_t to = place_of(target, size);
  place_t from = place_of(source, size);
  if (to == (direction == TO_HOST ? ON_DEVICE : PAGEABLE) ||
      from == (direction == TO_DEVICE ? ON_DEVICE : PAGEABLE)) {
    misuse("%p or %p is the wrong kind of memory for this direction", target, source);
  }
  if ((uintptr_t)target - (uintptr_t)source < size ||
      (uintptr_t)source - (uintptr_t)target < size) {
    misuse("the ranges overlap");
  }
  // As the vendors do, stage a pageable source at once, and wait for a pageable target.
  void* staged = from == PAGEABLE ? duplicate(source, size) : NULL;
  mark_t mark =
      enqueue(stream, (operation_t){
                          .kind = COPY,
                          .owned = staged,
                          .copy = {target, staged ? staged : source, size, to == PAGEABLE},
                      });
  return to == PAGEABLE ? wait_for(mark) : SUCCESS;
}

result_t enqueue_fill(void* handle, void* target, uint32_t value, size_t width, size_t count) {
  stream_t* stream = stream_for_work(handle);
  if (count == 0) return SUCCESS;
  if (count > SIZE_MAX / width || (uintptr_t)target % width ||
      place_of(target, width * count) == PAGEABLE) {
    misuse("cannot fill %zu elements of %zu bytes at %p", count, width, target);
  }
  enqueue(stream, (operation_t){.kind = FILL, .fill = {target, width, count, value}});
  return SUCCESS;
}

void enqueue_launch(void* handle, launch_t launch) {
  stream_t* stream = stream_for_work(handle);
  uint32_t chain = 0;
  if (has_dependent_launch()) {
    bool overlaps = launch.dependent && stream->last && stream->last->kind == LAUNCH;
    chain = overlaps ? stream->last->kernel.chain : ++chain_count;
  }
  enqueue(stream,
          (operation_t){.kind = LAUNCH, .owned = launch.arguments, .kernel = {launch, chain}});
}

result_t launch_kernel(void* stream, const launch_request_t* request, bool dependent) {
  launch_t launch;
  result_t result = prepare_launch(request, &launch);
  if (result) return result;
  launch.dependent = dependent;
  enqueue_launch(stream, launch);
  return SUCCESS;
}

// A renderer waits for a signal without calling the driver, so that cannot be put off.
void enqueue_fence(void* handle, void* fence, uint64_t value, bool signal) {
  object_of(FENCE, fence);
  operation_t operation = {.kind = signal ? FENCE_SIGNAL : FENCE_WAIT, .fence = {fence, value}};
  mark_t mark = enqueue(stream_for_work(handle), operation);
  if (signal) advance_to(mark);
}

void enqueue_action(void* handle, void (*action)(allocation_t*), allocation_t* allocation) {
  enqueue(stream_for_work(handle), (operation_t){.kind = ACTION, .action = {action, allocation}});
}

result_t create_event(void** out_event, unsigned flags) {
  event_t event = {.device = current_device,
                   .has_timing = !(flags & BROLLY_GPU_EVENT_DISABLE_TIMING)};
  *out_event = create_handle(EVENT, duplicate(&event, sizeof event));
  return SUCCESS;
}

result_t destroy_event(void* handle) {
  free(destroy_handle(EVENT, handle));
  return SUCCESS;
}

result_t record_event(void* handle, void* stream) {
  event_t* event = object_of(EVENT, handle);
  if (event->device != current_device) misuse("the event is not of the current device");
  event->mark = enqueue(stream_for_work(stream), (operation_t){.kind = RECORD});
  event->polls_to_fail = driver.behaviour.seed ? random_below(8) : 1;
  return SUCCESS;
}

// The vendors take an event that was never recorded as complete, which is never what was meant.
static event_t* recorded_event(void* handle) {
  event_t* event = object_of(EVENT, handle);
  if (!event->mark.stream) misuse("the event has never been recorded");
  return event;
}

result_t enqueue_wait(void* stream, void* event, unsigned flags) {
  if (flags) return refuse(INVALID_VALUE, "the flags must be zero");
  enqueue(stream_for_work(stream),
          (operation_t){.kind = WAIT, .awaited = recorded_event(event)->mark});
  return SUCCESS;
}

result_t query_event(void* handle) {
  event_t* event = recorded_event(handle);
  if (event->polls_to_fail && !driver.sticky_error && !call_is_failing()) {
    --event->polls_to_fail;
  } else {
    advance_to(event->mark);
  }
  if (driver.sticky_error) return driver.sticky_error;
  return is_reached(event->mark) ? SUCCESS : NOT_READY;
}

result_t synchronise_event(void* handle) {
  return synchronise(recorded_event(handle)->mark);
}

// Every operation counts as a microsecond.
result_t time_between(float* out_milliseconds, void* start_handle, void* end_handle) {
  const event_t* start = recorded_event(start_handle);
  const event_t* end = recorded_event(end_handle);
  if (!start->has_timing || !end->has_timing) return refuse(INVALID_HANDLE, "timing is disabled");
  if (!is_reached(start->mark) || !is_reached(end->mark)) return NOT_READY;
  *out_milliseconds = (float)(int64_t)(end->mark.number - start->mark.number) / 1000;
  return SUCCESS;
}
