// Frames from the stand-in for a DirectML producer, through a model, and back to its queue.
#include <stdio.h>
#include <string.h>

#include "tests/windows/harness.h"

enum { ELEMENTS = 3 * 12 * 20, FRAMES = 20 };
static const int64_t shape[] = {1, 3, 12, 20};

static producer_t producer;
static bridge_t bridge;
static model_t model, reference;
// Holds the producer's queue up, as a long dispatch would.
static ID3D12Fence* gate;
static uint64_t frame;

static model_t open_model(const wchar_t* path, const char* profile) {
  model_t opened = {.input.name = "frame", .output.name = "graded"};
  check_ort(open_session(path, profile, &opened.session));
  return opened;
}

static void start(const wchar_t* path, const char* profile) {
  producer_start(&producer, app_metadata(harness.device, "luid"), ELEMENTS * sizeof(float));
  bridge = bridge_open(harness.device, &producer, shape, ARRAYSIZE(shape));
  model = open_model(path, profile);
  reference = open_model(path, NULL);
  EXPECT(SUCCEEDED(ID3D12Device_CreateFence(producer.device, 0, D3D12_FENCE_FLAG_NONE,
                                            &IID_ID3D12Fence, (void**)&gate)));
  frame = 0;
}

static void stop_all_but_the_bridge(void) {
  ort->ReleaseSession(model.session);
  ort->ReleaseSession(reference.session);
  producer_stop(&producer);
  ID3D12Fence_Release(gate);
}

static void stop(void) {
  bridge_close(&bridge);
  stop_all_but_the_bridge();
}

// The fence's values for the current frame.
#define READY (3 * frame - 2)
#define PROCESSED (3 * frame - 1)
#define CONSUMED (3 * frame)

static void produce(void) {
  static uint32_t random = 1;
  for (int i = 0; i < ELEMENTS; ++i) {
    random = random * 1664525U + 1013904223U;
    producer.source[i] = (float)(random >> 8) / (1 << 24);
  }
  ++frame;
  ID3D12CommandQueue_Wait(producer.queue, gate, frame);
  producer_produce(&producer, READY);
}

static void open_gate(void) {
  ID3D12Fence_Signal(gate, frame);
}

static OrtValue* run_reference(void) {
  OrtValue* input =
      wrap_tensor(producer.source, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, shape, ARRAYSIZE(shape));
  OrtValue* output = NULL;
  model_run(&reference, NULL, input, &output);
  ort->ReleaseValue(input);
  return output;
}

static void expect_result(void) {
  OrtValue* expected = run_reference();
  producer_wait(&producer, CONSUMED);
  expect_close(producer.result, floats_of(expected), ELEMENTS, 1e-5F);
  ort->ReleaseValue(expected);
}

// A session's first run may wait. In any later one, a wait on the host would never end.
static void pass_frame(void) {
  produce();
  if (frame == 1) open_gate();
  bridge_run(&bridge, &model, READY, PROCESSED);
  producer_consume(&producer, PROCESSED, CONSUMED);
  harness.fake->run_pending();
  EXPECT(frame == 1 || ID3D12Fence_GetCompletedValue(producer.fence) < READY);
  open_gate();
  expect_result();
}

static void pass_frames(void) {
  pass_frame();
  uint64_t copied = app_bytes_copied();
  for (uint64_t seed = 0; frame < FRAMES; ++seed) {
    harness.fake->set_behaviour(
        &(fake_gpu_behaviour_t){.seed = seed, .one_hardware_queue = seed % 2});
    pass_frame();
  }
  harness.fake->set_behaviour(&(fake_gpu_behaviour_t){0});
  EXPECT(app_bytes_copied() == copied);
}

static void chains_a_producer_into_the_engine(void) {
  uint64_t runs = app_runs(harness.device);
  start(L"colour_grade.onnx", harness.backend);
  pass_frames();
  EXPECT(app_runs(harness.device) == runs + FRAMES);
  stop();
}

// The delegate is found beside brolly.dll. It runs its one node as a copy on our stream.
static void chains_a_producer_into_migraphx(void) {
  const OrtEpDevice* own = harness.device;
  harness.device = app_device(0);
  uint64_t runs = app_runs(harness.device),
           copies = harness.fake->count_calls("hipMemcpyDtoDAsync");
  start(L"identity.onnx", "migraphx");
  pass_frames();
  EXPECT(app_runs(harness.device) == runs);
  EXPECT(harness.fake->count_calls("hipMemcpyDtoDAsync") == copies + FRAMES);
  stop();
  harness.device = own;
}

// Shows that the chains above would notice: the model gets the previous frame again.
static void without_the_wait_the_frame_is_stale(void) {
  start(L"colour_grade.onnx", harness.backend);
  pass_frame();
  OrtValue* previous = run_reference();
  produce();
  open_gate();
  model_run(&model, bridge.options, bridge.input, &bridge.output);
  harness.fake->run_pending();
  producer_wait(&producer, READY);
  INTEROP(SignalSemaphore(bridge.importer, bridge.fence, bridge.stream, PROCESSED));
  producer_consume(&producer, PROCESSED, CONSUMED);
  producer_wait(&producer, CONSUMED);
  expect_close(producer.result, floats_of(previous), ELEMENTS, 1e-5F);
  ort->ReleaseValue(previous);
  stop();
}

static DWORD open_gate_later(void* unused) {
  (void)unused;
  Sleep(50);
  open_gate();
  return 0;
}

static void releases_with_a_frame_in_flight(void) {
  start(L"colour_grade.onnx", harness.backend);
  pass_frame();
  harness.fake->set_behaviour(&(fake_gpu_behaviour_t){.synchronising_frees = harness.is_hip});
  produce();
  bridge_run(&bridge, &model, READY, PROCESSED);
  producer_consume(&producer, PROCESSED, CONSUMED);
  HANDLE thread = CreateThread(NULL, 0, open_gate_later, NULL, 0, NULL);
  bridge_close(&bridge);
  expect_result();
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
  stop_all_but_the_bridge();
}

void run_frame_tests(void) {
  RUN(chains_a_producer_into_the_engine);
  if (harness.is_hip) RUN(chains_a_producer_into_migraphx);
  RUN(without_the_wait_the_frame_is_stale);
  RUN(releases_with_a_frame_in_flight);
}

void break_rule(const char* name) {
  start(L"colour_grade.onnx", harness.backend);
  if (strcmp(name, "gpu_waits_first") == 0) bridge_run(&bridge, &model, 1, 2);
  if (strcmp(name, "queue_waits_first") == 0) producer_consume(&producer, 1, 2);
  fail("nothing objected");
}
