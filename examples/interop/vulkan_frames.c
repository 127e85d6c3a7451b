// Draws frames with Vulkan and passes each through a model, in memory that the two share. Saves the
// last frame, before and after, as a picture.
#include <getopt.h>
#include <inttypes.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>

#include "compose.comp.h"
#include "draw.comp.h"
#include "examples/interop/bridge.h"

static const char USAGE[] =
    "usage: vulkan_frames [OPTION]... [MODEL.onnx]\n"
    "\n"
    "The model maps a picture to a picture: fp32 or fp16, with 1, 3 or 4 channels, first or last.\n"
    "The default is a colour grade.\n"
    "\n"
    "  --frames N     how many to draw (60)\n"
    "  --width N      where the model leaves the size open (960)\n"
    "  --height N     (544)\n"
    "  --white N      the value of white to the model (1); many take 255\n"
    "  --output FILE  (before_after.png)\n";

enum { MAX_SIDE = 16384, FRAMES_A_SECOND = 60 };

typedef struct options_t {
  const char* model;
  const char* output;
  uint32_t frames;
  uint32_t width;
  uint32_t height;
  uint32_t white;
} options_t;

// The same as Picture in picture.glsl.
typedef struct picture_t {
  uint32_t width;
  uint32_t height;
  uint32_t channels;
  uint32_t channels_last;
  uint32_t is_half;
  float white;
} picture_t;

static options_t parse_options(int count, char** arguments) {
  static const struct option known[] = {{"frames", required_argument, NULL, 'f'},
                                        {"width", required_argument, NULL, 'x'},
                                        {"height", required_argument, NULL, 'y'},
                                        {"white", required_argument, NULL, 'w'},
                                        {"output", required_argument, NULL, 'o'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  // Sides that are multiples of 32 survive the halvings of an encoder and decoder.
  options_t options = {MODELS "/colour_grade.onnx", "before_after.png", 60, 960, 544, 1};
  for (int option; (option = getopt_long(count, arguments, "h", known, NULL)) != -1;) {
    switch (option) {
      case 'f':
        options.frames = parse_count("--frames", optarg, UINT32_MAX);
        break;
      case 'x':
        options.width = parse_count("--width", optarg, MAX_SIDE);
        break;
      case 'y':
        options.height = parse_count("--height", optarg, MAX_SIDE);
        break;
      case 'w':
        options.white = parse_count("--white", optarg, UINT16_MAX);
        break;
      case 'o':
        options.output = optarg;
        break;
      default:
        fputs(USAGE, option == 'h' ? stdout : stderr);
        exit(option == 'h' ? EXIT_SUCCESS : 2);
    }
  }
  if (count - optind > 1) fail("give one model at most");
  if (optind < count) options.model = arguments[optind];
  return options;
}

static bool counts_channels(int64_t dim) {
  return dim == 1 || dim == 3 || dim == 4;
}

// Also fills in the dimensions that the model leaves open.
static picture_t settle_picture(port_t* port, const options_t* options) {
  bool is_half = port->type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
  if (port->rank != 4 || (!is_half && port->type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)) {
    fail("'%s' is no picture: it must be fp32 or fp16, with four dimensions", port->name);
  }
  int64_t* dims = port->dims;
  bool last = counts_channels(dims[3]) && !counts_channels(dims[1]);
  const int64_t channels_first[] = {1, 3, options->height, options->width};
  const int64_t channels_last[] = {1, options->height, options->width, 3};
  for (size_t i = 0; i < port->rank; ++i) {
    if (dims[i] < 0) dims[i] = last ? channels_last[i] : channels_first[i];
  }
  int64_t channels = dims[last ? 3 : 1], height = dims[last ? 1 : 2], width = dims[last ? 2 : 3];
  if (dims[0] != 1 || !counts_channels(channels) || height < 1 || height > MAX_SIDE || width < 1 ||
      width > MAX_SIDE) {
    fail("'%s' must be one picture with 1, 3 or 4 channels, and sides of 1 to %d", port->name,
         MAX_SIDE);
  }
  return (picture_t){width, height, channels, last, is_half, options->white};
}

// In whole words, as the shaders write them.
static size_t bytes_of(const picture_t* picture) {
  size_t elements = (size_t)picture->width * picture->height * picture->channels;
  return (picture->is_half ? (elements + 1) / 2 : elements) * sizeof(uint32_t);
}

// Only a run tells what size a model makes of its input.
static void measure_output(model_t* model, const OrtValue* input) {
  OrtValue* output = NULL;
  OrtTensorTypeAndShapeInfo* info = NULL;
  model_run(model, NULL, input, &output);
  ORT(GetTensorTypeAndShape(output, &info));
  port_describe(&model->output, info);
  ort->ReleaseTensorTypeAndShapeInfo(info);
  ort->ReleaseValue(output);
}

static void save(const char* path, const void* pixels, uint32_t width, uint32_t height) {
  png_image image = {
      .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = PNG_FORMAT_RGBA};
  if (!png_image_write_to_file(&image, path, 0, pixels, 0, NULL)) {
    fail("cannot write %s: %s", path, image.message);
  }
}

static void draw(renderer_t* renderer, const shader_t* shader, const picture_t* picture,
                 const buffer_t* target, uint32_t frame) {
  struct {
    picture_t picture;
    float seconds;
  } constants = {*picture, (float)frame / FRAMES_A_SECOND};
  renderer_begin(renderer);
  renderer_dispatch(renderer, shader, target->bytes / sizeof(uint32_t), &constants,
                    sizeof(constants));
  renderer_release(renderer, target);
  renderer_submit(renderer);
}

int main(int count, char** arguments) {
  options_t options = parse_options(count, arguments);
  bridge_t bridge;
  app_start();
  bridge_open(&bridge);
  renderer_t* renderer = &bridge.renderer;
  model_t model = model_open(bridge.device, options.model);

  picture_t before = settle_picture(&model.input, &options);
  shared_t input = bridge_share(&bridge, &model.input, bytes_of(&before));
  shader_t scene = shader_create(renderer, draw_code, sizeof(draw_code),
                                 (const buffer_t*[]){&input.buffer, NULL});
  draw(renderer, &scene, &before, &input.buffer, 0);
  renderer_finish(renderer);
  measure_output(&model, input.tensor);

  picture_t after = settle_picture(&model.output, &options);
  const picture_t both[] = {before, after};
  size_t pixels = (size_t)2 * after.width * after.height;
  shared_t output = bridge_share(&bridge, &model.output, bytes_of(&after));
  buffer_t screen = buffer_create(renderer, pixels * sizeof(uint32_t), ON_DEVICE);
  shader_t compose =
      shader_create(renderer, compose_code, sizeof(compose_code),
                    (const buffer_t*[]){&input.buffer, &output.buffer, &screen, NULL});

  uint64_t runs = app_runs(bridge.device);
  uint64_t copied = app_bytes_copied();
  double start = app_seconds();
  for (uint32_t frame = 0; frame < options.frames; ++frame) {
    draw(renderer, &scene, &before, &input.buffer, frame);
    bridge_run(&bridge, &model, &input, &output);
    renderer_begin(renderer);
    renderer_acquire(renderer, &input.buffer);
    renderer_acquire(renderer, &output.buffer);
    renderer_dispatch(renderer, &compose, pixels, both, sizeof(both));
    renderer_submit(renderer);
  }
  renderer_finish(renderer);
  printf("%u frames of %ux%u in %.3f s on %s, ordered by %s\n", options.frames, before.width,
         before.height, app_seconds() - start, app_metadata(bridge.device, "name"),
         bridge.timeline ? "Vulkan's timeline" : "the host");
  printf("%" PRIu64 " runs on brolly's %s backend, %" PRIu64 " bytes to or from the host\n",
         app_runs(bridge.device) - runs, app_metadata(bridge.device, "backend"),
         app_bytes_copied() - copied);

  buffer_t readback = buffer_create(renderer, screen.bytes, ON_HOST);
  renderer_begin(renderer);
  renderer_copy(renderer, &screen, &readback);
  renderer_submit(renderer);
  renderer_finish(renderer);
  save(options.output, readback.mapped, 2 * after.width, after.height);
  printf("wrote %s\n", options.output);

  shader_destroy(renderer, &scene);
  shader_destroy(renderer, &compose);
  buffer_destroy(renderer, &readback);
  buffer_destroy(renderer, &screen);
  bridge_unshare(&bridge, &input);
  bridge_unshare(&bridge, &output);
  model_close(&model);
  bridge_close(&bridge);
  app_stop();
  return 0;
}
