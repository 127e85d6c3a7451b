// A graph with its weights on one device. Any number of threads may run it at once.
#ifndef BROLLY_PLAN_MODEL_H_
#define BROLLY_PLAN_MODEL_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "brolly/queue.h"
#include "src/base/status.h"
#include "src/plan/workspace.h"

typedef struct brolly_graph_t brolly_graph_t;
typedef struct brolly_model_t brolly_model_t;
// One run, from its submission to its end.
typedef struct brolly_run_t brolly_run_t;

// A dense tensor of the type that the graph declares.
typedef struct brolly_run_input_t {
  const void* data;  // may be NULL if the tensor is empty
  const int64_t* dims;
  size_t rank;
  // In host memory and final; if pinned, it stays so until the queue has finished the run.
  // Otherwise it is in the device's memory and final in queue order. A CPU model ignores this.
  bool on_host;
} brolly_run_input_t;

// Provides the device memory of output `index`. Called once for each output while submitting. It
// may overlap any inputs, but no other output.
typedef brolly_status_t (*brolly_run_allocate_t)(void* context, size_t index, const int64_t* dims,
                                                 size_t rank, void** out_data);

typedef struct brolly_run_request_t {
  brolly_queue_t* queue;             // of the model's device
  const brolly_run_input_t* inputs;  // one for each input of the graph
  brolly_run_allocate_t allocate_output;
  void* context;
} brolly_run_request_t;

// Takes the graph, also on failure, and returns once the weights are on the device. Retains the
// device and the workspace, which may be NULL for one of the model's own.
brolly_status_t brolly_model_create(brolly_graph_t* graph, brolly_device_t* device,
                                    brolly_workspace_t* workspace, brolly_model_t** out_model);

// Accepts NULL. Every run must have been finished or detached; waits for detached ones.
void brolly_model_destroy(brolly_model_t* model);

// Enqueues a run. Waits for the queue only for a loop, or if a shape depends on data in device
// memory. On success, end the run with exactly one of the two calls below; on failure nothing is
// left in flight. The model stays usable after any error but a lost device.
brolly_status_t brolly_model_submit(brolly_model_t* model, const brolly_run_request_t* request,
                                    brolly_run_t** out_run);

// Call after waiting for the queue. Returns the bad data that a kernel met, with the node's name.
brolly_status_t brolly_run_finish(brolly_run_t* run);

// Ends a run that may still be in flight, without waiting. Bad data that it meets is returned by
// the model's next run on that queue.
void brolly_run_detach(brolly_run_t* run);

#endif  // BROLLY_PLAN_MODEL_H_
