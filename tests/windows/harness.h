// What the Windows tests share. No package has cmocka for Windows, so the first failure ends the
// program. Its working directory is its own folder, whose name is not ASCII.
#ifndef BROLLY_TESTS_WINDOWS_HARNESS_H_
#define BROLLY_TESTS_WINDOWS_HARNESS_H_

#include "examples/d3d12/bridge.h"
#include "tests/fake/control.h"

#define EXPECT(condition) \
  ((condition) ? (void)0 : fail("%s:%d: expected %s", __FILE__, __LINE__, #condition))
#define RUN(test) (printf("%s\n", #test), test())

typedef struct harness_t {
  const char* backend;
  bool is_hip;
  // The last of brolly's devices, so that one which is taken for the first shows.
  const OrtEpDevice* device;
  const fake_gpu_control_t* fake;  // NULL on the CPU
} harness_t;

extern harness_t harness;

// Consumes the status.
void expect_error(OrtStatus* status, const char* part_of_message);
// The largest difference may be that share of the largest expected value.
void expect_close(const float* found, const float* expected, size_t count, float tolerance);

// On that profile of brolly, with no fallback; or, with NULL, on ONNX Runtime's own CPU provider.
OrtStatus* open_session(const wchar_t* path, const char* profile, OrtSession** out_session);
OrtValue* wrap_tensor(void* data, ONNXTensorElementDataType type, const int64_t* shape,
                      size_t rank);
float* floats_of(OrtValue* tensor);

void run_system_tests(void);
void run_decoder_tests(void);
void run_import_tests(void);
void run_frame_tests(void);
// Breaks the rule of that name, for which the fakes must end the program.
void break_rule(const char* name);

#endif  // BROLLY_TESTS_WINDOWS_HARNESS_H_
