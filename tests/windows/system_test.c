// The DLL by itself: where it looks for drivers and delegates, files, threads and unloading.
#include <brolly/brolly.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/windows/harness.h"

static void expect_status(brolly_status_t status, brolly_code_t code, const char* part) {
  const char* message = brolly_status_message(status);
  if (brolly_status_code(status) != code || !strstr(message, part)) fail("unexpected: %s", message);
  brolly_status_free(status);
}

static void ok(brolly_status_t status) {
  expect_status(status, BROLLY_OK, "");
}

// The same file is then found once the application adds its folder to the search.
static void takes_no_driver_from_the_working_directory_or_path(void) {
  wchar_t home[MAX_PATH], folder[MAX_PATH];
  int32_t count = 0;
  CreateDirectoryW(L"planted", NULL);
  EXPECT(CopyFileW(L"fake_cuda.dll", L"planted\\nvcuda.dll", FALSE));
  EXPECT(CopyFileW(L"fake_hip.dll", L"planted\\amdhip64_6.dll", FALSE));
  EXPECT(GetCurrentDirectoryW(MAX_PATH, home) && SetCurrentDirectoryW(L"planted"));
  EXPECT(GetCurrentDirectoryW(MAX_PATH, folder) && SetEnvironmentVariableW(L"PATH", folder));
  SetEnvironmentVariableW(L"BROLLY_CUDA_LIBRARY", NULL);
  SetEnvironmentVariableW(L"BROLLY_HIP_LIBRARY", NULL);
  expect_status(brolly_device_count(BROLLY_BACKEND_CUDA, &count), BROLLY_UNAVAILABLE,
                "install NVIDIA's driver");
  expect_status(brolly_device_count(BROLLY_BACKEND_HIP, &count), BROLLY_UNAVAILABLE,
                "install AMD's HIP");
  EXPECT(!GetModuleHandleW(L"nvcuda.dll") && !GetModuleHandleW(L"amdhip64_6.dll"));

  EXPECT(SetCurrentDirectoryW(home) && AddDllDirectory(folder));
  ok(brolly_device_count(BROLLY_BACKEND_CUDA, &count));
  ok(brolly_device_count(BROLLY_BACKEND_HIP, &count));
}

static void reports_a_driver_that_is_no_library(void) {
  int32_t count = 0;
  SetEnvironmentVariableW(L"BROLLY_CUDA_LIBRARY", L".\\identity.onnx");
  expect_status(brolly_device_count(BROLLY_BACKEND_CUDA, &count), BROLLY_UNAVAILABLE,
                "cannot load the library that BROLLY_CUDA_LIBRARY names");
}

// Enough for every transfer thread, at an offset beyond 32 bits, under a path beyond MAX_PATH.
static void writes_and_reads_a_file(void) {
  enum { BYTES = 20 << 20, NAME_LENGTH = 240 };
  const uint64_t offset = ((uint64_t)1 << 32) + 3;
  char path[NAME_LENGTH + 1] = u8"\u6587\u4ef6";
  memset(path + strlen(path), 'x', NAME_LENGTH - strlen(path));

  brolly_device_t* device;
  brolly_queue_t* queue;
  brolly_semaphore_t* done;
  brolly_buffer_t *source, *target;
  brolly_file_t* file;
  brolly_buffer_desc_t desc = {.size = sizeof desc, .bytes = BYTES, .kind = BROLLY_MEMORY_HOST};
  ok(brolly_device_open(&(brolly_device_desc_t){sizeof(brolly_device_desc_t), BROLLY_BACKEND_CPU},
                        &device));
  ok(brolly_queue_create(device, NULL, &queue));
  ok(brolly_semaphore_create(0, &done));
  ok(brolly_buffer_allocate(device, &desc, &source));
  ok(brolly_buffer_allocate(device, &desc, &target));
  uint32_t* words = brolly_buffer_address(source);
  for (uint32_t i = 0; i < BYTES / sizeof *words; ++i) words[i] = i * 2654435761U;

  uint64_t bytes = 0;
  brolly_order_t order = {sizeof order, .signals = &(brolly_timepoint_t){done, 1}, 1};
  expect_status(brolly_file_open(path, BROLLY_ACCESS_READ, 0, &file), BROLLY_NOT_FOUND, "");
  ok(brolly_file_open(path, 0, BROLLY_FILE_CREATE, &file));
  ok(brolly_queue_write(queue, NULL, source, 0, file, offset, BYTES));
  ok(brolly_queue_read(queue, &order, file, offset, target, 0, BYTES));
  ok(brolly_semaphore_wait(done, 1, BROLLY_FOREVER));
  ok(brolly_file_bytes(file, &bytes));
  EXPECT(bytes == offset + BYTES && memcmp(words, brolly_buffer_address(target), BYTES) == 0);

  brolly_file_release(file);
  brolly_buffer_release(source);
  brolly_buffer_release(target);
  brolly_semaphore_release(done);
  brolly_queue_release(queue);
  brolly_device_release(device);
}

static void refuses_what_is_no_file(void) {
  brolly_file_t* file;
  expect_status(brolly_file_open("NUL", BROLLY_ACCESS_READ, 0, &file), BROLLY_INVALID_ARGUMENT,
                "not a regular file");
  expect_status(brolly_file_open("caf\xe9", BROLLY_ACCESS_READ, 0, &file), BROLLY_INVALID_ARGUMENT,
                "not UTF-8");
}

// The shorter wait is served by a timer, and the longer by the condition.
static void waits_for_as_long_as_asked(void) {
  brolly_semaphore_t* never;
  ok(brolly_semaphore_create(0, &never));
  for (uint64_t nanoseconds = 300000; nanoseconds <= 30000000; nanoseconds *= 100) {
    double start = app_seconds();
    expect_status(brolly_semaphore_wait(never, 1, nanoseconds), BROLLY_TIMED_OUT, "");
    EXPECT(app_seconds() - start >= 1e-9 * (double)nanoseconds);
  }
  brolly_semaphore_release(never);
}

static void stays_loaded(void) {
  EXPECT(CopyFileW(L"brolly.dll", L"second_brolly.dll", FALSE));
  HMODULE library = LoadLibraryW(L"second_brolly.dll");
  EXPECT(library && FreeLibrary(library) && GetModuleHandleW(L"second_brolly.dll"));
}

// The colon after a drive does not end an entry. A path without a drive is not absolute.
static void loads_delegates_by_absolute_path(void) {
  wchar_t path[MAX_PATH], list[3 * MAX_PATH];
  EXPECT(GetFullPathNameW(L"migraphx-backend.dll", MAX_PATH, path, NULL));
  swprintf(list, ARRAYSIZE(list), L"listed=%ls;driveless=%ls", path, path + wcslen(L"Z:"));
  EXPECT(SetEnvironmentVariableW(L"BROLLY_DELEGATES", list));
  EXPECT(SetEnvironmentVariableW(L"BROLLY_PROFILE", L"cpu"));
  app_start();
  harness.device = app_device(0);
  OrtSession* session = NULL;
  expect_error(open_session(L"identity.onnx", "driveless", &session), "is not absolute");
  check_ort(open_session(L"identity.onnx", "listed", &session));
  ort->ReleaseSession(session);
  app_stop();
}

void run_system_tests(void) {
  RUN(takes_no_driver_from_the_working_directory_or_path);
  RUN(reports_a_driver_that_is_no_library);
  RUN(writes_and_reads_a_file);
  RUN(refuses_what_is_no_file);
  RUN(waits_for_as_long_as_asked);
  RUN(stays_loaded);
  RUN(loads_delegates_by_absolute_path);
}
