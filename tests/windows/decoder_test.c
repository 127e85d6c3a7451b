// Decoders whose folders, files and weights have names outside every ANSI code page.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/windows/harness.h"

// Of the SmolLM2 fixtures.
enum { CACHES = 4, VOCABULARY = 200 };
enum { PROMPT_TOKENS = 7, STEPS = 4, MAX_TOKENS = PROMPT_TOKENS + STEPS };

#define FOLDER L"mod\u00e8le \u6a21\u578b \U0001F302"
#define MODEL FOLDER L"\\\u043c\u043e\u0434\u0435\u043b\u044c.onnx"
#define WEIGHTS FOLDER L"\\\u6743\u91cd\u03b1\u03b2.data"
// In UTF-8, as long as the fixtures' own name for it.
static const char weights_name[] = u8"\u6743\u91cd\u03b1\u03b2.data";
static const char original_name[] = "model.onnx.data";
_Static_assert(sizeof weights_name == sizeof original_name, "the model is patched in place");

static void install(const wchar_t* fixture) {
  static char model[1 << 20];
  wchar_t path[MAX_PATH];
  CreateDirectoryW(FOLDER, NULL);
  swprintf(path, MAX_PATH, L"%ls\\model.onnx.data", fixture);
  EXPECT(CopyFileW(path, WEIGHTS, FALSE));

  swprintf(path, MAX_PATH, L"%ls\\model.onnx", fixture);
  FILE* source = _wfopen(path, L"rb");
  FILE* target = _wfopen(MODEL, L"wb");
  EXPECT(source && target);
  size_t bytes = fread(model, 1, sizeof model, source), length = strlen(original_name);
  for (size_t i = 0; i + length <= bytes; ++i) {
    if (memcmp(model + i, original_name, length) == 0) memcpy(model + i, weights_name, length);
  }
  EXPECT(fwrite(model, 1, bytes, target) == bytes);
  EXPECT(fclose(source) == 0 && fclose(target) == 0);
}

// A prompt and then single tokens, through the session's own cache. Gives each token's logits.
static void converse(OrtSession* session, int64_t head_size, float* out_logits) {
  static const char* const input_names[] = {"past_key_values.0.key",
                                            "past_key_values.0.value",
                                            "past_key_values.1.key",
                                            "past_key_values.1.value",
                                            "input_ids",
                                            "attention_mask"};
  static const char* const output_names[] = {"present.0.key", "present.0.value", "present.1.key",
                                             "present.1.value", "logits"};
  int64_t ids[MAX_TOKENS], mask[MAX_TOKENS];
  for (int i = 0; i < MAX_TOKENS; ++i) ids[i] = (37 * i + 11) % VOCABULARY, mask[i] = 1;
  OrtValue* inputs[CACHES + 2];
  for (int i = 0; i < CACHES; ++i) {
    inputs[i] = wrap_tensor(out_logits, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                            (int64_t[]){1, 1, 0, head_size}, 4);
  }
  for (int64_t past = 0, count = PROMPT_TOKENS; past < MAX_TOKENS; past += count, count = 1) {
    const ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
    OrtValue* outputs[CACHES + 1] = {0};
    inputs[CACHES] = wrap_tensor(ids + past, type, (int64_t[]){1, count}, 2);
    inputs[CACHES + 1] = wrap_tensor(mask, type, (int64_t[]){1, past + count}, 2);
    ORT(Run(session, NULL, input_names, (const OrtValue**)inputs, CACHES + 2, output_names,
            CACHES + 1, outputs));
    memcpy(out_logits + past * VOCABULARY, floats_of(outputs[CACHES]),
           count * VOCABULARY * sizeof(float));
    for (int i = 0; i < CACHES + 2; ++i) ort->ReleaseValue(inputs[i]);
    for (int i = 0; i < CACHES; ++i) inputs[i] = outputs[i];
    ort->ReleaseValue(outputs[CACHES]);
  }
  for (int i = 0; i < CACHES; ++i) ort->ReleaseValue(inputs[i]);
}

static void check_decoder(const wchar_t* path, int64_t head_size, float tolerance) {
  static float found[MAX_TOKENS * VOCABULARY], expected[MAX_TOKENS * VOCABULARY];
  uint64_t runs = app_runs(harness.device), loaded = app_counter("weight_bytes_loaded");
  OrtSession *session = NULL, *reference = NULL;
  check_ort(open_session(path, harness.backend, &session));
  check_ort(open_session(path, NULL, &reference));
  converse(session, head_size, found);
  converse(reference, head_size, expected);
  expect_close(found, expected, ARRAYSIZE(found), tolerance);
  EXPECT(app_runs(harness.device) == runs + 1 + STEPS);
  EXPECT(app_counter("weight_bytes_loaded") > loaded);
  ort->ReleaseSession(session);
  ort->ReleaseSession(reference);
}

static void runs_from_an_absolute_path(void) {
  wchar_t path[2 * MAX_PATH];
  install(L"smollm2-cpu-fp32");
  EXPECT(GetFullPathNameW(MODEL, ARRAYSIZE(path), path, NULL));
  check_decoder(path, 16, 1e-4F);
}

// This model lets ONNX Runtime's provider round activations to int8.
static void runs_int4_from_a_relative_path(void) {
  install(L"smollm2-cpu-int4");
  check_decoder(MODEL, 32, 5e-2F);
}

static DWORD WINAPI name_as_in_an_app_container(HANDLE file, wchar_t* path, DWORD room,
                                                DWORD flags) {
  if (flags & VOLUME_NAME_NT) return GetFinalPathNameByHandleW(file, path, room, flags);
  SetLastError(ERROR_ACCESS_DENIED);
  return 0;
}

// Replaces a function in brolly's table of imports, and so for brolly alone.
static void replace_import(const void* function, const void* replacement) {
  char* image = (char*)GetModuleHandleW(L"brolly.dll");
  const IMAGE_NT_HEADERS* headers = (void*)(image + ((IMAGE_DOS_HEADER*)image)->e_lfanew);
  IMAGE_DATA_DIRECTORY table = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IAT];
  const void** entry = (const void**)(image + table.VirtualAddress);
  const void** end = (const void**)((char*)entry + table.Size);
  while (entry < end && *entry != function) ++entry;
  DWORD protection;
  EXPECT(entry < end && VirtualProtect(entry, sizeof *entry, PAGE_READWRITE, &protection));
  *entry = replacement;
}

static void runs_where_drive_letters_are_denied(void) {
  const void* real = GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "GetFinalPathNameByHandleW");
  install(L"smollm2-cpu-fp32");
  replace_import(real, name_as_in_an_app_container);
  check_decoder(MODEL, 16, 1e-4F);
  replace_import(name_as_in_an_app_container, real);
}

// Only then does Windows grant the file unshared.
static void leaves_no_file_open(void) {
  HANDLE weights = CreateFileW(WEIGHTS, GENERIC_WRITE, 0, NULL, OPEN_EXISTING, 0, NULL);
  EXPECT(weights != INVALID_HANDLE_VALUE && CloseHandle(weights));
}

void run_decoder_tests(void) {
  RUN(runs_from_an_absolute_path);
  RUN(runs_int4_from_a_relative_path);
  RUN(runs_where_drive_letters_are_denied);
  RUN(leaves_no_file_open);
}
