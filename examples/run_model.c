// Runs a model on brolly through ONNX Runtime's C API, and prints its first output.
//
//   cc run_model.c -lonnxruntime -o run_model
//   run_model /absolute/path/libbrolly.so model.onnx 1.5 2 -3
//
// The model takes one row of floats, and gives floats. The program does not link to brolly: ONNX
// Runtime loads it.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EP_NAME "BrollyExecutionProvider"
#define OLDEST_API 24

static const OrtApi* ort;

static void stop(const char* message) {
  fprintf(stderr, "run_model: %s\n", message);
  exit(1);
}

static void check(OrtStatus* status) {
  if (status) stop(ort->GetErrorMessage(status));
}

static const OrtEpDevice* first_device(const OrtEnv* env) {
  const OrtEpDevice* const* devices;
  size_t count;
  check(ort->GetEpDevices(env, &devices, &count));
  for (size_t i = 0; i < count; i++) {
    if (strcmp(ort->EpDevice_EpName(devices[i]), EP_NAME) == 0) return devices[i];
  }
  stop("brolly offers no device");
  return NULL;
}

static OrtSession* open_session(OrtEnv* env, const OrtEpDevice* device, const char* model) {
  const char *keys[] = {"strict"}, *values[] = {"1"};
  OrtSessionOptions* options;
  OrtSession* session;
  check(ort->CreateSessionOptions(&options));
  check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &device, 1, keys, values, 1));
  check(ort->CreateSession(env, model, options, &session));
  ort->ReleaseSessionOptions(options);
  return session;
}

static void print_floats(OrtValue* tensor) {
  float* numbers;
  size_t bytes;
  check(ort->GetTensorMutableData(tensor, (void**)&numbers));
  check(ort->GetTensorSizeInBytes(tensor, &bytes));
  for (size_t i = 0; i < bytes / sizeof(float); i++) printf(" %g", numbers[i]);
  printf("\n");
}

int main(int count, char** arguments) {
  if (count < 4) {
    fprintf(stderr, "usage: run_model LIBRARY MODEL NUMBER...\n");
    return 2;
  }
  ort = OrtGetApiBase()->GetApi(OLDEST_API);
  if (!ort) stop("this needs ONNX Runtime 1.24 or newer");
  OrtEnv* env;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "run_model", &env));
  check(ort->RegisterExecutionProviderLibrary(env, EP_NAME, arguments[1]));
  const OrtEpDevice* device = first_device(env);
  OrtSession* session = open_session(env, device, arguments[2]);

  OrtAllocator* allocator;
  OrtValue *input, *output = NULL;
  char *input_name, *output_name;
  float* numbers;
  const int64_t shape[] = {1, count - 3};
  check(ort->GetAllocatorWithDefaultOptions(&allocator));
  check(ort->SessionGetInputName(session, 0, allocator, &input_name));
  check(ort->SessionGetOutputName(session, 0, allocator, &output_name));
  check(ort->CreateTensorAsOrtValue(allocator, shape, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                    &input));
  check(ort->GetTensorMutableData(input, (void**)&numbers));
  for (int i = 3; i < count; i++) numbers[i - 3] = strtof(arguments[i], NULL);

  check(ort->Run(session, NULL, (const char* const*)&input_name, (const OrtValue* const*)&input, 1,
                 (const char* const*)&output_name, 1, &output));
  printf("%s:", ort->GetKeyValue(ort->EpDevice_EpMetadata(device), "backend"));
  print_floats(output);

  check(ort->AllocatorFree(allocator, input_name));
  check(ort->AllocatorFree(allocator, output_name));
  ort->ReleaseValue(input);
  ort->ReleaseValue(output);
  ort->ReleaseSession(session);
  ort->ReleaseEnv(env);
  return 0;
}
