// A compile-style plugin that stands in for AMD's backends. It runs one Identity node of floats.
//
// STAND_IN_MEMORY is `host` (the default), `hip` (device 0 of the fake HIP library, as AMD's HIP
// plugins label it) or `own`. STAND_IN_FAULT makes `factory`, `devices` or `default_memory` fail.
// The option `echo` makes CreateEp fail with a list of the options that reached it.
#include <onnxruntime_c_api.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#define TRY(call)                \
  do {                           \
    OrtStatus* status_ = (call); \
    if (status_) return status_; \
  } while (0)

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters): ONNX Runtime fixes these signatures.

enum { API_VERSION = 24, AMD_VENDOR_ID = 0x1002, OWN_VENDOR_ID = 0x1234 };

typedef struct factory_t {
  OrtEpFactory base;
  char name[80];
  OrtMemoryInfo* memory;
  OrtEpDevice* device;
  OrtAllocator allocator;
} factory_t;

typedef struct provider_t {
  OrtEp base;
  // The entries of API 27, which is newer than the headers.
  void* on_session_initialization_end;
  OrtStatus* (*get_default_memory)(const OrtEp* provider, const OrtMemoryDevice** out);
  void* release_captured_graph;
  factory_t* factory;
} provider_t;

static const OrtApi* ort;

static bool variable_is(const char* name, const char* value) {
  const char* text = getenv(name);
  return text && strcmp(text, value) == 0;
}

// brolly has loaded the library, and keeps it.
static void* find_in_hip(const char* name) {
#ifdef _WIN32
  return (void*)GetProcAddress(GetModuleHandleA("fake_hip.dll"), name);
#else
  return dlsym(dlopen(getenv("BROLLY_HIP_LIBRARY"), RTLD_NOW | RTLD_NOLOAD), name);
#endif
}

static OrtStatus* copy(void* target, const void* source, size_t bytes, void* stream) {
  if (!variable_is("STAND_IN_MEMORY", "hip")) {
    memcpy(target, source, bytes);
    return NULL;
  }
  int (*copy_on_device)(void*, const void*, size_t, void*) = find_in_hip("hipMemcpyDtoDAsync");
  int error = copy_on_device(target, source, bytes, stream);
  return error ? ort->CreateStatus(ORT_FAIL, "the stand-in's copy failed") : NULL;
}

static OrtStatus* compute(OrtNodeComputeInfo* info, void* state, OrtKernelContext* context) {
  const OrtValue* input = NULL;
  OrtValue* output = NULL;
  ONNXTensorElementDataType type;
  const int64_t* dims = NULL;
  const void* source = NULL;
  void* target = NULL;
  void* stream = NULL;
  size_t rank = 0;
  size_t bytes = 0;
  TRY(ort->KernelContext_GetInput(context, 0, &input));
  TRY(ort->GetTensorElementTypeAndShapeDataReference(input, &type, &dims, &rank));
  TRY(ort->KernelContext_GetOutput(context, 0, dims, rank, &output));
  TRY(ort->KernelContext_GetGPUComputeStream(context, &stream));
  TRY(ort->GetTensorSizeInBytes(input, &bytes));
  TRY(ort->GetTensorData(input, &source));
  TRY(ort->GetTensorMutableData(output, &target));
  return copy(target, source, bytes, stream);
}

static OrtStatus* create_state(OrtNodeComputeInfo* info, OrtNodeComputeContext* context,
                               void** out) {
  *out = NULL;
  return NULL;
}

static void release_state(OrtNodeComputeInfo* info, void* state) {}

static OrtStatus* compile(OrtEp* provider, const OrtGraph** graphs, const OrtNode** nodes,
                          size_t count, OrtNodeComputeInfo** out_infos, OrtNode** out_contexts) {
  static OrtNodeComputeInfo info = {API_VERSION, create_state, compute, release_state};
  out_infos[0] = &info;
  return NULL;
}

static void release_infos(OrtEp* provider, OrtNodeComputeInfo** infos, size_t count) {}

static OrtStatus* get_capability(OrtEp* provider, const OrtGraph* graph,
                                 OrtEpGraphSupportInfo* info) {
  const OrtNode* node = NULL;
  TRY(ort->Graph_GetNodes(graph, &node, 1));
  return ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(info, &node, 1, NULL);
}

static const char* get_provider_name(const OrtEp* provider) {
  return ((const provider_t*)provider)->factory->name;
}

static OrtStatus* create_session_allocator(OrtEp* provider, const OrtMemoryInfo* memory,
                                           OrtAllocator** out) {
  return ort->CreateStatus(ORT_FAIL, "a second allocator for the same memory");
}

static OrtStatus* get_default_memory(const OrtEp* provider, const OrtMemoryDevice** out) {
  *out = NULL;
  if (!variable_is("STAND_IN_FAULT", "default_memory")) return NULL;
  return ort->CreateStatus(ORT_FAIL, "a memory that has no allocator");
}

static OrtStatus* echo_options(const factory_t* factory, const OrtSessionOptions* session) {
  OrtKeyValuePairs* entries = NULL;
  const char* const* keys = NULL;
  const char* const* values = NULL;
  size_t count = 0;
  char prefix[96];
  char message[1024] = "received";
  size_t prefix_length = (size_t)snprintf(prefix, sizeof(prefix), "ep.%s.", factory->name);
  TRY(ort->GetSessionOptionsConfigEntries(session, &entries));
  ort->GetKeyValuePairs(entries, &keys, &values, &count);
  for (size_t i = 0; i < count; ++i) {
    if (strncasecmp(keys[i], prefix, prefix_length) != 0) continue;
    size_t used = strlen(message);
    snprintf(message + used, sizeof(message) - used, " [%s=%s]", keys[i], values[i]);
  }
  ort->ReleaseKeyValuePairs(entries);
  return strstr(message, ".echo=") ? ort->CreateStatus(ORT_FAIL, message) : NULL;
}

static OrtStatus* create_provider(OrtEpFactory* base, const OrtHardwareDevice* const* devices,
                                  const OrtKeyValuePairs* const* metadata, size_t count,
                                  const OrtSessionOptions* session, const OrtLogger* logger,
                                  OrtEp** out) {
  factory_t* factory = (factory_t*)base;
  if (count != 1 || metadata[0] != ort->EpDevice_EpMetadata(factory->device)) {
    return ort->CreateStatus(ORT_FAIL, "not the stand-in's own device");
  }
  TRY(echo_options(factory, session));
  provider_t* provider = malloc(sizeof(*provider));
  if (!provider) return ort->CreateStatus(ORT_FAIL, "no memory");
  *provider = (provider_t){{.ort_version_supported = 27,
                            .GetName = get_provider_name,
                            .GetCapability = get_capability,
                            .Compile = compile,
                            .ReleaseNodeComputeInfos = release_infos,
                            .CreateAllocator = create_session_allocator},
                           .get_default_memory = get_default_memory,
                           .factory = factory};
  *out = &provider->base;
  return NULL;
}

static void release_provider(OrtEpFactory* factory, OrtEp* provider) {
  free(provider);
}

static OrtStatus* get_devices(OrtEpFactory* base, const OrtHardwareDevice* const* hardware,
                              size_t count, OrtEpDevice** out, size_t capacity, size_t* out_count) {
  factory_t* factory = (factory_t*)base;
  if (variable_is("STAND_IN_FAULT", "devices")) return ort->CreateStatus(ORT_FAIL, "no listing");
  OrtKeyValuePairs* defaults = NULL;
  ort->CreateKeyValuePairs(&defaults);
  ort->AddKeyValuePair(defaults, "colour", "default");
  OrtStatus* status =
      ort->GetEpApi()->CreateEpDevice(base, hardware[count - 1], NULL, defaults, out);
  ort->ReleaseKeyValuePairs(defaults);
  TRY(status);
  factory->device = out[0];
  *out_count = 1;
  return factory->memory ? ort->GetEpApi()->EpDevice_AddAllocatorInfo(out[0], factory->memory)
                         : NULL;
}

static void* allocate(OrtAllocator* allocator, size_t bytes) {
  return malloc(bytes);
}

static void deallocate(OrtAllocator* allocator, void* memory) {
  free(memory);
}

static const OrtMemoryInfo* get_memory(const OrtAllocator* allocator) {
  return ((const factory_t*)((const char*)allocator - offsetof(factory_t, allocator)))->memory;
}

static OrtStatus* create_allocator(OrtEpFactory* factory, const OrtMemoryInfo* memory,
                                   const OrtKeyValuePairs* options, OrtAllocator** out) {
  *out = &((factory_t*)factory)->allocator;
  **out = (OrtAllocator){API_VERSION, allocate, deallocate, get_memory};
  return NULL;
}

// These two exist to be reached, and say so.
static OrtStatus* create_stream(OrtEpFactory* factory, const OrtMemoryDevice* memory,
                                const OrtKeyValuePairs* options, OrtSyncStreamImpl** out) {
  return ort->CreateStatus(ORT_FAIL, "the stand-in was asked for a stream");
}

static OrtStatus* create_importer(OrtEpFactory* base, const OrtEpDevice* device,
                                  OrtExternalResourceImporterImpl** out) {
  bool is_own = device == ((factory_t*)base)->device;
  return ort->CreateStatus(ORT_FAIL, is_own ? "the stand-in was asked for an importer" : "whose?");
}

static bool is_stream_aware(const OrtEpFactory* factory) {
  return true;
}

static const char* get_name(const OrtEpFactory* factory) {
  return ((const factory_t*)factory)->name;
}

static const char* get_version(const OrtEpFactory* factory) {
  return "1.0.0";
}

OrtStatus* CreateEpFactories(const char* name, const OrtApiBase* api_base, const OrtLogger* logger,
                             OrtEpFactory** out, size_t capacity, size_t* out_count) {
  ort = api_base->GetApi(API_VERSION);
  if (variable_is("STAND_IN_FAULT", "factory")) return ort->CreateStatus(ORT_FAIL, "no factory");
  OrtMemoryInfo* memory = NULL;
  bool is_own = variable_is("STAND_IN_MEMORY", "own");
  if (is_own || variable_is("STAND_IN_MEMORY", "hip")) {
    TRY(ort->CreateMemoryInfo_V2("Hip", OrtMemoryInfoDeviceType_GPU,
                                 is_own ? OWN_VENDOR_ID : AMD_VENDOR_ID, 0,
                                 OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator, &memory));
  }
  factory_t* factory = malloc(sizeof(*factory));
  if (!factory) return ort->CreateStatus(ORT_FAIL, "no memory");
  *factory = (factory_t){{.ort_version_supported = API_VERSION,
                          .GetName = get_name,
                          .GetVendor = get_name,
                          .GetVersion = get_version,
                          .GetSupportedDevices = get_devices,
                          .CreateEp = create_provider,
                          .ReleaseEp = release_provider,
                          .CreateAllocator = create_allocator,
                          .IsStreamAware = is_stream_aware,
                          .CreateSyncStreamForDevice = create_stream,
                          .CreateExternalResourceImporterForDevice = create_importer},
                         .memory = memory};
  snprintf(factory->name, sizeof(factory->name), "%s", name);
  out[0] = &factory->base;
  *out_count = 1;
  return NULL;
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* base) {
  factory_t* factory = (factory_t*)base;
  if (factory->memory) ort->ReleaseMemoryInfo(factory->memory);
  free(factory);
  return NULL;
}

// NOLINTEND(misc-unused-parameters)
