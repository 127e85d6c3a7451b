#include "examples/interop/ort_app.h"

#include <brolly/brolly.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef _WIN32
#include <windows.h>
#define PROGRAM_NAME (strrchr(_pgmptr, '\\') + 1)
#else
#include <dlfcn.h>
#define PROGRAM_NAME program_invocation_short_name
#endif

#define EP_NAME "BrollyExecutionProvider"

const OrtApi* ort;
OrtEnv* env;

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fflush(stdout);
  fprintf(stderr, "%s: ", PROGRAM_NAME);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  // Exit handlers would run while the drivers' threads still work.
  _Exit(EXIT_FAILURE);
}

void check_ort(OrtStatus* status) {
  if (status) fail("%s", ort->GetErrorMessage(status));
}

uint32_t parse_count(const char* option, const char* text, uint32_t most) {
  char* end = NULL;
  long long count = strtoll(text, &end, 10);
  if (*end || count < 1 || count > most) fail("%s takes a number from 1 to %u", option, most);
  return (uint32_t)count;
}

#ifdef _WIN32

// The longest path, in UTF-16, which is what ONNX Runtime takes on Windows.
#define MAX_PATH_LENGTH 32768

double app_seconds(void) {
  LARGE_INTEGER now, rate;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&rate);
  return (double)now.QuadPart / (double)rate.QuadPart;
}

// ONNX Runtime refuses a plugin whose path is outside the ANSI code page. A short path never is.
static ORTCHAR_T* find_brolly(void) {
  wchar_t path[MAX_PATH_LENGTH];
  HMODULE library = GetModuleHandleW(L"brolly.dll");
  if (!library || !GetModuleFileNameW(library, path, MAX_PATH_LENGTH)) return NULL;
  GetShortPathNameW(path, path, MAX_PATH_LENGTH);
  return _wcsdup(path);
}

static OrtStatus* create_session(const char* path, OrtSessionOptions* options, OrtSession** out) {
  wchar_t wide[MAX_PATH_LENGTH];
  if (!MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, MAX_PATH_LENGTH)) fail("too long a path");
  return ort->CreateSession(env, wide, options, out);
}

#else

double app_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static ORTCHAR_T* find_brolly(void) {
  Dl_info library;
  return dladdr((void*)brolly_version, &library) ? realpath(library.dli_fname, NULL) : NULL;
}

static OrtStatus* create_session(const char* path, OrtSessionOptions* options, OrtSession** out) {
  return ort->CreateSession(env, path, options, out);
}

#endif

void app_start(void) {
  // Some releases of ONNX Runtime would otherwise report their use over the network.
  if (!getenv("ORT_DISABLE_TELEMETRY")) putenv("ORT_DISABLE_TELEMETRY=1");
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (!ort) fail("this needs ONNX Runtime 1.%d or newer", ORT_API_VERSION);
  ORTCHAR_T* path = find_brolly();
  if (!path) fail("cannot tell where brolly's library is");
  ORT(CreateEnv(ORT_LOGGING_LEVEL_WARNING, PROGRAM_NAME, &env));
  ORT(RegisterExecutionProviderLibrary(env, EP_NAME, path));
  free(path);
}

void app_stop(void) {
  ORT(UnregisterExecutionProviderLibrary(env, EP_NAME));
  ort->ReleaseEnv(env);
}

const OrtEpDevice* app_device(size_t index) {
  const OrtEpDevice* const* devices = NULL;
  size_t count = 0;
  ORT(GetEpDevices(env, &devices, &count));
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(ort->EpDevice_EpName(devices[i]), EP_NAME) == 0 && index-- == 0) return devices[i];
  }
  return NULL;
}

const char* app_metadata(const OrtEpDevice* device, const char* key) {
  const char* value = ort->GetKeyValue(ort->EpDevice_EpMetadata(device), key);
  return value ? value : "";
}

uint64_t app_counter(const char* name) {
  uint64_t value = 0;
  brolly_status_t status = brolly_counter(name, &value);
  if (status) fail("%s", brolly_status_message(status));
  return value;
}

uint64_t app_bytes_copied(void) {
  return app_counter("bytes_to_device") + app_counter("bytes_to_host");
}

uint64_t app_runs(const OrtEpDevice* device) {
  char name[32];
  snprintf(name, sizeof(name), "runs.%s", app_metadata(device, "backend"));
  return app_counter(name);
}

OrtAllocator* app_allocator(const OrtEpDevice* device) {
  const OrtMemoryInfo* memory = ort->EpDevice_MemoryInfo(device, OrtDeviceMemoryType_DEFAULT);
  OrtAllocator* allocator = NULL;
  if (memory) ORT(GetSharedAllocator(env, memory, &allocator));
  if (!memory) ORT(GetAllocatorWithDefaultOptions(&allocator));
  return allocator;
}

OrtRunOptions* app_run_options(OrtSyncStream* stream, bool waits) {
  OrtRunOptions* options = NULL;
  ORT(CreateRunOptions(&options));
  ort->RunOptionsSetSyncStream(options, stream);
  if (!waits) ORT(AddRunConfigEntry(options, "disable_synchronize_execution_providers", "1"));
  return options;
}

void port_describe(port_t* port, const OrtTensorTypeAndShapeInfo* info) {
  if (!info) fail("'%s' is not a tensor", port->name);
  ORT(GetTensorElementType(info, &port->type));
  ORT(GetDimensionsCount(info, &port->rank));
  if (port->rank > MAX_PORT_RANK) fail("'%s' has too many dimensions for a picture", port->name);
  ORT(GetDimensions(info, port->dims, port->rank));
}

static void read_port(port_t* port, OrtTypeInfo* type) {
  const OrtTensorTypeAndShapeInfo* info = NULL;
  ORT(CastTypeInfoToTensorInfo(type, &info));
  port_describe(port, info);
  ort->ReleaseTypeInfo(type);
}

model_t model_open(const OrtEpDevice* device, const char* path) {
  // Left to choose, the CPU backend would take only language models.
  const char* key = "profile";
  const char* backend = app_metadata(device, "backend");
  OrtSessionOptions* options = NULL;
  model_t model = {0};
  ORT(CreateSessionOptions(&options));
  ORT(SessionOptionsAppendExecutionProvider_V2(options, env, &device, 1, &key, &backend, 1));
  check_ort(create_session(path, options, &model.session));
  ort->ReleaseSessionOptions(options);

  size_t inputs = 0;
  ORT(SessionGetInputCount(model.session, &inputs));
  if (inputs != 1) fail("%s has %zu inputs, but must have one", path, inputs);
  OrtAllocator* allocator = NULL;
  OrtTypeInfo* type = NULL;
  ORT(GetAllocatorWithDefaultOptions(&allocator));
  ORT(SessionGetInputName(model.session, 0, allocator, &model.input.name));
  ORT(SessionGetInputTypeInfo(model.session, 0, &type));
  read_port(&model.input, type);
  ORT(SessionGetOutputName(model.session, 0, allocator, &model.output.name));
  ORT(SessionGetOutputTypeInfo(model.session, 0, &type));
  read_port(&model.output, type);
  return model;
}

void model_run(const model_t* model, const OrtRunOptions* options, const OrtValue* input,
               OrtValue** output) {
  const char* input_name = model->input.name;
  const char* output_name = model->output.name;
  ORT(Run(model->session, options, &input_name, &input, 1, &output_name, 1, output));
}

void model_close(model_t* model) {
  OrtAllocator* allocator = NULL;
  ORT(GetAllocatorWithDefaultOptions(&allocator));
  ORT(AllocatorFree(allocator, model->input.name));
  ORT(AllocatorFree(allocator, model->output.name));
  ort->ReleaseSession(model->session);
}
