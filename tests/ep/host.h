// An application that uses brolly through ONNX Runtime's C API.
#ifndef BROLLY_TESTS_EP_HOST_H_
#define BROLLY_TESTS_EP_HOST_H_

#include <onnxruntime_c_api.h>

#include "tests/ep/check.h"
#include "tests/fake/control.h"

#define OWN_NAME "BrollyExecutionProvider"
#define AMD_NAME "AMDGPUExecutionProvider"

// The test model looks up rows of a constant table, in which element i is i.
enum { TABLE_ROWS = 8, TABLE_COLUMNS = 4 };

typedef struct host_t {
  const char* backend;
  const char* library_path;
  const char* stand_in_path;  // a plugin to load as a delegate
  void* library;
  const OrtApiBase* api_base;
  OrtEnv* env;
  const fake_gpu_control_t* fake;  // NULL on the CPU and on a real GPU
  const char* registered_name;
  const OrtEpDevice* devices[8];
  size_t device_count;
} host_t;

extern host_t host;
extern const OrtApi* ort;

#define ORT(call) expect_success(ort->call, #call)
void expect_success(OrtStatus* status, const char* call);
void expect_error(OrtStatus* status, const char* part_of_message);

void host_start(const char* backend, const char* library_path, const char* ort_path);
void host_register(const char* name);
void host_unregister(void);

// Fixtures for cmocka. The last also checks that nothing is left on a fake GPU.
int register_as_brolly(void** state);
int register_as_amd(void** state);
int unregister(void** state);

uint64_t read_counter(const char* name);

OrtSession* create_lookup_session(void);
OrtStatus* run_lookup(OrtSession* session, const OrtRunOptions* options, const OrtValue* ids,
                      OrtValue** rows);

typedef enum place_t { PAGEABLE, PINNED, ON_DEVICE, ON_SECOND_DEVICE } place_t;

OrtAllocator* shared_allocator(place_t place);
OrtValue* create_ids(place_t place, int64_t id);
// Room for the rows of that many ids.
OrtValue* create_rows(place_t place, int64_t count);
void* data_of(OrtValue* tensor);
void copy_tensor(const OrtValue* source, OrtValue* target, OrtSyncStream* stream);
void expect_row(const OrtValue* rows, int64_t id);

int run_factory_tests(void);
int run_memory_tests(void);
int run_stream_tests(void);

#endif  // BROLLY_TESTS_EP_HOST_H_
