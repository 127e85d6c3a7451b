// What the parts of the stand-in for d3d12.dll share. It has only the methods that the example
// uses.
#ifndef BROLLY_TESTS_WINDOWS_DIRECT3D_OBJECT_H_
#define BROLLY_TESTS_WINDOWS_DIRECT3D_OBJECT_H_

#define COBJMACROS
#include <d3d12.h>
#include <dxgi.h>

#include "tests/fake/shared_object.h"

// A device, a heap, a resource or a fence.
typedef struct object_t {
  const void* methods;
  uint64_t luid;
  // A placed resource has no section of its own.
  HANDLE section;
  fake_shared_object_t* shared;
  bool is_shareable;
  bool is_mappable;
  char* contents;
} object_t;

// The methods of ID3D12Device that queue.c holds.
HRESULT create_queue(ID3D12Device* device, const D3D12_COMMAND_QUEUE_DESC* desc, REFIID type,
                     void** out);
HRESULT create_list(ID3D12Device* device, UINT nodes, D3D12_COMMAND_LIST_TYPE list_type,
                    ID3D12CommandAllocator* allocator, ID3D12PipelineState* state, REFIID type,
                    void** out);

// Aborts without memory.
void* duplicate(const void* bytes, size_t size);

#endif  // BROLLY_TESTS_WINDOWS_DIRECT3D_OBJECT_H_
