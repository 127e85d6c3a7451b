#include "tests/interop/scene.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/interop/lavapipe.h"

scene_t scene;

int create_file(size_t bytes) {
  int descriptor = memfd_create("renderer", 0);
  assert_int_equal(ftruncate(descriptor, bytes), 0);
  return descriptor;
}

int start_renderer(void** state) {
  (void)state;
  scene.descriptor = host.fake ? create_file(MEMORY_BYTES) : lavapipe_start(MEMORY_BYTES);
  return 0;
}

int stop_renderer(void** state) {
  (void)state;
  if (!host.fake) lavapipe_stop();
  return close(scene.descriptor);
}

static void draw(size_t offset, const void* data, size_t bytes) {
  if (host.fake) {
    assert_int_equal(pwrite(scene.descriptor, data, bytes, MEMORY_OFFSET + offset), bytes);
  } else {
    lavapipe_write(MEMORY_OFFSET + offset, data, bytes);
  }
}

void draw_id(int64_t id) {
  const float blank[TABLE_COLUMNS] = {0};
  draw(IDS_OFFSET, &id, sizeof(id));
  draw(ROWS_OFFSET, blank, sizeof(blank));
}

bool shows_row(int64_t id) {
  float row[TABLE_COLUMNS];
  size_t offset = MEMORY_OFFSET + ROWS_OFFSET;
  if (host.fake) {
    assert_int_equal(pread(scene.descriptor, row, sizeof(row), offset), sizeof(row));
  } else {
    lavapipe_read(offset, row, sizeof(row));
  }
  for (int i = 0; i < TABLE_COLUMNS; ++i) {
    if (row[i] != (float)(id * TABLE_COLUMNS + i)) return false;
  }
  return true;
}

OrtExternalMemoryDescriptor describe_memory(void) {
  return (OrtExternalMemoryDescriptor){
      .version = ORT_API_VERSION,
      .handle_type = ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_OPAQUE_FD,
      .native_handle = (void*)(intptr_t)scene.descriptor,
      .size_bytes = MEMORY_BYTES,
      .offset_bytes = MEMORY_OFFSET};
}

static int import_scene(void) {
  const int64_t shape[] = {1, TABLE_COLUMNS};
  OrtExternalTensorDescriptor ids = {ORT_API_VERSION, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, shape, 1,
                                     IDS_OFFSET};
  OrtExternalTensorDescriptor rows = {ORT_API_VERSION, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, shape,
                                      2, ROWS_OFFSET};
  // The descriptor stays the caller's, who may close it at once.
  int copy = dup(scene.descriptor);
  OrtExternalMemoryDescriptor memory = describe_memory();
  memory.native_handle = (void*)(intptr_t)copy;
  scene.session = create_lookup_session();
  INTEROP(CreateExternalResourceImporterForDevice(host.devices[0], &scene.importer));
  INTEROP(ImportMemory(scene.importer, &memory, &scene.memory));
  assert_int_equal(close(copy), 0);
  INTEROP(CreateTensorFromMemory(scene.importer, scene.memory, &ids, &scene.ids));
  INTEROP(CreateTensorFromMemory(scene.importer, scene.memory, &rows, &scene.rows));
  return 0;
}

int set_up_scene(void** state) {
  register_as_brolly(state);
  return import_scene();
}

int set_up_scene_as_amd(void** state) {
  register_as_amd(state);
  return import_scene();
}

void release_importer(void) {
  ort->GetInteropApi()->ReleaseExternalResourceImporter(scene.importer);
  scene.importer = NULL;
}

void release_memory(void) {
  ort->GetInteropApi()->ReleaseExternalMemoryHandle(scene.memory);
  scene.memory = NULL;
}

void release_tensors(void) {
  ort->ReleaseValue(scene.ids);
  ort->ReleaseValue(scene.rows);
  scene.ids = scene.rows = NULL;
}

void release_session(void) {
  ort->ReleaseSession(scene.session);
  scene.session = NULL;
}

int tear_down_scene(void** state) {
  release_tensors();
  release_memory();
  release_importer();
  release_session();
  return unregister(state);
}

int64_t count_handles(void) {
  glob_t descriptors;
  assert_int_equal(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &descriptors), 0);
  int64_t count = descriptors.gl_pathc;
  globfree(&descriptors);

  FILE* maps = fopen("/proc/self/maps", "r");
  if (!maps) fail_msg("cannot list the mappings");
  char line[4096];
  while (maps && fgets(line, sizeof(line), maps)) count += strstr(line, " rw-s ") != NULL;
  if (maps) fclose(maps);

  fake_gpu_usage_t usage = {0};
  if (host.fake) host.fake->get_usage(&usage);
  return count + usage.imports;
}
