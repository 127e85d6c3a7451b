// Runs and copies on an application's stream, and the waits that a run makes.
#include <string.h>

#include "tests/ep/host.h"

static struct {
  OrtSession* session;
  OrtSyncStream* stream;
  OrtRunOptions* waiting;
  OrtRunOptions* not_waiting;
  OrtValue* good_ids;
  OrtValue* bad_ids;
  OrtValue* rows;
  OrtValue* host_rows;
} scene;

enum { GOOD_ID = 5 };

static int set_up(void** state) {
  register_as_brolly(state);
  scene.session = create_lookup_session();
  ORT(CreateSyncStreamForEpDevice(host.devices[0], NULL, &scene.stream));
  ORT(CreateRunOptions(&scene.waiting));
  ORT(CreateRunOptions(&scene.not_waiting));
  ort->RunOptionsSetSyncStream(scene.waiting, scene.stream);
  ort->RunOptionsSetSyncStream(scene.not_waiting, scene.stream);
  ORT(AddRunConfigEntry(scene.not_waiting, "disable_synchronize_execution_providers", "1"));
  scene.good_ids = create_ids(ON_DEVICE, GOOD_ID);
  scene.bad_ids = create_ids(ON_DEVICE, TABLE_ROWS);
  scene.rows = create_rows(ON_DEVICE, 1);
  scene.host_rows = create_rows(PAGEABLE, 1);
  return 0;
}

static int tear_down(void** state) {
  if (host.fake) host.fake->set_paused(NULL, false);
  ort->ReleaseSession(scene.session);
  ort->ReleaseValue(scene.good_ids);
  ort->ReleaseValue(scene.bad_ids);
  ort->ReleaseValue(scene.rows);
  ort->ReleaseValue(scene.host_rows);
  ort->ReleaseRunOptions(scene.waiting);
  ort->ReleaseRunOptions(scene.not_waiting);
  ort->ReleaseSyncStream(scene.stream);
  return unregister(state);
}

static void run(const OrtRunOptions* options, const OrtValue* ids) {
  expect_success(run_lookup(scene.session, options, ids, &scene.rows), "run");
}

static void expect_result(int64_t id) {
  copy_tensor(scene.rows, scene.host_rows, scene.stream);
  expect_row(scene.host_rows, id);
}

static void copies_and_runs_keep_the_order_of_their_stream(void** state) {
  (void)state;
  assert_non_null(ort->SyncStream_GetHandle(scene.stream));
  for (int64_t id = 0; id < TABLE_ROWS; ++id) {
    OrtValue* ids = create_ids(id % 2 ? PINNED : PAGEABLE, id);
    copy_tensor(ids, scene.good_ids, scene.stream);
    ort->ReleaseValue(ids);
    run(scene.not_waiting, scene.good_ids);
  }
  expect_result(TABLE_ROWS - 1);
}

static void a_fault_fails_the_run_that_waits_and_no_other(void** state) {
  (void)state;
  const OrtRunOptions* options[] = {NULL, scene.waiting};
  for (size_t i = 0; i < 2; ++i) {
    expect_error(run_lookup(scene.session, options[i], scene.bad_ids, &scene.rows), "lookup");
    run(options[i], scene.good_ids);
    expect_result(GOOD_ID);
  }
}

static void the_fault_of_a_run_that_did_not_wait_fails_a_later_one(void** state) {
  (void)state;
  run(scene.not_waiting, scene.bad_ids);
  expect_error(run_lookup(scene.session, scene.waiting, scene.good_ids, &scene.rows), "lookup");
  run(scene.waiting, scene.good_ids);
  expect_result(GOOD_ID);
}

static void a_session_can_go_while_its_run_is_in_flight(void** state) {
  (void)state;
  run(scene.not_waiting, scene.good_ids);
  ort->ReleaseSession(scene.session);
  scene.session = NULL;
  expect_result(GOOD_ID);
}

// Waiting for a paused stream would never end.
static void runs_on_a_busy_stream_return_at_once(void** state) {
  (void)state;
  void* native = ort->SyncStream_GetHandle(scene.stream);
  run(scene.waiting, scene.good_ids);
  host.fake->set_paused(native, true);
  for (int i = 0; i < 4; ++i) run(scene.not_waiting, scene.good_ids);
  host.fake->set_paused(native, false);
  expect_result(GOOD_ID);
}

static void memory_is_not_reused_while_a_stream_may_need_it(void** state) {
  (void)state;
  void* native = ort->SyncStream_GetHandle(scene.stream);
  run(scene.waiting, scene.good_ids);
  OrtValue* ids = create_ids(ON_DEVICE, 2);
  void* address = data_of(ids);
  host.fake->set_paused(native, true);
  run(scene.not_waiting, ids);
  ort->ReleaseValue(ids);
  OrtValue* other = create_ids(ON_DEVICE, 3);
  assert_ptr_not_equal(data_of(other), address);
  host.fake->set_paused(native, false);
  expect_result(2);

  ort->ReleaseValue(other);
  ids = create_ids(ON_DEVICE, 4);
  assert_ptr_equal(data_of(ids), address);
  ort->ReleaseValue(ids);
}

static uint64_t count_waits(void) {
  bool hip = strcmp(host.backend, "hip") == 0;
  return host.fake->count_calls(hip ? "hipStreamSynchronize" : "cuStreamSynchronize") +
         host.fake->count_calls(hip ? "hipEventRecord" : "cuEventRecord");
}

static void a_run_from_host_to_host_waits_once_and_allocates_nothing(void** state) {
  (void)state;
  OrtValue* ids = create_ids(PAGEABLE, GOOD_ID);
  uint64_t waits = 0;
  uint64_t allocations = 0;
  for (int i = 0; i < 5; ++i) {
    waits = count_waits();
    allocations = read_counter("driver_allocations");
    expect_success(run_lookup(scene.session, NULL, ids, &scene.host_rows), "run");
  }
  assert_int_equal(count_waits() - waits, 1);
  assert_int_equal(read_counter("driver_allocations"), allocations);
  expect_row(scene.host_rows, GOOD_ID);
  ort->ReleaseValue(ids);
}

#define STREAM_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int run_stream_tests(void) {
  const struct CMUnitTest streams[] = {
      STREAM_TEST(copies_and_runs_keep_the_order_of_their_stream),
      STREAM_TEST(a_fault_fails_the_run_that_waits_and_no_other),
      STREAM_TEST(the_fault_of_a_run_that_did_not_wait_fails_a_later_one),
      STREAM_TEST(a_session_can_go_while_its_run_is_in_flight),
  };
  const struct CMUnitTest fake_streams[] = {
      STREAM_TEST(runs_on_a_busy_stream_return_at_once),
      STREAM_TEST(memory_is_not_reused_while_a_stream_may_need_it),
      STREAM_TEST(a_run_from_host_to_host_waits_once_and_allocates_nothing),
  };
  int failures = cmocka_run_group_tests(streams, NULL, NULL);
  return failures + (host.fake ? cmocka_run_group_tests(fake_streams, NULL, NULL) : 0);
}
