#include "tests/ep/host.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "brolly/library.h"

#define OLDEST_API 24

host_t host;
const OrtApi* ort;

void expect_success(OrtStatus* status, const char* call) {
  if (status) fail_msg("%s: %s", call, ort->GetErrorMessage(status));
}

void expect_error(OrtStatus* status, const char* part_of_message) {
  assert_non_null(status);
  const char* message = ort->GetErrorMessage(status);
  if (!strstr(message, part_of_message)) fail_msg("'%s' lacks '%s'", message, part_of_message);
  ort->ReleaseStatus(status);
}

static void* open_library(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  if (library) return library;
  print_error("%s\n", dlerror());
  exit(EXIT_FAILURE);
}

void host_start(const char* backend, const char* library_path, const char* ort_path) {
  const OrtApiBase* (*get_api_base)(void) = dlsym(open_library(ort_path), "OrtGetApiBase");
  host = (host_t){.backend = backend,
                  .library_path = library_path,
                  .library = open_library(library_path),
                  .api_base = get_api_base()};
  ort = host.api_base->GetApi(OLDEST_API);
  setenv("BROLLY_PROFILE", backend, 1);
  if (strcmp(backend, "cpu") != 0) {
    const char* driver =
        getenv(strcmp(backend, "hip") ? "BROLLY_CUDA_LIBRARY" : "BROLLY_HIP_LIBRARY");
    if (driver) host.fake = dlsym(open_library(driver), FAKE_GPU_CONTROL);
  }
  ORT(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &host.env));
}

void host_register(const char* name) {
  const OrtEpDevice* const* devices = NULL;
  size_t count = 0;
  ORT(RegisterExecutionProviderLibrary(host.env, name, host.library_path));
  ORT(GetEpDevices(host.env, &devices, &count));
  host.registered_name = name;
  host.device_count = 0;
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(ort->EpDevice_EpName(devices[i]), name) != 0) continue;
    assert_string_equal(ort->GetKeyValue(ort->EpDevice_EpMetadata(devices[i]), "backend"),
                        host.backend);
    host.devices[host.device_count++] = devices[i];
  }
  assert_true(host.device_count > 0);
}

void host_unregister(void) {
  ORT(UnregisterExecutionProviderLibrary(host.env, host.registered_name));
  host.registered_name = NULL;
}

int register_as_brolly(void** state) {
  (void)state;
  host_register(OWN_NAME);
  return 0;
}

int register_as_amd(void** state) {
  (void)state;
  host_register(AMD_NAME);
  return 0;
}

int unregister(void** state) {
  (void)state;
  if (host.fake) host.fake->set_paused(NULL, false);
  if (host.registered_name) host_unregister();
  if (!host.fake) return 0;
  fake_gpu_usage_t usage;
  host.fake->get_usage(&usage);
  assert_memory_equal(&usage, &(fake_gpu_usage_t){0}, sizeof(usage));
  return 0;
}

uint64_t read_counter(const char* name) {
  __typeof__(brolly_counter)* counter = dlsym(host.library, "brolly_counter");
  uint64_t value = 0;
  assert_null(counter(name, &value));
  return value;
}

static OrtValueInfo* describe(const char* name, ONNXTensorElementDataType type, size_t rank) {
  const OrtModelEditorApi* editor = ort->GetModelEditorApi();
  const int64_t dims[] = {-1, TABLE_COLUMNS};
  OrtTensorTypeAndShapeInfo* tensor = NULL;
  OrtTypeInfo* info = NULL;
  OrtValueInfo* value = NULL;
  ORT(CreateTensorTypeAndShapeInfo(&tensor));
  ORT(SetTensorElementType(tensor, type));
  ORT(SetDimensions(tensor, dims, rank));
  expect_success(editor->CreateTensorTypeInfo(tensor, &info), name);
  expect_success(editor->CreateValueInfo(name, info, &value), name);
  ort->ReleaseTypeInfo(info);
  ort->ReleaseTensorTypeAndShapeInfo(tensor);
  return value;
}

static OrtModel* create_lookup_model(void) {
  const OrtModelEditorApi* editor = ort->GetModelEditorApi();
  OrtValueInfo* input = describe("ids", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, 1);
  OrtValueInfo* output = describe("rows", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 2);
  OrtValue* table = create_rows(PAGEABLE, TABLE_ROWS);
  float* elements = data_of(table);
  for (int i = 0; i < TABLE_ROWS * TABLE_COLUMNS; ++i) elements[i] = (float)i;

  OrtGraph* graph = NULL;
  OrtNode* node = NULL;
  OrtModel* model = NULL;
  expect_success(editor->CreateGraph(&graph), "graph");
  expect_success(editor->SetGraphInputs(graph, &input, 1), "inputs");
  expect_success(editor->SetGraphOutputs(graph, &output, 1), "outputs");
  expect_success(editor->AddInitializerToGraph(graph, "table", table, false), "table");
  expect_success(editor->CreateNode("Gather", "", "lookup", (const char*[]){"table", "ids"}, 2,
                                    (const char*[]){"rows"}, 1, NULL, 0, &node),
                 "node");
  expect_success(editor->AddNodeToGraph(graph, node), "node");
  expect_success(editor->CreateModel((const char*[]){""}, (const int[]){21}, 1, &model), "model");
  expect_success(editor->AddGraphToModel(model, graph), "model");
  return model;
}

OrtSession* create_lookup_session(void) {
  OrtModel* model = create_lookup_model();
  OrtSessionOptions* options = NULL;
  OrtSession* session = NULL;
  ORT(CreateSessionOptions(&options));
  ORT(SetIntraOpNumThreads(options, 1));
  ORT(AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
  ORT(SessionOptionsAppendExecutionProvider_V2(options, host.env, host.devices, 1, NULL, NULL, 0));
  ORT(GetModelEditorApi()->CreateSessionFromModel(host.env, model, options, &session));
  ort->ReleaseSessionOptions(options);
  ort->ReleaseModel(model);
  return session;
}

OrtStatus* run_lookup(OrtSession* session, const OrtRunOptions* options, const OrtValue* ids,
                      OrtValue** rows) {
  return ort->Run(session, options, (const char*[]){"ids"}, &ids, 1, (const char*[]){"rows"}, 1,
                  rows);
}

OrtAllocator* shared_allocator(place_t place) {
  OrtAllocator* allocator = NULL;
  if (place == PAGEABLE) {
    ORT(GetAllocatorWithDefaultOptions(&allocator));
    return allocator;
  }
  const OrtMemoryInfo* memory = ort->EpDevice_MemoryInfo(
      host.devices[place == ON_SECOND_DEVICE],
      place == PINNED ? OrtDeviceMemoryType_HOST_ACCESSIBLE : OrtDeviceMemoryType_DEFAULT);
  assert_non_null(memory);
  ORT(GetSharedAllocator(host.env, memory, &allocator));
  assert_non_null(allocator);
  return allocator;
}

OrtValue* create_ids(place_t place, int64_t id) {
  OrtValue* ids = NULL;
  ORT(CreateTensorAsOrtValue(shared_allocator(place), (const int64_t[]){1}, 1,
                             ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &ids));
  if (place == PAGEABLE || place == PINNED) {
    *(int64_t*)data_of(ids) = id;
    return ids;
  }
  OrtValue* source = create_ids(PAGEABLE, id);
  copy_tensor(source, ids, NULL);
  ort->ReleaseValue(source);
  return ids;
}

OrtValue* create_rows(place_t place, int64_t count) {
  OrtValue* rows = NULL;
  ORT(CreateTensorAsOrtValue(shared_allocator(place), (const int64_t[]){count, TABLE_COLUMNS}, 2,
                             ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &rows));
  return rows;
}

void* data_of(OrtValue* tensor) {
  void* data = NULL;
  ORT(GetTensorMutableData(tensor, &data));
  return data;
}

void copy_tensor(const OrtValue* source, OrtValue* target, OrtSyncStream* stream) {
  ORT(CopyTensors(host.env, &source, &target, stream, 1));
}

void expect_row(const OrtValue* rows, int64_t id) {
  const void* data = NULL;
  float expected[TABLE_COLUMNS];
  for (int i = 0; i < TABLE_COLUMNS; ++i) expected[i] = (float)(id * TABLE_COLUMNS + i);
  ORT(GetTensorData(rows, &data));
  assert_memory_equal(data, expected, sizeof(expected));
}
