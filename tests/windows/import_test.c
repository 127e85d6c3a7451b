// Which handles each device takes, and how it refuses the rest.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fake/shared_object.h"
#include "tests/windows/harness.h"

#define REFUSED "refused the handle; it must come from the same GPU"

enum { BYTES = 2 * FAKE_SHARED_HEADER_BYTES, ROUNDS = 100, MAX_HANDLE = 4096 };

static const struct {
  OrtExternalMemoryHandleType type;
  fake_shared_kind_t kind;
} memories[] = {{ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE, FAKE_D3D12_RESOURCE},
                {ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP, FAKE_D3D12_HEAP},
                {ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_WIN32, FAKE_VULKAN_MEMORY}};

static OrtExternalResourceImporter* importer;

// The tests use the second of two devices.
static HANDLE create_shared(fake_shared_kind_t kind, int device) {
  return fake_create_shared_object(kind, FAKE_LUID(harness.is_hip, device), BYTES);
}

static OrtStatus* import_memory(OrtExternalMemoryHandleType type, HANDLE handle, size_t bytes,
                                OrtExternalMemoryHandle** out_memory) {
  OrtExternalMemoryDescriptor desc = {ORT_API_VERSION, type, handle, bytes};
  return ort->GetInteropApi()->ImportMemory(importer, &desc, out_memory);
}

static OrtStatus* try_memory(OrtExternalMemoryHandleType type, HANDLE handle, size_t bytes) {
  OrtExternalMemoryHandle* memory = NULL;
  OrtStatus* status = import_memory(type, handle, bytes, &memory);
  ort->GetInteropApi()->ReleaseExternalMemoryHandle(memory);
  return status;
}

static OrtStatus* try_fence(OrtExternalSemaphoreType type, HANDLE handle) {
  OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, type, handle};
  OrtExternalSemaphoreHandle* fence = NULL;
  OrtStatus* status = ort->GetInteropApi()->ImportSemaphore(importer, &desc, &fence);
  ort->GetInteropApi()->ReleaseExternalSemaphoreHandle(fence);
  return status;
}

static bool takes_memory(OrtExternalMemoryHandleType type) {
  bool answer = false;
  INTEROP(CanImportMemory(importer, type, &answer));
  return answer;
}

static bool takes_fence(OrtExternalSemaphoreType type) {
  bool answer = false;
  INTEROP(CanImportSemaphore(importer, type, &answer));
  return answer;
}

static void says_what_it_can_import(void) {
  bool is_gpu = harness.fake != NULL;
  for (size_t i = 0; i < ARRAYSIZE(memories); ++i) EXPECT(takes_memory(memories[i].type) == is_gpu);
  EXPECT(takes_fence(ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE) == is_gpu);
  EXPECT(takes_fence(ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_WIN32) ==
         (is_gpu && !harness.is_hip));
  EXPECT(!takes_memory(ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_OPAQUE_FD));
  EXPECT(!takes_fence(ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_OPAQUE_FD));
}

// Only an adapter that ONNX Runtime found through DXGI has a number there.
static void is_the_adapter_with_its_luid(void) {
  uint64_t luid = FAKE_LUID(harness.is_hip, 1);
  const OrtKeyValuePairs* adapter =
      ort->HardwareDevice_Metadata(ort->EpDevice_Device(harness.device));
  EXPECT(ort->GetKeyValue(adapter, "DxgiAdapterNumber"));
  EXPECT(strtoull(ort->GetKeyValue(adapter, "LUID"), NULL, 10) == luid);
  EXPECT(strtoull(app_metadata(harness.device, "luid"), NULL, 16) == _byteswap_uint64(luid));
}

// The handle is closed, and the renderer writes, after the import.
static void each_kind_of_memory_is_shared(void) {
  enum { ELEMENT = 20001 };
  for (size_t i = 0; i < ARRAYSIZE(memories); ++i) {
    HANDLE handle = create_shared(memories[i].kind, 1);
    fake_shared_object_t* object = fake_view_shared_object(handle);
    float* contents = (float*)fake_shared_contents(object);
    OrtExternalMemoryHandle* memory = NULL;
    check_ort(import_memory(memories[i].type, handle, BYTES, &memory));
    EXPECT(CloseHandle(handle));

    float own = 0;
    OrtValue* shared = NULL;
    OrtValue* host = wrap_tensor(&own, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, (int64_t[]){1}, 1);
    OrtExternalTensorDescriptor desc = {ORT_API_VERSION, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                        (int64_t[]){1}, 1, ELEMENT * sizeof(float)};
    INTEROP(CreateTensorFromMemory(importer, memory, &desc, &shared));
    contents[ELEMENT] = 5;
    ORT(CopyTensors(env, (const OrtValue**)&shared, &host, NULL, 1));
    EXPECT(own == 5);
    own = 7;
    ORT(CopyTensors(env, (const OrtValue**)&host, &shared, NULL, 1));
    EXPECT(contents[ELEMENT] == 7);

    ort->GetInteropApi()->ReleaseExternalMemoryHandle(memory);
    ort->ReleaseValue(shared);
    ort->ReleaseValue(host);
    UnmapViewOfFile(object);
  }
}

static void refuses_wrong_memory(void) {
  for (size_t i = 0; i < ARRAYSIZE(memories); ++i) {
    OrtExternalMemoryHandleType type = memories[i].type;
    HANDLE good = create_shared(memories[i].kind, 1), foreign = create_shared(memories[i].kind, 0);
    HANDLE event = CreateEventW(NULL, FALSE, FALSE, NULL);
    expect_error(try_memory(type, foreign, BYTES), REFUSED);
    expect_error(try_memory(type, event, BYTES), REFUSED);
    expect_error(try_memory(memories[(i + 1) % ARRAYSIZE(memories)].type, good, BYTES), REFUSED);
    expect_error(try_memory(type, good, BYTES + 1), REFUSED);
    expect_error(try_memory(type, good, 0), "needs a size");
    expect_error(try_memory(type, NULL, BYTES), "is not valid");
    expect_error(try_memory(type, INVALID_HANDLE_VALUE, BYTES), "is not valid");
    check_ort(try_memory(type, good, BYTES));
    EXPECT(CloseHandle(good) && CloseHandle(foreign) && CloseHandle(event));
  }
}

static void refuses_wrong_fences(void) {
  const OrtExternalSemaphoreType type = ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE;
  HANDLE good = create_shared(FAKE_D3D12_FENCE, 1), foreign = create_shared(FAKE_D3D12_FENCE, 0);
  HANDLE timeline = create_shared(FAKE_VULKAN_TIMELINE, 1);
  expect_error(try_fence(type, foreign), REFUSED);
  expect_error(try_fence(type, timeline), REFUSED);
  expect_error(try_fence(type, NULL), "is not valid");
  check_ort(try_fence(type, good));
  OrtStatus* status = try_fence(ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_WIN32, timeline);
  if (harness.is_hip) {
    expect_error(status, "wait for the renderer on the host");
  } else {
    check_ort(status);
  }
  EXPECT(CloseHandle(good) && CloseHandle(foreign) && CloseHandle(timeline));
}

// Wine's GetProcessHandleCount is a stub. Only sections are counted, since timers come and go.
static int64_t count_holds(void) {
  fake_gpu_usage_t usage;
  harness.fake->get_usage(&usage);
  int64_t count = usage.imports + usage.allocations;
  for (uintptr_t handle = 4; handle < MAX_HANDLE; handle += 4) {
    void* view = MapViewOfFile((HANDLE)handle, FILE_MAP_READ, 0, 0, 1);
    if (view) count += UnmapViewOfFile(view);
  }
  return count;
}

static void leaks_no_handle(void) {
  HANDLE heap = create_shared(FAKE_D3D12_HEAP, 1), fence = create_shared(FAKE_D3D12_FENCE, 1);
  int64_t before = count_holds();
  for (int round = 0; round < ROUNDS; ++round) {
    check_ort(try_memory(ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP, heap, BYTES));
    check_ort(try_fence(ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE, fence));
  }
  refuses_wrong_memory();
  refuses_wrong_fences();
  EXPECT(count_holds() == before);
  EXPECT(CloseHandle(heap) && CloseHandle(fence) && count_holds() == before - 2);
}

void run_import_tests(void) {
  INTEROP(CreateExternalResourceImporterForDevice(harness.device, &importer));
  RUN(says_what_it_can_import);
  if (harness.fake) {
    RUN(is_the_adapter_with_its_luid);
    RUN(each_kind_of_memory_is_shared);
    RUN(refuses_wrong_memory);
    RUN(refuses_wrong_fences);
    RUN(leaks_no_handle);
  }
  ort->GetInteropApi()->ReleaseExternalResourceImporter(importer);
}
