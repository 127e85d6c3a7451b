// Streams and events. Work runs as late as it may, inside the call that waits for it, and only the
// work that the wait covers, so that a missing wait gives a wrong result.
#ifndef BROLLY_TESTS_FAKE_DRIVER_STREAM_H_
#define BROLLY_TESTS_FAKE_DRIVER_STREAM_H_

#include "tests/fake/driver/memory.h"
#include "tests/fake/driver/module.h"

typedef enum direction_t { TO_DEVICE, TO_HOST, WITHIN_DEVICE } direction_t;

result_t create_stream(void** out_stream, unsigned flags);
result_t destroy_stream(void* handle);
void pause_stream(void* handle, bool paused);

result_t enqueue_copy(void* handle, direction_t direction, void* target, const void* source,
                      size_t size);
result_t enqueue_fill(void* handle, void* target, uint32_t value, size_t width, size_t count);
// Takes over the launch's arguments.
void enqueue_launch(void* handle, launch_t launch);
result_t launch_kernel(void* stream, const launch_request_t* request, bool dependent);
// Waits for an imported timeline to reach `value`, or sets it.
void enqueue_fence(void* handle, void* fence, uint64_t value, bool signal);
// Calls `action` in stream order, even once the device is lost.
void enqueue_action(void* handle, void (*action)(allocation_t*), allocation_t* allocation);

result_t create_event(void** out_event, unsigned flags);
result_t destroy_event(void* handle);
result_t record_event(void* handle, void* stream);
result_t enqueue_wait(void* stream, void* event, unsigned flags);
result_t query_event(void* handle);
result_t time_between(float* out_milliseconds, void* start, void* end);

result_t synchronise_event(void* handle);
result_t synchronise_stream(void* handle);
result_t synchronise_device(int device);
void run_pending_work(void);
void advance_at_random(void);

#endif  // BROLLY_TESTS_FAKE_DRIVER_STREAM_H_
