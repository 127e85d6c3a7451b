// Frames on the caller's stream, ordered by a timeline where there is one. To the fake CUDA driver
// that is a file that starts with its value.
#include <string.h>
#include <unistd.h>

#include "tests/interop/scene.h"

enum { IMPORTS = 10000 };

static int timeline;
static OrtExternalSemaphoreHandle* fence;
static OrtSyncStream* stream;
static OrtRunOptions* not_waiting;

static OrtExternalSemaphoreDescriptor describe_timeline(int descriptor) {
  return (OrtExternalSemaphoreDescriptor){ORT_API_VERSION,
                                          ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_OPAQUE_FD,
                                          (void*)(intptr_t)descriptor};
}

static void set_timeline(uint64_t value) {
  assert_int_equal(pwrite(timeline, &value, sizeof(value), 0), sizeof(value));
}

// Lets the device get as far as it can first.
static uint64_t read_timeline(void) {
  uint64_t value = 0;
  host.fake->run_pending();
  assert_int_equal(pread(timeline, &value, sizeof(value), 0), sizeof(value));
  return value;
}

static void release_fence(void) {
  ort->GetInteropApi()->ReleaseExternalSemaphoreHandle(fence);
  fence = NULL;
}

static void release_stream(void) {
  ort->ReleaseSyncStream(stream);
  stream = NULL;
}

static bool has_timelines(void) {
  return strcmp(host.backend, "cuda") == 0;
}

static int set_up(void** state) {
  set_up_scene(state);
  timeline = create_file(sizeof(uint64_t));
  OrtExternalSemaphoreDescriptor desc = describe_timeline(timeline);
  if (has_timelines()) INTEROP(ImportSemaphore(scene.importer, &desc, &fence));
  ORT(CreateSyncStreamForEpDevice(host.devices[0], NULL, &stream));
  ORT(CreateRunOptions(&not_waiting));
  ort->RunOptionsSetSyncStream(not_waiting, stream);
  // A first run prepares the model, and may wait.
  draw_id(0);
  expect_success(run_lookup(scene.session, not_waiting, scene.ids, &scene.rows), "run");
  ORT(AddRunConfigEntry(not_waiting, "disable_synchronize_execution_providers", "1"));
  return 0;
}

static int tear_down(void** state) {
  set_timeline(UINT64_MAX);
  ort->ReleaseRunOptions(not_waiting);
  release_stream();
  release_fence();
  assert_int_equal(close(timeline), 0);
  return tear_down_scene(state);
}

static void submit_frame(uint64_t drawn) {
  if (fence) INTEROP(WaitSemaphore(scene.importer, fence, stream, drawn));
  expect_success(run_lookup(scene.session, not_waiting, scene.ids, &scene.rows), "run");
  if (fence) INTEROP(SignalSemaphore(scene.importer, fence, stream, drawn + 1));
}

// The renderer draws only after the calls have returned, so a wait on the host would never end.
static void a_frame_runs_between_its_wait_and_its_signal(void** state) {
  (void)state;
  for (uint64_t frame = 0; frame < 100; ++frame) {
    int64_t id = frame % TABLE_ROWS;
    submit_frame(2 * frame + 1);
    assert_int_equal(read_timeline(), 2 * frame);
    draw_id(id);
    assert_false(shows_row(id));
    set_timeline(2 * frame + 1);
    assert_int_equal(read_timeline(), 2 * frame + 2);
    assert_true(shows_row(id));
  }
}

static void everything_can_go_while_a_frame_is_in_flight(void** state) {
  (void)state;
  draw_id(6);
  submit_frame(1);
  release_fence();
  release_importer();
  release_memory();
  assert_false(shows_row(6));
  set_timeline(1);
  release_tensors();
  assert_true(shows_row(6));
  assert_int_equal(read_timeline(), 2);
}

static void release_handles(void) {
  release_memory();
  release_importer();
}

// The fake runs the frame only when something waits for it, and aborts if it then lacks anything.
static void a_frame_in_flight_survives_any_order_of_release(void** state) {
  void (*const releases[])(void) = {release_fence, release_handles, release_tensors, release_stream,
                                    release_session};
  int64_t handles = count_handles();
  for (int order = 0; order < 120; ++order) {
    int64_t id = 1 + order % (TABLE_ROWS - 1);
    set_up(state);
    draw_id(id);
    submit_frame(1);
    assert_false(shows_row(id));
    set_timeline(1);
    int left[] = {0, 1, 2, 3, 4};
    for (int count = 5, digits = order; count; digits /= count--) {
      releases[left[digits % count]]();
      left[digits % count] = left[count - 1];
    }
    assert_true(shows_row(id));
    if (has_timelines()) assert_int_equal(read_timeline(), 2);
    tear_down(state);
  }
  assert_int_equal(count_handles(), handles);
}

static void a_drivers_refusal_fails_the_call(void** state) {
  (void)state;
  // Whichever driver call fails, success must mean that the signal is on the stream.
  int refusals = 0;
  for (uint64_t nth = 1; nth <= 8; ++nth) {
    host.fake->fail_call(nth, false);
    OrtStatus* status = ort->GetInteropApi()->SignalSemaphore(scene.importer, fence, stream, nth);
    host.fake->fail_call(0, false);
    uint64_t value = read_timeline();
    if (!status) assert_int_equal(value, nth);
    refusals += status && value != nth;
    ort->ReleaseStatus(status);
  }
  assert_true(refusals > 0);
}

static void a_fence_stays_with_its_device(void** state) {
  (void)state;
  OrtSyncStream* other_stream = NULL;
  OrtExternalResourceImporter* other = NULL;
  ORT(CreateSyncStreamForEpDevice(host.devices[1], NULL, &other_stream));
  INTEROP(CreateExternalResourceImporterForDevice(host.devices[1], &other));
  INTEROP_FAILS(WaitSemaphore(scene.importer, fence, other_stream, 0), "importer's device");
  INTEROP_FAILS(SignalSemaphore(other, fence, other_stream, 1), "another device");
  ort->GetInteropApi()->ReleaseExternalResourceImporter(other);
  ort->ReleaseSyncStream(other_stream);
}

static void good_and_bad_fences_leak_no_handle(void** state) {
  (void)state;
  int empty = create_file(0);
  int64_t handles = count_handles();
  for (int i = 0; i < IMPORTS; ++i) {
    OrtExternalSemaphoreDescriptor good = describe_timeline(timeline);
    OrtExternalSemaphoreDescriptor bad = describe_timeline(i % 2 ? empty : -1);
    OrtExternalSemaphoreHandle* handle = NULL;
    INTEROP(ImportSemaphore(scene.importer, &good, &handle));
    if (i == 0) assert_true(count_handles() > handles);
    ort->GetInteropApi()->ReleaseExternalSemaphoreHandle(handle);
    INTEROP_FAILS(ImportSemaphore(scene.importer, &bad, &handle), i % 2 ? "refused" : "not valid");
  }
  assert_int_equal(count_handles(), handles);
  assert_int_equal(close(empty), 0);
}

#define FENCE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int run_fence_tests(void) {
  const struct CMUnitTest fences[] = {
      FENCE_TEST(a_frame_runs_between_its_wait_and_its_signal),
      FENCE_TEST(everything_can_go_while_a_frame_is_in_flight),
      FENCE_TEST(a_drivers_refusal_fails_the_call),
      FENCE_TEST(a_fence_stays_with_its_device),
      FENCE_TEST(good_and_bad_fences_leak_no_handle),
  };
  const struct CMUnitTest streams[] = {
      cmocka_unit_test(a_frame_in_flight_survives_any_order_of_release)};
  int failures = cmocka_run_group_tests(streams, start_renderer, stop_renderer);
  if (has_timelines()) failures += cmocka_run_group_tests(fences, start_renderer, stop_renderer);
  return failures;
}
