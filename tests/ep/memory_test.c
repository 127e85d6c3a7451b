// Allocators, copies and pinned memory. Under AMD's name the CPU backend has them too.
#include <string.h>

#include "tests/ep/host.h"

static void copies_work_before_any_session(void** state) {
  (void)state;
  // Longer than the buffer through which two devices exchange data.
  const int64_t count = 600001;
  place_t other = host.device_count > 1 ? ON_SECOND_DEVICE : ON_DEVICE;
  const place_t route[] = {ON_DEVICE, ON_DEVICE, PINNED, ON_DEVICE, other,
                           PAGEABLE,  PINNED,    PINNED, PAGEABLE};
  OrtValue* original = create_rows(PAGEABLE, count);
  uint32_t* words = data_of(original);
  for (uint32_t i = 0; i < count * TABLE_COLUMNS; ++i) words[i] = i * 2654435761u;

  OrtValue* latest = original;
  for (size_t i = 0; i < sizeof(route) / sizeof(route[0]); ++i) {
    OrtValue* next = create_rows(route[i], count);
    copy_tensor(latest, next, NULL);
    if (latest != original) ort->ReleaseValue(latest);
    latest = next;
  }
  assert_int_equal(memcmp(data_of(latest), words, count * TABLE_COLUMNS * sizeof(*words)), 0);
  ort->ReleaseValue(latest);
  ort->ReleaseValue(original);
}

static void empty_tensors_copy_and_unequal_ones_do_not(void** state) {
  (void)state;
  OrtValue* empty = create_rows(PAGEABLE, 0);
  OrtValue* empty_on_device = create_rows(ON_DEVICE, 0);
  OrtValue* larger = create_rows(PAGEABLE, 2);
  OrtValue* smaller = create_rows(ON_DEVICE, 1);
  copy_tensor(empty, empty_on_device, NULL);
  expect_error(ort->CopyTensors(host.env, (const OrtValue*[]){larger}, &smaller, NULL, 1), "32");
  ort->ReleaseValue(empty);
  ort->ReleaseValue(empty_on_device);
  ort->ReleaseValue(larger);
  ort->ReleaseValue(smaller);
}

static void freed_memory_is_reused_without_the_driver(void** state) {
  (void)state;
  for (place_t place = PINNED; place <= ON_DEVICE; ++place) {
    ort->ReleaseValue(create_rows(place, 1000));
    uint64_t before = read_counter("driver_allocations");
    for (int i = 0; i < 100; ++i) ort->ReleaseValue(create_rows(place, 1000 - i));
    assert_int_equal(read_counter("driver_allocations"), before);
  }
}

static void shrinking_gives_freed_memory_to_the_driver(void** state) {
  (void)state;
  OrtAllocator* allocator = shared_allocator(ON_DEVICE);
  // ORT before 1.25 has no such entry.
  if (allocator->version < 25) skip();
  assert_non_null(allocator->Shrink);
  allocator->Free(allocator, allocator->Alloc(allocator, 1 << 20));
  expect_success(allocator->Shrink(allocator), "shrink");
  uint64_t before = read_counter("driver_allocations");
  allocator->Free(allocator, allocator->Alloc(allocator, 1 << 20));
  assert_int_equal(read_counter("driver_allocations"), before + 1);
}

static void an_impossible_allocation_fails_and_the_next_succeeds(void** state) {
  (void)state;
  OrtAllocator* allocator = shared_allocator(ON_DEVICE);
  assert_null(allocator->Alloc(allocator, SIZE_MAX - 1));
  void* memory = allocator->Alloc(allocator, 1);
  assert_non_null(memory);
  allocator->Free(allocator, memory);
}

static void a_run_takes_and_fills_every_kind_of_memory(void** state) {
  (void)state;
  OrtSession* session = create_lookup_session();
  OrtValue* result = create_rows(PAGEABLE, 1);
  int64_t id = 0;
  for (place_t from = PAGEABLE; from <= ON_DEVICE; ++from) {
    for (place_t to = PAGEABLE; to <= ON_DEVICE; ++to) {
      id = (id + 1) % TABLE_ROWS;
      OrtValue* ids = create_ids(from, id);
      OrtValue* rows = create_rows(to, 1);
      expect_success(run_lookup(session, NULL, ids, &rows), "run");
      if (to == ON_DEVICE) copy_tensor(rows, result, NULL);
      expect_row(to == ON_DEVICE ? result : rows, id);
      ort->ReleaseValue(rows);
      ort->ReleaseValue(ids);
    }
  }
  ort->ReleaseValue(result);
  ort->ReleaseSession(session);
}

// This is how onnxruntime-genai finds the allocator for its cache.
static void under_amds_name_the_allocator_is_found_as_hip(void** state) {
  (void)state;
  OrtSession* session = create_lookup_session();
  OrtMemoryInfo* memory = NULL;
  OrtAllocator* allocator = NULL;
  ORT(CreateMemoryInfo("Hip", OrtDeviceAllocator, 0, OrtMemTypeDefault, &memory));
  ORT(CreateAllocator(session, memory, &allocator));
  ort->ReleaseAllocator(allocator);
  ort->ReleaseMemoryInfo(memory);
  ort->ReleaseSession(session);
}

int run_memory_tests(void) {
  CMFixtureFunction setup = strcmp(host.backend, "cpu") ? register_as_brolly : register_as_amd;
  const struct CMUnitTest memory[] = {
      cmocka_unit_test_setup_teardown(copies_work_before_any_session, setup, unregister),
      cmocka_unit_test_setup_teardown(empty_tensors_copy_and_unequal_ones_do_not, setup,
                                      unregister),
      cmocka_unit_test_setup_teardown(freed_memory_is_reused_without_the_driver, setup, unregister),
      cmocka_unit_test_setup_teardown(shrinking_gives_freed_memory_to_the_driver, setup,
                                      unregister),
      cmocka_unit_test_setup_teardown(an_impossible_allocation_fails_and_the_next_succeeds, setup,
                                      unregister),
      cmocka_unit_test_setup_teardown(a_run_takes_and_fills_every_kind_of_memory, setup,
                                      unregister),
      cmocka_unit_test_setup_teardown(under_amds_name_the_allocator_is_found_as_hip,
                                      register_as_amd, unregister),
  };
  return cmocka_run_group_tests(memory, NULL, NULL);
}
