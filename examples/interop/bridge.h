// Joins a Vulkan renderer and brolly on one GPU: shares buffers as tensors, and puts a model's run
// between two of the renderer's submissions.
#ifndef BROLLY_EXAMPLES_INTEROP_BRIDGE_H_
#define BROLLY_EXAMPLES_INTEROP_BRIDGE_H_

#include "examples/interop/ort_app.h"
#include "examples/interop/renderer.h"

typedef struct bridge_t {
  VkInstance instance;
  renderer_t renderer;
  const OrtEpDevice* device;
  OrtExternalResourceImporter* importer;
  // The rest is NULL if the device cannot import a timeline.
  OrtExternalSemaphoreHandle* timeline;
  OrtSyncStream* stream;
  OrtRunOptions* not_waiting;
} bridge_t;

// One piece of memory under both its names.
typedef struct shared_t {
  buffer_t buffer;
  OrtValue* tensor;
} shared_t;

// Takes the first of brolly's devices that Vulkan knows too.
void bridge_open(bridge_t* bridge);
void bridge_close(bridge_t* bridge);

shared_t bridge_share(const bridge_t* bridge, const port_t* port, size_t bytes);
void bridge_unshare(const bridge_t* bridge, const shared_t* shared);

// Runs the model after all that the renderer has submitted, and before all that it will. With an
// imported timeline, the host waits for neither.
void bridge_run(bridge_t* bridge, const model_t* model, const shared_t* input, shared_t* output);
// The same for any device. The host waits, but copies nothing.
void bridge_run_waiting(bridge_t* bridge, const model_t* model, const shared_t* input,
                        shared_t* output);

#endif  // BROLLY_EXAMPLES_INTEROP_BRIDGE_H_
