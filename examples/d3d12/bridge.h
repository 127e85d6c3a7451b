// The ONNX Runtime side: a producer's buffers as tensors, and its fence as a semaphore.
#ifndef BROLLY_EXAMPLES_D3D12_BRIDGE_H_
#define BROLLY_EXAMPLES_D3D12_BRIDGE_H_

#include "examples/d3d12/producer.h"
#include "examples/interop/ort_app.h"

#define INTEROP(call) check_ort(ort->GetInteropApi()->call)

typedef struct bridge_t {
  OrtExternalResourceImporter* importer;
  OrtExternalMemoryHandle* input_memory;
  OrtExternalMemoryHandle* output_memory;
  OrtExternalSemaphoreHandle* fence;
  OrtValue* input;
  OrtValue* output;
  OrtSyncStream* stream;
  OrtRunOptions* options;
} bridge_t;

// Both tensors hold floats and have this shape. The producer's handles stay its own.
bridge_t bridge_open(const OrtEpDevice* device, const producer_t* producer, const int64_t* shape,
                     size_t rank);
// May be called with a frame in flight.
void bridge_close(bridge_t* bridge);

// Queues a wait for `ready`, the model, and a signal of `processed`. The host does not wait.
void bridge_run(bridge_t* bridge, const model_t* model, uint64_t ready, uint64_t processed);

#endif  // BROLLY_EXAMPLES_D3D12_BRIDGE_H_
