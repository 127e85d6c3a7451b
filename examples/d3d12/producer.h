// The Direct3D 12 side of a pipeline: it fills a buffer that a model reads, and consumes a buffer
// that the model writes. One shared fence orders the three.
#ifndef BROLLY_EXAMPLES_D3D12_PRODUCER_H_
#define BROLLY_EXAMPLES_D3D12_PRODUCER_H_

#define COBJMACROS
#include <d3d12.h>
#include <stdint.h>

// A buffer as an importer needs to know it.
typedef struct shared_buffer_t {
  ID3D12Resource* resource;
  HANDLE handle;
  uint64_t allocation_bytes;
  uint64_t offset;
} shared_buffer_t;

// The two buffers show both ways to share: the input is a committed resource, and the output is
// placed in a heap.
typedef struct producer_t {
  ID3D12Device* device;
  ID3D12CommandQueue* queue;
  ID3D12CommandAllocator* allocator;
  ID3D12GraphicsCommandList* produce;
  ID3D12GraphicsCommandList* consume;
  ID3D12Heap* heap;
  shared_buffer_t input;
  shared_buffer_t output;
  ID3D12Fence* fence;
  HANDLE fence_handle;
  // Where this example's frames come from and go to. A renderer's would stay on the GPU.
  ID3D12Resource* upload;
  ID3D12Resource* readback;
  float* source;
  const float* result;
} producer_t;

// `luid` is a brolly device's metadata of that name. Each function exits on failure.
void producer_start(producer_t* producer, const char* luid, uint64_t frame_bytes);
void producer_stop(producer_t* producer);

// Queues the work that fills the input, and then a signal of `ready`.
void producer_produce(const producer_t* producer, uint64_t ready);
// Queues a wait for `processed`, the work that reads the output, and a signal of `consumed`.
void producer_consume(const producer_t* producer, uint64_t processed, uint64_t consumed);
// Blocks the host until the fence reaches `value`.
void producer_wait(const producer_t* producer, uint64_t value);

#endif  // BROLLY_EXAMPLES_D3D12_PRODUCER_H_
