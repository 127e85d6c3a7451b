#include "examples/d3d12/bridge.h"

static OrtExternalMemoryHandle* import_buffer(OrtExternalResourceImporter* importer,
                                              OrtExternalMemoryHandleType type,
                                              const shared_buffer_t* buffer) {
  OrtExternalMemoryDescriptor desc = {.version = ORT_API_VERSION,
                                      .handle_type = type,
                                      .native_handle = buffer->handle,
                                      .size_bytes = buffer->allocation_bytes,
                                      .offset_bytes = buffer->offset};
  OrtExternalMemoryHandle* memory = NULL;
  INTEROP(ImportMemory(importer, &desc, &memory));
  return memory;
}

bridge_t bridge_open(const OrtEpDevice* device, const producer_t* producer, const int64_t* shape,
                     size_t rank) {
  bridge_t bridge = {0};
  INTEROP(CreateExternalResourceImporterForDevice(device, &bridge.importer));
  bridge.input_memory = import_buffer(
      bridge.importer, ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE, &producer->input);
  bridge.output_memory =
      import_buffer(bridge.importer, ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP, &producer->output);

  OrtExternalTensorDescriptor frame = {.version = ORT_API_VERSION,
                                       .element_type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                       .shape = shape,
                                       .rank = rank};
  INTEROP(CreateTensorFromMemory(bridge.importer, bridge.input_memory, &frame, &bridge.input));
  INTEROP(CreateTensorFromMemory(bridge.importer, bridge.output_memory, &frame, &bridge.output));

  OrtExternalSemaphoreDescriptor fence = {.version = ORT_API_VERSION,
                                          .type = ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE,
                                          .native_handle = producer->fence_handle};
  INTEROP(ImportSemaphore(bridge.importer, &fence, &bridge.fence));
  ORT(CreateSyncStreamForEpDevice(device, NULL, &bridge.stream));
  bridge.options = app_run_options(bridge.stream, false);
  return bridge;
}

void bridge_close(bridge_t* bridge) {
  const OrtInteropApi* interop = ort->GetInteropApi();
  interop->ReleaseExternalSemaphoreHandle(bridge->fence);
  ort->ReleaseValue(bridge->input);
  ort->ReleaseValue(bridge->output);
  interop->ReleaseExternalMemoryHandle(bridge->input_memory);
  interop->ReleaseExternalMemoryHandle(bridge->output_memory);
  interop->ReleaseExternalResourceImporter(bridge->importer);
  ort->ReleaseRunOptions(bridge->options);
  ort->ReleaseSyncStream(bridge->stream);
}

void bridge_run(bridge_t* bridge, const model_t* model, uint64_t ready, uint64_t processed) {
  INTEROP(WaitSemaphore(bridge->importer, bridge->fence, bridge->stream, ready));
  model_run(model, bridge->options, bridge->input, &bridge->output);
  INTEROP(SignalSemaphore(bridge->importer, bridge->fence, bridge->stream, processed));
}
