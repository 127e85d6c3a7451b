// What all the factories, sessions and allocators of a process share about one device: the lazily
// opened device, its streams, and memory that ORT has freed while a stream may still use it.
#ifndef BROLLY_EP_SHARED_DEVICE_H_
#define BROLLY_EP_SHARED_DEVICE_H_

#include <stdbool.h>

#include "brolly/brolly.h"
#include "src/plan/model.h"

typedef struct brolly_shared_device_t brolly_shared_device_t;

// A queue whose progress the device follows.
typedef struct brolly_stream_t brolly_stream_t;

// Creates no GPU context: ORT makes allocators and transfers when the library is registered.
brolly_status_t brolly_shared_device_acquire(const brolly_device_info_t* info,
                                             brolly_shared_device_t** out_device);
// Accepts NULL. Its streams must have been destroyed.
void brolly_shared_device_release(brolly_shared_device_t* device);

const brolly_device_info_t* brolly_shared_device_info(const brolly_shared_device_t* device);

// Opens the device on first use, and lends a queue of it for work that comes with no stream.
// Whoever uses that queue finishes it before returning to ORT.
brolly_status_t brolly_shared_device_open(brolly_shared_device_t* device,
                                          brolly_queue_t** out_queue);

// From a pool of the opened device.
brolly_status_t brolly_shared_device_allocate(brolly_shared_device_t* device, brolly_pool_t* pool,
                                              size_t bytes, void** out_memory);

// ORT frees a run's temporaries before it waits for the run, and names no stream. So the memory is
// reused only once every stream has finished the work that it had at this call.
void brolly_shared_device_free(brolly_shared_device_t* device, brolly_pool_t* pool, void* memory);

// Waits until all that has been freed is back in its pool.
void brolly_shared_device_collect(brolly_shared_device_t* device);

// Gives the driver what the default pools hold and nothing uses, now or when it is freed.
void brolly_shared_device_drain(brolly_shared_device_t* device);
// The same, and the activations of all the device's sessions.
void brolly_shared_device_shrink(brolly_shared_device_t* device);

// Count the sessions that run models on the device. When the last has left, the pools are drained;
// before that, they keep a little for the others. A session that never joined passes false.
void brolly_shared_device_join(brolly_shared_device_t* device);
void brolly_shared_device_leave(brolly_shared_device_t* device, bool had_joined);

// While a delegate's session shares the device, its streams may hold work that nobody noted.
void brolly_shared_device_count_guests(brolly_shared_device_t* device, int change);

// Waits for all of the device's streams.
brolly_status_t brolly_shared_device_finish(brolly_shared_device_t* device);

// Ends the model's runs on every stream without waiting, so that it can be destroyed.
void brolly_shared_device_detach_runs(brolly_shared_device_t* device, const brolly_model_t* model);

brolly_status_t brolly_stream_create(brolly_shared_device_t* device, brolly_stream_t** out_stream);
// Waits for its work. Accepts NULL.
void brolly_stream_destroy(brolly_stream_t* stream);

// The device's stream with that CUstream or hipStream_t; NULL if it has none.
brolly_stream_t* brolly_stream_find(brolly_shared_device_t* device, const void* native_stream);

brolly_queue_t* brolly_stream_queue(const brolly_stream_t* stream);

// Call after putting work on the queue and before returning to ORT.
void brolly_stream_note_work(brolly_stream_t* stream);

// A mark stands for all the work noted before it was taken.
uint64_t brolly_stream_mark(brolly_stream_t* stream);
void brolly_stream_note_finished(brolly_stream_t* stream, uint64_t mark);

// Submits a run and returns without waiting; `request->queue` is the stream's.
brolly_status_t brolly_stream_run(brolly_stream_t* stream, brolly_model_t* model,
                                  const brolly_run_request_t* request);

// Waits for the work noted so far, unless that is known to have finished.
brolly_status_t brolly_stream_wait(brolly_stream_t* stream);

// Waits, ends the runs submitted so far, and returns the first of their faults.
brolly_status_t brolly_stream_finish(brolly_stream_t* stream);

#endif  // BROLLY_EP_SHARED_DEVICE_H_
