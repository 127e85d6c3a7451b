// The stand-in's command queue. Like a fake GPU it works as late as it may: only up to a signal
// that somebody waits for. A consumer that leaves out its wait therefore reads stale data.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/windows/direct3d/object.h"

#define MAX_PENDING 256

typedef struct command_t {
  enum { COPY, WAIT, SIGNAL } kind;
  fake_shared_object_t* fence;
  uint64_t value;
  char* target;
  const char* source;
  size_t bytes;
} command_t;

// It holds one copy.
typedef struct list_t {
  const ID3D12GraphicsCommandListVtbl* methods;
  command_t command;
} list_t;

// A ring with one writer, the application, and one reader, the queue's thread.
typedef struct queue_t {
  const ID3D12CommandQueueVtbl* methods;
  command_t commands[MAX_PENDING];
  atomic_uint submitted;
  atomic_uint done;
  atomic_bool stopping;
  HANDLE thread;
} queue_t;

static bool is_awaited(const queue_t* queue) {
  for (unsigned i = queue->done; i < queue->submitted; ++i) {
    const command_t* command = &queue->commands[i % MAX_PENDING];
    if (command->kind == SIGNAL && command->fence->awaited >= command->value) return true;
  }
  return false;
}

static bool run(const command_t* command) {
  if (command->kind == COPY) memcpy(command->target, command->source, command->bytes);
  if (command->kind == SIGNAL) command->fence->value = command->value;
  if (command->kind != WAIT) return true;
  fake_raise_to(&command->fence->awaited, command->value);
  return command->fence->value >= command->value;
}

static DWORD work(void* context) {
  queue_t* queue = context;
  while (!queue->stopping) {
    if (is_awaited(queue) && run(&queue->commands[queue->done % MAX_PENDING])) {
      ++queue->done;
    } else {
      Sleep(1);
    }
  }
  return 0;
}

static HRESULT submit(ID3D12CommandQueue* base, command_t command) {
  queue_t* queue = (queue_t*)base;
  if (queue->submitted - queue->done == MAX_PENDING) abort();
  queue->commands[queue->submitted % MAX_PENDING] = command;
  ++queue->submitted;
  return S_OK;
}

static void execute(ID3D12CommandQueue* queue, UINT count, ID3D12CommandList* const* lists) {
  for (UINT i = 0; i < count; ++i) submit(queue, ((const list_t*)lists[i])->command);
}

static HRESULT signal(ID3D12CommandQueue* queue, ID3D12Fence* base, UINT64 value) {
  fake_shared_object_t* fence = ((object_t*)base)->shared;
  fake_raise_to(&fence->promised, value);
  return submit(queue, (command_t){SIGNAL, fence, value});
}

// CUDA's guide wants the signal of an imported fence submitted first in this direction too.
static HRESULT wait(ID3D12CommandQueue* queue, ID3D12Fence* base, UINT64 value) {
  fake_shared_object_t* fence = ((object_t*)base)->shared;
  if (fence->imports && fence->promised < value) {
    fprintf(stderr, "stand-in D3D12: the wait for %" PRIu64 " precedes its signal\n", value);
    abort();
  }
  return submit(queue, (command_t){WAIT, fence, value});
}

static ULONG release_queue(ID3D12CommandQueue* base) {
  queue_t* queue = (queue_t*)base;
  queue->stopping = true;
  WaitForSingleObject(queue->thread, INFINITE);
  CloseHandle(queue->thread);
  free(queue);
  return 0;
}

HRESULT create_queue(ID3D12Device* device, const D3D12_COMMAND_QUEUE_DESC* desc, REFIID type,
                     void** out) {
  static const ID3D12CommandQueueVtbl methods = {
      .Release = release_queue, .ExecuteCommandLists = execute, .Signal = signal, .Wait = wait};
  queue_t* queue = duplicate(&(queue_t){&methods}, sizeof(queue_t));
  queue->thread = CreateThread(NULL, 0, work, queue, 0, NULL);
  *out = queue;
  return queue->thread ? S_OK : E_OUTOFMEMORY;
}

static void record_copy(ID3D12GraphicsCommandList* list, ID3D12Resource* target, UINT64 to,
                        ID3D12Resource* source, UINT64 from, UINT64 bytes) {
  ((list_t*)list)->command = (command_t){COPY, .target = ((object_t*)target)->contents + to,
                                         .source = ((object_t*)source)->contents + from, bytes};
}

static HRESULT close_list(ID3D12GraphicsCommandList* list) {
  return ((list_t*)list)->command.target ? S_OK : E_NOTIMPL;
}

static ULONG release_list(ID3D12GraphicsCommandList* list) {
  free(list);
  return 0;
}

HRESULT create_list(ID3D12Device* device, UINT nodes, D3D12_COMMAND_LIST_TYPE list_type,
                    ID3D12CommandAllocator* allocator, ID3D12PipelineState* state, REFIID type,
                    void** out) {
  static const ID3D12GraphicsCommandListVtbl methods = {
      .Release = release_list, .Close = close_list, .CopyBufferRegion = record_copy};
  *out = duplicate(&(list_t){&methods}, sizeof(list_t));
  return S_OK;
}
