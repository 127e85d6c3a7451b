// What these programs need of ONNX Runtime before they can run a model on brolly. Any failure ends
// the program with its message.
#ifndef BROLLY_EXAMPLES_INTEROP_ORT_APP_H_
#define BROLLY_EXAMPLES_INTEROP_ORT_APP_H_

#include <onnxruntime_c_api.h>
#include <stdbool.h>

#define ORT(call) check_ort(ort->call)
#define MAX_PORT_RANK 4

// A model's input or output. A dimension that the model leaves open is negative.
typedef struct port_t {
  char* name;
  ONNXTensorElementDataType type;
  size_t rank;
  int64_t dims[MAX_PORT_RANK];
} port_t;

// A model with one input, and the first of its outputs.
typedef struct model_t {
  OrtSession* session;
  port_t input;
  port_t output;
} model_t;

extern const OrtApi* ort;
extern OrtEnv* env;

_Noreturn void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));
void check_ort(OrtStatus* status);
// The value of a command-line option: a whole number from 1 to `most`.
uint32_t parse_count(const char* option, const char* text, uint32_t most);

// A monotonic clock.
double app_seconds(void);

// Registers the brolly that the program is linked with.
void app_start(void);
void app_stop(void);

// brolly's devices in turn, and NULL past the last.
const OrtEpDevice* app_device(size_t index);
// Empty if the device has no such metadata.
const char* app_metadata(const OrtEpDevice* device, const char* key);
uint64_t app_counter(const char* name);
// Between the host and any GPU, in either direction.
uint64_t app_bytes_copied(void);
// How many times brolly has run a model, or a part of one, on the device's backend.
uint64_t app_runs(const OrtEpDevice* device);
// The device's memory; the host's for the CPU.
OrtAllocator* app_allocator(const OrtEpDevice* device);

// With `waits` false, a run returns as soon as it is on the stream.
OrtRunOptions* app_run_options(OrtSyncStream* stream, bool waits);

model_t model_open(const OrtEpDevice* device, const char* path);
// If `*output` is NULL, it receives a new tensor in host memory.
void model_run(const model_t* model, const OrtRunOptions* options, const OrtValue* input,
               OrtValue** output);
void model_close(model_t* model);

// Takes the type and the shape.
void port_describe(port_t* port, const OrtTensorTypeAndShapeInfo* info);

#endif  // BROLLY_EXAMPLES_INTEROP_ORT_APP_H_
