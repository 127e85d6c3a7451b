// Convolution of channels-last images, and the col2im that completes a transposed one.
#include <stdlib.h>

#include "src/prims/core/primitive.h"
#include "src/prims/gemm/gemm.h"
#include "src/prims/gemm/steps.h"
#include "tests/kernels/epilogue.h"
#include "tests/kernels/names.h"
#include "tests/kernels/primitive_cases.h"

#define IMAGES 2
#define SAMPLES 3000

// Every axis of the image, and of the stencil, is alike.
typedef struct conv_case_t {
  brolly_type_t type;
  int rank;
  int side;
  int groups;
  int inputs;  // of a group, like the outputs
  int outputs;
  int size;
  int stride;
  brolly_activation_kind_t activation;
  bool residual_is_last;
} conv_case_t;

static int64_t power(int64_t base, int exponent) {
  return exponent ? base * power(base, exponent - 1) : 1;
}

static brolly_stencil_params_t stencil_of(const conv_case_t* test) {
  brolly_stencil_params_t stencil = {.rank = test->rank};
  for (int axis = 0; axis < BROLLY_STENCIL_AXES; ++axis) {
    bool exists = axis >= BROLLY_STENCIL_AXES - test->rank;
    int32_t padding = exists ? test->size / 2 : 0;
    stencil.axes[axis] = (brolly_stencil_axis_t){.size = exists ? test->size : 1,
                                                 .stride = exists ? test->stride : 1,
                                                 .dilation = 1,
                                                 .before = padding,
                                                 .after = padding};
  }
  return stencil;
}

static brolly_shape_t image_shape(const conv_case_t* test, int64_t side, int64_t channels) {
  brolly_shape_t shape = {test->rank + 2, {IMAGES}};
  for (int axis = 1; axis <= test->rank; ++axis) shape.dims[axis] = side;
  shape.dims[test->rank + 1] = channels;
  return shape;
}

static tensor_t* make(trial_t* trial, const char* name, brolly_type_t type, brolly_shape_t shape,
                      double range, brolly_tensor_t* out_tensor) {
  int64_t count = brolly_shape_count(&shape);
  tensor_t* values = range > 0 ? tensor_make_uniform(trial, name, type, count, false, -range, range)
                               : tensor_make(trial, name, type, count, false);
  *out_tensor = (brolly_tensor_t){values->device, count, type, shape};
  return values;
}

static bool run(trial_t* trial, const brolly_call_t* call, tensor_t* y) {
  const brolly_primitive_t* primitive = brolly_primitive(call->node->op);
  exit_on_error(primitive->infer(call));
  if (!trial_run(trial, primitive->emit(trial->emitter, call))) return false;
  tensor_download(trial, y);
  trial_expect_written(trial, y);
  return true;
}

// The pixel, in an image of `side`, under a tap of the stencil at `pixel`; or -1.
static int64_t pixel_under(const conv_case_t* test, int64_t pixel, int64_t pixel_side, int64_t tap,
                           int64_t side) {
  int64_t found = 0;
  int64_t step = 1;
  for (int axis = 0; axis < test->rank; ++axis, step *= side) {
    int64_t place = pixel % pixel_side * test->stride - test->size / 2 + tap % test->size;
    if (place < 0 || place >= side) return -1;
    found += place * step;
    pixel /= pixel_side;
    tap /= test->size;
  }
  return found + pixel * step;
}

static void check_conv(trial_t* trial, const void* parameters) {
  const conv_case_t* test = parameters;
  int64_t side = (test->side - 1) / test->stride + 1;
  int64_t taps = power(test->size, test->rank);
  int64_t channels = (int64_t)test->groups * test->outputs;
  int64_t inputs = (int64_t)test->groups * test->inputs;
  brolly_value_t filter_value = {.shape = {3, {channels, test->inputs, taps}}};
  brolly_node_t node = {
      .op = BROLLY_OP_CONV,
      .inputs[BROLLY_CONV_FILTER] = &filter_value,
      .params.conv = {.stencil = stencil_of(test),
                      .filter = {test->groups, test->outputs, test->inputs, .type = test->type},
                      .activation = test_activation(test->activation),
                      .residual_is_last = test->residual_is_last}};
  for (int axis = 0; axis < BROLLY_STENCIL_AXES; ++axis) {
    node.params.conv.filter.size[axis] = node.params.conv.stencil.axes[axis].size;
  }
  brolly_tensor_t t[5];
  brolly_type_t type = test->type;
  tensor_t* x = make(trial, "x", type, image_shape(test, test->side, inputs), 2, &t[0]);
  tensor_t* filter =
      make(trial, "filter", type, filter_value.shape, 2 / sqrt((double)taps * test->inputs), &t[1]);
  tensor_t* bias = make(trial, "bias", type, (brolly_shape_t){1, {channels}}, 1, &t[2]);
  tensor_t* residual = make(trial, "residual", type, image_shape(test, side, channels), 1, &t[3]);
  tensor_t* y = make(trial, "y", type, t[3].shape, 0, &t[4]);
  if (!run(trial, &(brolly_call_t){&node, {&t[4]}, {&t[0], &t[1], &t[2], &t[3]}}, y)) return;
  int64_t samples = y->count < SAMPLES ? y->count : SAMPLES;
  for (int64_t i = 0; i < samples; ++i) {
    int64_t at = trial_sample(trial, i, samples, y->count);
    int64_t channel = at % channels;
    double sum = tensor_get(bias, channel);
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t pixel = pixel_under(test, at / channels, side, tap, test->side);
      for (int64_t input = 0; pixel >= 0 && input < test->inputs; ++input) {
        sum += tensor_get(x, pixel * inputs + channel / test->outputs * test->inputs + input) *
               tensor_get(filter, (channel * test->inputs + input) * taps + tap);
      }
    }
    double addend = tensor_get(residual, at);
    brolly_activation_t activation = node.params.conv.activation;
    trial_compare(trial, y, at,
                  test->residual_is_last ? activate(activation, sum) + addend
                                         : activate(activation, sum + addend));
  }
}

static void check_col2im(trial_t* trial, const void* parameters) {
  const conv_case_t* test = parameters;
  int64_t side = (int64_t)(test->side - 1) * test->stride + 1;
  int64_t taps = power(test->size, test->rank);
  int64_t channels = (int64_t)test->groups * test->outputs;
  brolly_node_t node = {
      .op = BROLLY_OP_COL2IM,
      .params.col2im = {stencil_of(test), .groups = test->groups, .channels = test->outputs}};
  brolly_tensor_t t[3];
  tensor_t* x =
      make(trial, "x", test->type, image_shape(test, test->side, channels * taps), 1, &t[0]);
  tensor_t* bias = make(trial, "bias", test->type, (brolly_shape_t){1, {channels}}, 1, &t[1]);
  tensor_t* y = make(trial, "y", test->type, image_shape(test, side, channels), 0, &t[2]);
  if (!run(trial, &(brolly_call_t){&node, {&t[2]}, {&t[0], &t[1]}}, y)) return;
  double* sums = allocate_or_exit((size_t)y->count, sizeof(double));
  for (int64_t at = 0; at < x->count; ++at) {
    int64_t group = at / test->outputs / taps;
    int64_t pixel =
        pixel_under(test, group / test->groups, test->side, at / test->outputs % taps, side);
    if (pixel < 0) continue;
    sums[pixel * channels + group % test->groups * test->outputs + at % test->outputs] +=
        tensor_get(x, at);
  }
  for (int64_t at = 0; at < y->count; ++at) {
    trial_compare(trial, y, at, sums[at] + tensor_get(bias, at % channels));
  }
  free(sums);
}

// It shares the depthwise convolution's kernel.
static void check_max_pool(trial_t* trial, const void* parameters) {
  const conv_case_t* test = parameters;
  int64_t side = (test->side - 1) / test->stride + 1;
  brolly_node_t node = {.op = BROLLY_OP_POOL,
                        .params.pool = {.stencil = stencil_of(test), .pooling = BROLLY_POOL_MAX}};
  brolly_tensor_t t[2];
  tensor_t* x = make(trial, "x", test->type, image_shape(test, test->side, test->groups), 1, &t[0]);
  tensor_t* y = make(trial, "y", test->type, image_shape(test, side, test->groups), 0, &t[1]);
  if (!run(trial, &(brolly_call_t){&node, {&t[1]}, {&t[0]}}, y)) return;
  for (int64_t at = 0; at < y->count; ++at) {
    double largest = -INFINITY;
    for (int64_t tap = 0; tap < power(test->size, test->rank); ++tap) {
      int64_t pixel = pixel_under(test, at / test->groups, side, tap, test->side);
      if (pixel < 0) continue;
      largest = fmax(largest, tensor_get(x, pixel * test->groups + at % test->groups));
    }
    trial_compare_exactly(trial, y, at, largest);
  }
}

typedef struct walk_t {
  primitive_visitor_t visit;
  void* context;
} walk_t;

// A case with no inputs is a col2im or, with no outputs either, a pool.
static void add(const walk_t* walk, conv_case_t test, steering_t steering) {
  char name[160];
  (void)snprintf(name, sizeof name,
                 "%s/%s,rank=%d,side=%d,groups=%d,inputs=%d,outputs=%d,size=%d,stride=%d",
                 test.inputs    ? "conv"
                 : test.outputs ? "col2im"
                                : "max_pool",
                 float_name(test.type), test.rank, test.side, test.groups, test.inputs,
                 test.outputs, test.size, test.stride);
  walk->visit(&(primitive_case_t){name, steering,
                                  test.inputs    ? check_conv
                                  : test.outputs ? check_col2im
                                                 : check_max_pool,
                                  &test},
              walk->context);
}

static void add_gemm_rows(const walk_t* walk) {
  for (size_t i = 0; i < brolly_gemm_row_count; ++i) {
    const brolly_gemm_row_t* row = &brolly_gemm_rows[i];
    if (row->loader != BROLLY_LOADER_IM2COL) continue;
    const char* kernel = kernel_name(row->kernel);
    add(walk, (conv_case_t){row->type, 2, 9, 1, 16, row->n + 8, 3, 1, BROLLY_ACTIVATION_CLAMP},
        (steering_t){kernel, 1});
    add(walk, (conv_case_t){row->type, 2, 5, 2, 200, 17, 3, 2, BROLLY_ACTIVATION_GELU, true},
        (steering_t){kernel, 12});
    add(walk, (conv_case_t){row->type, 3, 4, 1, 8, 17, 3, 1}, (steering_t){kernel, 1});
  }
}

static void add_direct_rows(const walk_t* walk, brolly_type_t type) {
  const char* depthwise = kernel_name(BROLLY_TYPED_KERNEL(type, strips_depthwise));
  const char* grouped = kernel_name(BROLLY_TYPED_KERNEL(type, strips_grouped));
  add(walk, (conv_case_t){type, 2, 7, 24, 1, 1, 5, 1, BROLLY_ACTIVATION_GELU},
      (steering_t){kernel_name(BROLLY_KERNEL_depthwise)});
  add(walk, (conv_case_t){type, 2, 11, 12, 1, 1, 9, 1, BROLLY_ACTIVATION_SILU},
      (steering_t){depthwise});
  add(walk, (conv_case_t){type, 2, 5, 128, 1, 1, 3, 1, BROLLY_ACTIVATION_CLAMP, true},
      (steering_t){depthwise});
  add(walk, (conv_case_t){type, 1, 33, 20, 1, 1, 15, 1}, (steering_t){depthwise});
  add(walk, (conv_case_t){type, 2, 9, 16, 4, 4, 3, 1, BROLLY_ACTIVATION_CLAMP},
      (steering_t){grouped});
  add(walk, (conv_case_t){type, 2, 6, 3, 12, 8, 5, 1, BROLLY_ACTIVATION_GELU, true},
      (steering_t){grouped});
}

void conv_visit_cases(bool large, primitive_visitor_t visit, void* context) {
  static const conv_case_t cases[] = {
      {0, 2, 11, 1, 3, 20, 5, 2, BROLLY_ACTIVATION_LEAKY},  // through an im2col copy
      {0, 3, 4, 2, 8, 5, 3, 1, BROLLY_ACTIVATION_GELU_TANH, true},
      {0, 1, 70, 3, 16, 40, 1, 1, BROLLY_ACTIVATION_SILU},
      {0, 3, 3, 1, 3, 5, 3, 2, BROLLY_ACTIVATION_GELU},
      {0, 2, 7, 5, 1, 1, 3, 2, BROLLY_ACTIVATION_GELU, true},  // depthwise
      {0, 2, 5, 2, 0, 9, 3, 2},
      {0, 2, 7, 16, 0, 0, 3, 2},
      // For --large.
      {0, 2, 56, 1, 256, 256, 3, 1, BROLLY_ACTIVATION_CLAMP},
      {0, 2, 7, 1, 512, 512, 3, 1, BROLLY_ACTIVATION_CLAMP},
      {0, 2, 224, 1, 3, 64, 7, 2},
      {0, 2, 56, 96, 1, 1, 7, 1},
      {0, 2, 56, 32, 4, 4, 3, 1},
      {0, 3, 24, 1, 32, 32, 3, 1},
  };
  walk_t walk = {visit, context};
  add_gemm_rows(&walk);
  static const brolly_type_t types[] = {BROLLY_TYPE_F16, BROLLY_TYPE_F32, BROLLY_TYPE_BF16};
  for (int i = 0; i < 3; ++i) add_direct_rows(&walk, types[i]);
  for (int i = 0; i < 3 * (large ? 13 : 7); ++i) {
    conv_case_t test = cases[i / 3];
    test.type = types[i % 3];
    add(&walk, test, (steering_t){0});
  }
}
