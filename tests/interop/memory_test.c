// Imported memory, synchronised through the host.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/interop/scene.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define FLOAT ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT

enum { ROOM = MEMORY_BYTES - MEMORY_OFFSET, IMPORTS = 10000 };

static void expect_frame(int64_t id) {
  draw_id(id);
  assert_false(shows_row(id));
  expect_success(run_lookup(scene.session, NULL, scene.ids, &scene.rows), "run");
  assert_true(shows_row(id));
}

static void a_model_reads_and_writes_the_renderers_memory(void** state) {
  (void)state;
  char runs[16];
  snprintf(runs, sizeof(runs), "runs.%s", host.backend);
  expect_frame(0);
  uint64_t runs_before = read_counter(runs);
  uint64_t copied = read_counter("bytes_to_device") + read_counter("bytes_to_host");
  for (int64_t id = 0; id < TABLE_ROWS; ++id) expect_frame(id);
  assert_int_equal(read_counter(runs) - runs_before, TABLE_ROWS);
  assert_int_equal(read_counter("bytes_to_device") + read_counter("bytes_to_host"), copied);
}

static void the_answers_are_those_of_linux(void** state) {
  (void)state;
  bool cuda = strcmp(host.backend, "cuda") == 0;
  for (int type = -1; type < 100; ++type) {
    bool can = false;
    OrtExternalMemoryDescriptor memory = describe_memory();
    OrtExternalMemoryHandle* memory_handle = NULL;
    memory.handle_type = type;
    INTEROP(CanImportMemory(scene.importer, type, &can));
    assert_int_equal(can, type == ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_OPAQUE_FD);
    if (!can) INTEROP_FAILS(ImportMemory(scene.importer, &memory, &memory_handle), "cannot import");

    OrtExternalSemaphoreDescriptor fence = {ORT_API_VERSION, type, memory.native_handle};
    OrtExternalSemaphoreHandle* fence_handle = NULL;
    INTEROP(CanImportSemaphore(scene.importer, type, &can));
    assert_int_equal(can, cuda && type == ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_OPAQUE_FD);
    if (!can) INTEROP_FAILS(ImportSemaphore(scene.importer, &fence, &fence_handle), "on the host");
  }
}

static void tensors_must_fit_and_be_aligned(void** state) {
  (void)state;
  const struct {
    int type;
    size_t rank;
    int64_t shape[2];
    size_t offset;
    const char* error;
  } cases[] = {
      {FLOAT, 1, {ROOM / 4}, 0, NULL},
      {FLOAT, 0, {0}, ROOM - 4, NULL},
      {FLOAT, 2, {0, 5}, ROOM, NULL},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 1, {3}, 1, NULL},
      {FLOAT, 1, {ROOM / 4 + 1}, 0, "does not fit"},
      {FLOAT, 1, {ROOM / 4}, 4, "does not fit"},
      {FLOAT, 1, {0}, ROOM + 4, "does not fit"},
      {FLOAT, 1, {1}, SIZE_MAX - 3, "does not fit"},
      {FLOAT, 1, {1}, 2, "not aligned"},
      {FLOAT, 2, {-1, -1}, 0, "negative"},
      {FLOAT, 2, {1LL << 31, 1LL << 31}, 0, "overflows"},
      {FLOAT, SIZE_MAX, {1}, 0, "rank"},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, 1, {1}, 0, "elements of type 8"},
      {99, 1, {1}, 0, "elements of type 99"},
  };
  char* start = (char*)data_of(scene.ids) - IDS_OFFSET;
  OrtValue* tensor = NULL;
  for (size_t i = 0; i < COUNT_OF(cases); ++i) {
    OrtExternalTensorDescriptor desc = {ORT_API_VERSION, cases[i].type, cases[i].shape,
                                        cases[i].rank, cases[i].offset};
    if (cases[i].error) {
      INTEROP_FAILS(CreateTensorFromMemory(scene.importer, scene.memory, &desc, &tensor),
                    cases[i].error);
      continue;
    }
    INTEROP(CreateTensorFromMemory(scene.importer, scene.memory, &desc, &tensor));
    assert_ptr_equal(data_of(tensor), start + cases[i].offset);
    ort->ReleaseValue(tensor);
  }
  OrtExternalTensorDescriptor shapeless = {ORT_API_VERSION, FLOAT, .rank = 1};
  INTEROP_FAILS(CreateTensorFromMemory(scene.importer, scene.memory, &shapeless, &tensor), "shape");
}

static void memory_stays_with_its_device(void** state) {
  (void)state;
  OrtExternalResourceImporter* other = NULL;
  OrtExternalTensorDescriptor desc = {ORT_API_VERSION, FLOAT};
  OrtValue* tensor = NULL;
  INTEROP(CreateExternalResourceImporterForDevice(host.devices[1], &other));
  INTEROP_FAILS(CreateTensorFromMemory(other, scene.memory, &desc, &tensor), "another device");
  ort->GetInteropApi()->ReleaseExternalResourceImporter(other);
}

static void gpus_can_be_told_apart(void** state) {
  (void)state;
  bool cuda = strcmp(host.backend, "cuda") == 0;
  const OrtKeyValuePairs* first = ort->EpDevice_EpMetadata(host.devices[0]);
  const OrtKeyValuePairs* second = ort->EpDevice_EpMetadata(host.devices[1]);
  assert_string_equal(ort->GetKeyValue(second, "uuid"), cuda ? "c0c0c0c0c0c0c0c0c0c0c0c0c0c0c001"
                                                             : "e0e0e0e0e0e0e0e0e0e0e0e0e0e0e001");
  assert_string_not_equal(ort->GetKeyValue(first, "uuid"), ort->GetKeyValue(second, "uuid"));
  assert_string_not_equal(ort->GetKeyValue(first, "pci_address"),
                          ort->GetKeyValue(second, "pci_address"));
  assert_null(ort->GetKeyValue(first, "luid"));
}

static void any_order_of_release_is_safe(void** state) {
  void (*const releases[])(void) = {release_importer, release_memory, release_tensors,
                                    host_unregister};
  int64_t handles = count_handles();
  // The digits of `order` pick each release from those that are left.
  for (int order = 0; order < 24; ++order) {
    int left[] = {0, 1, 2, 3};
    set_up_scene(state);
    for (int count = 4, digits = order; count; digits /= count--) {
      releases[left[digits % count]]();
      left[digits % count] = left[count - 1];
      if (scene.ids && host.registered_name) expect_frame(count);
    }
    tear_down_scene(state);
    assert_int_equal(count_handles(), handles);
  }
}

static void good_and_bad_imports_leak_no_handle(void** state) {
  (void)state;
  int empty = create_file(0);
  const struct {
    intptr_t descriptor;
    size_t bytes;
    size_t offset;
    const char* error;
  } bad[] = {
      {-1, MEMORY_BYTES, 0, "not valid"},
      {((intptr_t)1 << 32) + scene.descriptor, MEMORY_BYTES, 0, "not valid"},
      {empty, MEMORY_BYTES, 0, host.fake ? "refused the handle" : "only memory that lavapipe"},
      {scene.descriptor, 0, 0, "needs a size"},
      {scene.descriptor, 4 * MEMORY_BYTES, 0, host.fake ? "refused the handle" : "holds"},
      {scene.descriptor, SIZE_MAX, 0, "largest memory"},
      {scene.descriptor, MEMORY_BYTES, MEMORY_BYTES + 1, "outside"},
  };
  int64_t handles = count_handles();
  for (size_t i = 0; i < IMPORTS; ++i) {
    OrtExternalMemoryDescriptor desc = describe_memory();
    OrtExternalTensorDescriptor scalar = {ORT_API_VERSION, FLOAT};
    OrtExternalMemoryHandle* memory = NULL;
    OrtValue* tensor = NULL;
    INTEROP(ImportMemory(scene.importer, &desc, &memory));
    INTEROP(CreateTensorFromMemory(scene.importer, memory, &scalar, &tensor));
    ort->GetInteropApi()->ReleaseExternalMemoryHandle(memory);
    if (i == 0) assert_true(count_handles() > handles);
    ort->ReleaseValue(tensor);

    size_t which = i % COUNT_OF(bad);
    desc.native_handle = (void*)bad[which].descriptor;
    desc.size_bytes = bad[which].bytes;
    desc.offset_bytes = bad[which].offset;
    INTEROP_FAILS(ImportMemory(scene.importer, &desc, &memory), bad[which].error);
  }
  assert_int_equal(count_handles(), handles);
  assert_int_equal(close(empty), 0);
  expect_frame(3);
}

#define SCENE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_scene, tear_down_scene)

int run_import_tests(void) {
  const struct CMUnitTest everywhere[] = {
      SCENE_TEST(a_model_reads_and_writes_the_renderers_memory),
      {"so_it_does_under_amds_name", a_model_reads_and_writes_the_renderers_memory,
       set_up_scene_as_amd, tear_down_scene},
      SCENE_TEST(the_answers_are_those_of_linux),
      SCENE_TEST(tensors_must_fit_and_be_aligned),
      cmocka_unit_test_teardown(any_order_of_release_is_safe, tear_down_scene),
      SCENE_TEST(good_and_bad_imports_leak_no_handle),
  };
  const struct CMUnitTest on_two_gpus[] = {SCENE_TEST(memory_stays_with_its_device),
                                           SCENE_TEST(gpus_can_be_told_apart)};
  int failures = cmocka_run_group_tests(everywhere, start_renderer, stop_renderer);
  if (host.fake) failures += cmocka_run_group_tests(on_two_gpus, start_renderer, stop_renderer);
  return failures;
}
