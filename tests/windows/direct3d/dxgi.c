// Stands in for dxgi.dll, and lists the adapters of both fake drivers: for ONNX Runtime's discovery
// and for the D3D12 example. Their order differs from the drivers', so only the LUID can match
// them.
#define COBJMACROS
#include <dxgi1_6.h>
#include <string.h>

#include "tests/fake/shared_object.h"

typedef struct adapter_t {
  IDXGIAdapter1 base;
  UINT vendor;
  uint64_t luid;
} adapter_t;

static IDXGIAdapter1Vtbl adapter_methods;
static adapter_t adapters[] = {
    {{&adapter_methods}, 0x1002, FAKE_LUID(true, 1)},
    {{&adapter_methods}, 0x10de, FAKE_LUID(false, 1)},
    {{&adapter_methods}, 0x10de, FAKE_LUID(false, 0)},
    {{&adapter_methods}, 0x1002, FAKE_LUID(true, 0)},
};

// Every object is static.
static ULONG keep(void* object) {
  return 1;
}

static HRESULT describe(IDXGIAdapter1* base, DXGI_ADAPTER_DESC1* out) {
  const adapter_t* adapter = (const adapter_t*)base;
  *out = (DXGI_ADAPTER_DESC1){L"Stand-in", adapter->vendor, (UINT)(adapter - adapters) + 1};
  memcpy(&out->AdapterLuid, &adapter->luid, sizeof(LUID));
  return S_OK;
}

static IDXGIAdapter1Vtbl adapter_methods = {.Release = (void*)keep, .GetDesc1 = describe};

static HRESULT find_by_index(IDXGIFactory6* factory, UINT index, IDXGIAdapter1** out) {
  *out = index < ARRAYSIZE(adapters) ? &adapters[index].base : NULL;
  return *out ? S_OK : DXGI_ERROR_NOT_FOUND;
}

static HRESULT find_by_preference(IDXGIFactory6* factory, UINT index,
                                  DXGI_GPU_PREFERENCE preference, REFIID type, void** out) {
  return find_by_index(factory, index, (IDXGIAdapter1**)out);
}

static HRESULT find_by_luid(IDXGIFactory6* factory, LUID luid, REFIID type, void** out) {
  UINT index = 0;
  while (index < ARRAYSIZE(adapters) && memcmp(&adapters[index].luid, &luid, sizeof luid) != 0) {
    ++index;
  }
  return find_by_index(factory, index, (IDXGIAdapter1**)out);
}

HRESULT CreateDXGIFactory2(UINT flags, REFIID type, void** out) {
  static IDXGIFactory6Vtbl methods = {.Release = (void*)keep,
                                      .EnumAdapters1 = find_by_index,
                                      .EnumAdapterByLuid = find_by_luid,
                                      .EnumAdapterByGpuPreference = find_by_preference};
  static IDXGIFactory6 factory = {&methods};
  *out = &factory;
  return S_OK;
}
