// Has the headers define the identifiers of their interfaces.
#define INITGUID
#include "examples/d3d12/producer.h"

#include <dxgi1_4.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check(call, #call)
#define CALL(object, method, ...) check((object)->lpVtbl->method(object, __VA_ARGS__), #method)
#define CREATE(type, pointer) &IID_##type, (void**)(pointer)

static void check(HRESULT result, const char* call) {
  if (SUCCEEDED(result)) return;
  fprintf(stderr, "%s failed with %#lx\n", call, result);
  exit(EXIT_FAILURE);
}

// Sharing works only within one adapter. The text holds the LUID's bytes in the order of memory.
static ID3D12Device* create_device(const char* luid_text) {
  uint64_t bits = _byteswap_uint64(strtoull(luid_text, NULL, 16));
  LUID luid = {.LowPart = (DWORD)bits, .HighPart = (LONG)(bits >> 32)};
  IDXGIFactory4* factory = NULL;
  IUnknown* adapter = NULL;
  ID3D12Device* device = NULL;
  CHECK(CreateDXGIFactory2(0, CREATE(IDXGIFactory4, &factory)));
  CALL(factory, EnumAdapterByLuid, luid, CREATE(IDXGIAdapter1, &adapter));
  CHECK(D3D12CreateDevice(adapter, D3D_FEATURE_LEVEL_11_0, CREATE(ID3D12Device, &device)));
  IUnknown_Release(adapter);
  IDXGIFactory4_Release(factory);
  return device;
}

static D3D12_RESOURCE_DESC describe_buffer(uint64_t bytes, D3D12_RESOURCE_FLAGS flags) {
  return (D3D12_RESOURCE_DESC){.Dimension = D3D12_RESOURCE_DIMENSION_BUFFER,
                               .Width = bytes,
                               .Height = 1,
                               .DepthOrArraySize = 1,
                               .MipLevels = 1,
                               .SampleDesc = {.Count = 1},
                               .Layout = D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
                               .Flags = flags};
}

static HANDLE share(ID3D12Device* device, void* object) {
  HANDLE handle = NULL;
  CALL(device, CreateSharedHandle, object, NULL, GENERIC_ALL, NULL, &handle);
  return handle;
}

// DirectML binds its tensors for unordered access. Only memory that the CPU cannot see is
// shareable.
static void create_shared_buffers(producer_t* producer, uint64_t bytes) {
  ID3D12Device* device = producer->device;
  D3D12_HEAP_PROPERTIES on_gpu = {.Type = D3D12_HEAP_TYPE_DEFAULT};
  D3D12_RESOURCE_DESC buffer = describe_buffer(bytes, D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS);
  D3D12_RESOURCE_ALLOCATION_INFO needs;
  device->lpVtbl->GetResourceAllocationInfo(device, &needs, 0, 1, &buffer);

  shared_buffer_t* input = &producer->input;
  CALL(device, CreateCommittedResource, &on_gpu, D3D12_HEAP_FLAG_SHARED, &buffer,
       D3D12_RESOURCE_STATE_COMMON, NULL, CREATE(ID3D12Resource, &input->resource));
  input->allocation_bytes = needs.SizeInBytes;
  input->handle = share(device, input->resource);

  // The heap's first part stands for a renderer's other resources.
  shared_buffer_t* output = &producer->output;
  output->offset = needs.Alignment;
  output->allocation_bytes = output->offset + needs.SizeInBytes;
  D3D12_HEAP_DESC heap = {.SizeInBytes = output->allocation_bytes,
                          .Properties = on_gpu,
                          .Flags = D3D12_HEAP_FLAG_SHARED | D3D12_HEAP_FLAG_ALLOW_ONLY_BUFFERS};
  CALL(device, CreateHeap, &heap, CREATE(ID3D12Heap, &producer->heap));
  CALL(device, CreatePlacedResource, producer->heap, output->offset, &buffer,
       D3D12_RESOURCE_STATE_COMMON, NULL, CREATE(ID3D12Resource, &output->resource));
  output->handle = share(device, producer->heap);
}

static void* create_mapped_buffer(ID3D12Device* device, D3D12_HEAP_TYPE type, uint64_t bytes,
                                  ID3D12Resource** out_buffer) {
  D3D12_RESOURCE_DESC buffer = describe_buffer(bytes, D3D12_RESOURCE_FLAG_NONE);
  D3D12_RESOURCE_STATES state = type == D3D12_HEAP_TYPE_UPLOAD ? D3D12_RESOURCE_STATE_GENERIC_READ
                                                               : D3D12_RESOURCE_STATE_COPY_DEST;
  void* data = NULL;
  CALL(device, CreateCommittedResource, &(D3D12_HEAP_PROPERTIES){.Type = type},
       D3D12_HEAP_FLAG_NONE, &buffer, state, NULL, CREATE(ID3D12Resource, out_buffer));
  CALL(*out_buffer, Map, 0, NULL, &data);
  return data;
}

// A real pipeline records DirectML's dispatch or a shader here. No barrier is needed for sharing,
// since a buffer returns to the common state after each ExecuteCommandLists.
static ID3D12GraphicsCommandList* record_copy(const producer_t* producer, ID3D12Resource* target,
                                              ID3D12Resource* source, uint64_t bytes) {
  ID3D12GraphicsCommandList* list = NULL;
  CALL(producer->device, CreateCommandList, 0, D3D12_COMMAND_LIST_TYPE_COMPUTE, producer->allocator,
       NULL, CREATE(ID3D12GraphicsCommandList, &list));
  ID3D12GraphicsCommandList_CopyBufferRegion(list, target, 0, source, 0, bytes);
  CHECK(ID3D12GraphicsCommandList_Close(list));
  return list;
}

void producer_start(producer_t* producer, const char* luid, uint64_t frame_bytes) {
  ID3D12Device* device = create_device(luid);
  *producer = (producer_t){.device = device};
  D3D12_COMMAND_QUEUE_DESC queue = {.Type = D3D12_COMMAND_LIST_TYPE_COMPUTE};
  CALL(device, CreateCommandQueue, &queue, CREATE(ID3D12CommandQueue, &producer->queue));
  CALL(device, CreateCommandAllocator, queue.Type,
       CREATE(ID3D12CommandAllocator, &producer->allocator));
  CALL(device, CreateFence, 0, D3D12_FENCE_FLAG_SHARED, CREATE(ID3D12Fence, &producer->fence));
  producer->fence_handle = share(device, producer->fence);
  create_shared_buffers(producer, frame_bytes);
  producer->source =
      create_mapped_buffer(device, D3D12_HEAP_TYPE_UPLOAD, frame_bytes, &producer->upload);
  producer->result =
      create_mapped_buffer(device, D3D12_HEAP_TYPE_READBACK, frame_bytes, &producer->readback);
  producer->produce =
      record_copy(producer, producer->input.resource, producer->upload, frame_bytes);
  producer->consume =
      record_copy(producer, producer->readback, producer->output.resource, frame_bytes);
}

void producer_stop(producer_t* producer) {
  CloseHandle(producer->input.handle);
  CloseHandle(producer->output.handle);
  CloseHandle(producer->fence_handle);
  void* objects[] = {producer->produce,        producer->consume,         producer->allocator,
                     producer->queue,          producer->upload,          producer->readback,
                     producer->input.resource, producer->output.resource, producer->heap,
                     producer->fence,          producer->device};
  for (size_t i = 0; i < ARRAYSIZE(objects); ++i) IUnknown_Release((IUnknown*)objects[i]);
}

static void submit(const producer_t* producer, ID3D12GraphicsCommandList* list, uint64_t signal) {
  ID3D12CommandQueue_ExecuteCommandLists(producer->queue, 1, (ID3D12CommandList**)&list);
  CALL(producer->queue, Signal, producer->fence, signal);
}

void producer_produce(const producer_t* producer, uint64_t ready) {
  submit(producer, producer->produce, ready);
}

void producer_consume(const producer_t* producer, uint64_t processed, uint64_t consumed) {
  CALL(producer->queue, Wait, producer->fence, processed);
  submit(producer, producer->consume, consumed);
}

// With no event, the call itself waits.
void producer_wait(const producer_t* producer, uint64_t value) {
  CALL(producer->fence, SetEventOnCompletion, value, NULL);
}
