// Runs two models in a row on one stream: a colour grade, and a meter of its result. The graded
// frame never leaves the device, and the host waits once, for the meter's three numbers.
#include <inttypes.h>
#include <stdio.h>

#include "examples/interop/ort_app.h"

enum { CHANNELS = 3, HEIGHT = 90, WIDTH = 160, FRAMES = 4 };

static OrtValue* create_frame(OrtAllocator* allocator) {
  const int64_t shape[] = {1, CHANNELS, HEIGHT, WIDTH};
  OrtValue* frame = NULL;
  ORT(CreateTensorAsOrtValue(allocator, shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &frame));
  return frame;
}

// A grey ramp from left to right, which fades in.
static void paint(OrtValue* frame, int index) {
  float* elements = NULL;
  ORT(GetTensorMutableData(frame, (void**)&elements));
  for (int i = 0; i < CHANNELS * HEIGHT * WIDTH; ++i) {
    elements[i] = (float)(i % WIDTH) / WIDTH * (float)(index + 1) / FRAMES;
  }
}

int main(void) {
  app_start();
  const OrtEpDevice* device = app_device(0);
  model_t grade = model_open(device, MODELS "/colour_grade.onnx");
  model_t meter = model_open(device, MODELS "/light_meter.onnx");

  // The CPU has no streams: each of its runs has ended when it returns.
  OrtSyncStream* stream = NULL;
  if (ort->EpDevice_MemoryInfo(device, OrtDeviceMemoryType_DEFAULT)) {
    ORT(CreateSyncStreamForEpDevice(device, NULL, &stream));
  }
  OrtRunOptions* not_waiting = app_run_options(stream, false);
  OrtRunOptions* waiting = app_run_options(stream, true);

  OrtAllocator* host = NULL;
  ORT(GetAllocatorWithDefaultOptions(&host));
  OrtValue* frame = create_frame(host);
  OrtValue* graded = create_frame(app_allocator(device));
  for (int index = 0; index < FRAMES; ++index) {
    OrtValue* reading = NULL;
    float* colour = NULL;
    paint(frame, index);
    model_run(&grade, not_waiting, frame, &graded);
    model_run(&meter, waiting, graded, &reading);
    ORT(GetTensorMutableData(reading, (void**)&colour));
    printf("frame %d: mean colour %.4f %.4f %.4f\n", index, colour[0], colour[1], colour[2]);
    ort->ReleaseValue(reading);
  }
  printf("%" PRIu64 " runs on brolly's %s backend, %" PRIu64 " bytes to the host\n",
         app_runs(device), app_metadata(device, "backend"), app_counter("bytes_to_host"));

  ort->ReleaseValue(frame);
  ort->ReleaseValue(graded);
  ort->ReleaseRunOptions(not_waiting);
  ort->ReleaseRunOptions(waiting);
  ort->ReleaseSyncStream(stream);
  model_close(&grade);
  model_close(&meter);
  app_stop();
  return 0;
}
