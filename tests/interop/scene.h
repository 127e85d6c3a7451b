// A renderer's memory, imported, with the lookup model's input and output inside it. The renderer
// is lavapipe for the CPU, and a file for a fake GPU.
#ifndef BROLLY_TESTS_INTEROP_SCENE_H_
#define BROLLY_TESTS_INTEROP_SCENE_H_

#include "tests/ep/host.h"

#define INTEROP(call) expect_success(ort->GetInteropApi()->call, #call)
#define INTEROP_FAILS(call, message) expect_error(ort->GetInteropApi()->call, message)

// The tensors are aligned to their elements and to nothing more.
enum { MEMORY_BYTES = 8192, MEMORY_OFFSET = 1000, IDS_OFFSET = 16, ROWS_OFFSET = 4100 };

typedef struct scene_t {
  int descriptor;
  OrtSession* session;
  OrtExternalResourceImporter* importer;
  OrtExternalMemoryHandle* memory;
  OrtValue* ids;
  OrtValue* rows;
} scene_t;

extern scene_t scene;

// Fixtures for cmocka: for the whole group, and for each test.
int start_renderer(void** state);
int stop_renderer(void** state);
int set_up_scene(void** state);
int set_up_scene_as_amd(void** state);
int tear_down_scene(void** state);

// Each does nothing the second time.
void release_importer(void);
void release_memory(void);
void release_tensors(void);
void release_session(void);

OrtExternalMemoryDescriptor describe_memory(void);
int create_file(size_t bytes);

// What the renderer does before and after a run.
void draw_id(int64_t id);
bool shows_row(int64_t id);

// Descriptors, mappings of shared files, and imports that a fake driver holds.
int64_t count_handles(void);

int run_import_tests(void);
int run_fence_tests(void);

#endif  // BROLLY_TESTS_INTEROP_SCENE_H_
