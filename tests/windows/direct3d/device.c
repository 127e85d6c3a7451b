// Stands in for d3d12.dll, since Wine's cannot share. Its handles are those that the fake drivers
// import. Each object has one reference, so it must outlive the work that uses it.
#include <stdlib.h>
#include <string.h>

#include "tests/windows/direct3d/object.h"

void* duplicate(const void* bytes, size_t size) {
  void* copy = malloc(size);
  if (!copy) abort();
  return memcpy(copy, bytes, size);
}

static ULONG release(object_t* object) {
  if (object->section) {
    UnmapViewOfFile(object->shared);
    CloseHandle(object->section);
  }
  free(object);
  return 0;
}

static HRESULT map(ID3D12Resource* resource, UINT part, const D3D12_RANGE* range, void** out) {
  const object_t* object = (const object_t*)resource;
  *out = object->is_mappable ? object->contents : NULL;
  return *out ? S_OK : E_INVALIDARG;
}

static UINT64 get_value(ID3D12Fence* fence) {
  return ((object_t*)fence)->shared->value;
}

static HRESULT signal_from_host(ID3D12Fence* fence, UINT64 value) {
  fake_raise_to(&((object_t*)fence)->shared->promised, value);
  ((object_t*)fence)->shared->value = value;
  return S_OK;
}

static HRESULT wait_on_host(ID3D12Fence* fence, UINT64 value, HANDLE event) {
  if (event) return E_NOTIMPL;
  fake_raise_to(&((object_t*)fence)->shared->awaited, value);
  while (get_value(fence) < value) Sleep(1);
  return S_OK;
}

static const IUnknownVtbl plain_methods = {.Release = (void*)release};
static const ID3D12ResourceVtbl resource_methods = {.Release = (void*)release, .Map = map};
static const ID3D12FenceVtbl fence_methods = {.Release = (void*)release,
                                              .GetCompletedValue = get_value,
                                              .SetEventOnCompletion = wait_on_host,
                                              .Signal = signal_from_host};

static HRESULT create_backed(const ID3D12Device* device, object_t object, fake_shared_kind_t kind,
                             uint64_t bytes, void** out) {
  if (object.is_shareable && object.is_mappable) return E_INVALIDARG;
  object.section = fake_create_shared_object(kind, ((const object_t*)device)->luid, bytes);
  object.shared = fake_view_shared_object(object.section);
  object.contents = fake_shared_contents(object.shared);
  *out = duplicate(&object, sizeof object);
  return S_OK;
}

static HRESULT create_committed(ID3D12Device* device, const D3D12_HEAP_PROPERTIES* properties,
                                D3D12_HEAP_FLAGS flags, const D3D12_RESOURCE_DESC* desc,
                                D3D12_RESOURCE_STATES state, const D3D12_CLEAR_VALUE* clear,
                                REFIID type, void** out) {
  object_t resource = {&resource_methods, .is_shareable = flags & D3D12_HEAP_FLAG_SHARED,
                       .is_mappable = properties->Type != D3D12_HEAP_TYPE_DEFAULT};
  return create_backed(device, resource, FAKE_D3D12_RESOURCE, desc->Width, out);
}

static HRESULT create_heap(ID3D12Device* device, const D3D12_HEAP_DESC* desc, REFIID type,
                           void** out) {
  object_t heap = {&plain_methods, .is_shareable = desc->Flags & D3D12_HEAP_FLAG_SHARED,
                   .is_mappable = desc->Properties.Type != D3D12_HEAP_TYPE_DEFAULT};
  return create_backed(device, heap, FAKE_D3D12_HEAP, desc->SizeInBytes, out);
}

static HRESULT create_placed(ID3D12Device* device, ID3D12Heap* base, UINT64 offset,
                             const D3D12_RESOURCE_DESC* desc, D3D12_RESOURCE_STATES state,
                             const D3D12_CLEAR_VALUE* clear, REFIID type, void** out) {
  const object_t* heap = (const object_t*)base;
  if (offset != fake_allocation_bytes(offset) || offset + desc->Width > heap->shared->bytes) {
    return E_INVALIDARG;
  }
  object_t resource = {&resource_methods, .contents = heap->contents + offset};
  *out = duplicate(&resource, sizeof resource);
  return S_OK;
}

static HRESULT create_fence(ID3D12Device* device, UINT64 value, D3D12_FENCE_FLAGS flags,
                            REFIID type, void** out) {
  object_t fence = {&fence_methods, .is_shareable = flags & D3D12_FENCE_FLAG_SHARED};
  HRESULT result = create_backed(device, fence, FAKE_D3D12_FENCE, 0, out);
  return FAILED(result) ? result : signal_from_host(*out, value);
}

static HRESULT create_allocator(ID3D12Device* device, D3D12_COMMAND_LIST_TYPE list_type,
                                REFIID type, void** out) {
  *out = duplicate(&(object_t){&plain_methods}, sizeof(object_t));
  return S_OK;
}

static D3D12_RESOURCE_ALLOCATION_INFO* measure(ID3D12Device* device,
                                               D3D12_RESOURCE_ALLOCATION_INFO* out, UINT nodes,
                                               UINT count, const D3D12_RESOURCE_DESC* descs) {
  *out = (D3D12_RESOURCE_ALLOCATION_INFO){.SizeInBytes = fake_allocation_bytes(descs->Width),
                                          .Alignment = fake_allocation_bytes(1)};
  return out;
}

static HRESULT share(ID3D12Device* device, ID3D12DeviceChild* child,
                     const SECURITY_ATTRIBUTES* security, DWORD access, const WCHAR* name,
                     HANDLE* out) {
  const object_t* object = (const object_t*)child;
  HANDLE process = GetCurrentProcess();
  bool shared =
      object->is_shareable && access == GENERIC_ALL &&
      DuplicateHandle(process, object->section, process, out, 0, FALSE, DUPLICATE_SAME_ACCESS);
  return shared ? S_OK : E_INVALIDARG;
}

HRESULT D3D12CreateDevice(IUnknown* adapter, D3D_FEATURE_LEVEL level, REFIID type, void** out) {
  static const ID3D12DeviceVtbl methods = {.Release = (void*)release,
                                           .CreateCommandQueue = create_queue,
                                           .CreateCommandAllocator = create_allocator,
                                           .CreateCommandList = create_list,
                                           .GetResourceAllocationInfo = measure,
                                           .CreateCommittedResource = create_committed,
                                           .CreateHeap = create_heap,
                                           .CreatePlacedResource = create_placed,
                                           .CreateSharedHandle = share,
                                           .CreateFence = create_fence};
  DXGI_ADAPTER_DESC1 desc;
  object_t device = {&methods};
  IDXGIAdapter1_GetDesc1((IDXGIAdapter1*)adapter, &desc);
  memcpy(&device.luid, &desc.AdapterLuid, sizeof device.luid);
  *out = duplicate(&device, sizeof device);
  return S_OK;
}
