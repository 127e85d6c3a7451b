// Passes frames from a Direct3D 12 queue through a colour grade and back, in place. Between the
// queue's two parts the host neither copies nor waits. Run it in its own folder.
#include <inttypes.h>
#include <stdio.h>

#include "examples/d3d12/bridge.h"

enum { CHANNELS = 3, HEIGHT = 90, WIDTH = 160, PIXELS = HEIGHT * WIDTH, FRAMES = 4 };

// A grey ramp from left to right, which fades in.
static void paint(float* frame, int index) {
  for (int i = 0; i < CHANNELS * PIXELS; ++i) {
    frame[i] = (float)(i % WIDTH) / WIDTH * (float)(index + 1) / FRAMES;
  }
}

static void print_mean_colour(const float* frame, int index) {
  double sums[CHANNELS] = {0};
  for (int i = 0; i < CHANNELS * PIXELS; ++i) sums[i / PIXELS] += frame[i];
  printf("frame %d: mean colour %.4f %.4f %.4f\n", index, sums[0] / PIXELS, sums[1] / PIXELS,
         sums[2] / PIXELS);
}

int main(void) {
  app_start();
  const OrtEpDevice* device = app_device(0);
  const char* luid = app_metadata(device, "luid");
  if (!*luid)
    fail("sharing with Direct3D 12 needs a GPU; `brolly devices` tells why there is none");

  producer_t producer;
  producer_start(&producer, luid, CHANNELS * PIXELS * sizeof(float));
  bridge_t bridge = bridge_open(device, &producer, (int64_t[]){1, CHANNELS, HEIGHT, WIDTH}, 4);
  model_t grade = model_open(device, "colour_grade.onnx");

  // Each signal is submitted before the wait for it, as CUDA requires.
  for (int index = 0; index < FRAMES; ++index) {
    uint64_t ready = 3 * index + 1, processed = ready + 1, consumed = ready + 2;
    paint(producer.source, index);
    producer_produce(&producer, ready);
    bridge_run(&bridge, &grade, ready, processed);
    producer_consume(&producer, processed, consumed);

    // Only to print the result.
    producer_wait(&producer, consumed);
    print_mean_colour(producer.result, index);
  }
  printf("%" PRIu64 " runs on brolly's %s backend, %" PRIu64 " bytes to the host\n",
         app_runs(device), app_metadata(device, "backend"), app_counter("bytes_to_host"));

  model_close(&grade);
  bridge_close(&bridge);
  producer_stop(&producer);
  app_stop();
  return 0;
}
