#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/windows/harness.h"

harness_t harness;

void expect_error(OrtStatus* status, const char* part_of_message) {
  const char* message = status ? ort->GetErrorMessage(status) : "success";
  if (!strstr(message, part_of_message)) fail("'%s' lacks '%s'", message, part_of_message);
  ort->ReleaseStatus(status);
}

void expect_close(const float* found, const float* expected, size_t count, float tolerance) {
  float largest = 0;
  for (size_t i = 0; i < count; ++i) largest = fmaxf(largest, fabsf(expected[i]));
  EXPECT(largest > 0);
  for (size_t i = 0; i < count; ++i) {
    if (fabsf(found[i] - expected[i]) <= tolerance * largest) continue;
    fail("element %zu is %g, and should be %g", i, found[i], expected[i]);
  }
}

OrtStatus* open_session(const wchar_t* path, const char* profile, OrtSession** out_session) {
  OrtSessionOptions* options = NULL;
  ORT(CreateSessionOptions(&options));
  ORT(SetIntraOpNumThreads(options, 1));
  if (profile) {
    ORT(AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1"));
    ORT(SessionOptionsAppendExecutionProvider_V2(options, env, &harness.device, 1,
                                                 (const char*[]){"profile", "strict"},
                                                 (const char*[]){profile, "1"}, 2));
  }
  OrtStatus* status = ort->CreateSession(env, path, options, out_session);
  ort->ReleaseSessionOptions(options);
  return status;
}

OrtValue* wrap_tensor(void* data, ONNXTensorElementDataType type, const int64_t* shape,
                      size_t rank) {
  size_t bytes = type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 ? sizeof(int64_t) : sizeof(float);
  for (size_t i = 0; i < rank; ++i) bytes *= shape[i];
  OrtAllocator* host = NULL;
  OrtValue* tensor = NULL;
  ORT(GetAllocatorWithDefaultOptions(&host));
  ORT(CreateTensorWithDataAsOrtValue(host->Info(host), data, bytes, shape, rank, type, &tensor));
  return tensor;
}

float* floats_of(OrtValue* tensor) {
  void* data = NULL;
  ORT(GetTensorMutableData(tensor, &data));
  return data;
}

static void start(const char* backend) {
  harness = (harness_t){.backend = backend, .is_hip = strcmp(backend, "hip") == 0};
  app_start();
  for (size_t i = 0; app_device(i); ++i) harness.device = app_device(i);
  EXPECT(strcmp(app_metadata(harness.device, "backend"), backend) == 0);
  if (strcmp(backend, "cpu") == 0) return;
  HMODULE driver = GetModuleHandleW(harness.is_hip ? L"fake_hip.dll" : L"fake_cuda.dll");
  harness.fake = (const void*)GetProcAddress(driver, FAKE_GPU_CONTROL);
  EXPECT(harness.fake);
}

static void stop(void) {
  app_stop();
  if (!harness.fake) return;
  fake_gpu_usage_t usage;
  harness.fake->get_usage(&usage);
  EXPECT(memcmp(&usage, &(fake_gpu_usage_t){0}, sizeof usage) == 0);
}

int main(int count, char** arguments) {
  if (count < 2) fail("usage: windows_test system|cpu|cuda|hip [RULE]");
  setvbuf(stdout, NULL, _IONBF, 0);
  if (strcmp(arguments[1], "system") == 0) {
    run_system_tests();
    return 0;
  }
  start(arguments[1]);
  if (count > 2) break_rule(arguments[2]);
  run_decoder_tests();
  run_import_tests();
  if (harness.fake) run_frame_tests();
  stop();
  return 0;
}
