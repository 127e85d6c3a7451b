// Resizing along any axes, two neighbours to a launch.
#include <inttypes.h>

#include "kernels/arch/scalar.h"
#include "kernels/extent.h"
#include "src/prims/core/iterator.h"
#include "src/prims/reduce/reduce.h"

// Of a kernel with a fixed number of taps, which takes its lanes in a loop.
#define MOST_LANES 32
// An output with more taps than this is summed in parts, which have the second number each.
#define MOST_TAPS 256
#define TAPS_OF_A_PART 32

// What the lists ask of one axis.
typedef struct request_t {
  int64_t input;
  int64_t output;
  // The scale as a fraction, unless it is a float that is not the ratio of the lengths: then zeros.
  int64_t numerator;
  int64_t denominator;
  float scale;
  float start;
  float end;
} request_t;

static const brolly_tensor_t* list(const brolly_call_t* call, int slot) {
  return call->inputs[slot] && call->inputs[slot]->count ? call->inputs[slot] : NULL;
}

static brolly_status_t expect_count(const brolly_tensor_t* tensor, const char* name, int count) {
  if (!tensor || tensor->count == count) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "%s has %" PRId64 " elements, but must have %d",
                      name, tensor->count, count);
}

// A product that is negative, NaN or too large gives a length that is refused later.
static int64_t whole_length(float length) {
  return length >= 0 && length <= (float)BROLLY_MAX_ELEMENTS ? (int64_t)length : BROLLY_UNKNOWN;
}

static bool is_within_limits(const request_t* request) {
  return request->output >= 0 && request->output <= BROLLY_MAX_STENCIL_EXTENT &&
         request->input <= BROLLY_MAX_STENCIL_EXTENT;
}

static void keep_aspect(brolly_aspect_t aspect, request_t* const* listed, int count) {
  request_t chosen = *listed[0];
  for (int index = 0; index < count; ++index) {
    const request_t* other = listed[index];
    if (!is_within_limits(other)) return;
    int64_t excess = other->numerator * chosen.denominator - chosen.numerator * other->denominator;
    if (aspect == BROLLY_ASPECT_NOT_LARGER ? excess < 0 : excess > 0) chosen = *other;
  }
  for (int index = 0; index < count; ++index) {
    request_t* request = listed[index];
    request->scale = chosen.scale;
    request->numerator = chosen.numerator;
    request->denominator = chosen.denominator;
    request->output =
        (2 * chosen.numerator * request->input + chosen.denominator) / (2 * chosen.denominator);
  }
}

static brolly_status_t read_requests(const brolly_call_t* call, request_t* requests) {
  const brolly_resize_params_t* params = &call->node->params.resize;
  const brolly_shape_t* shape = &call->inputs[BROLLY_RESIZE_X]->shape;
  const brolly_tensor_t* scales = list(call, BROLLY_RESIZE_SCALES);
  const brolly_tensor_t* sizes = list(call, BROLLY_RESIZE_SIZES);
  const brolly_tensor_t* region = list(call, BROLLY_RESIZE_REGION);
  int count = params->axis_count ? params->axis_count : shape->rank;
  for (int axis = 0; axis < shape->rank; ++axis) {
    requests[axis] = (request_t){shape->dims[axis], shape->dims[axis], 1, 1, 1, 0, 1};
  }
  if (!scales == !sizes || count < 1) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "exactly one of scales and sizes must be given");
  }
  BROLLY_TRY(expect_count(scales, "scales", count));
  BROLLY_TRY(expect_count(sizes, "sizes", count));
  BROLLY_TRY(expect_count(region, "roi", 2 * count));
  request_t* listed[BROLLY_MAX_RANK];
  for (int index = 0; index < count; ++index) {
    int axis = index;
    if (params->axis_count)
      BROLLY_TRY(brolly_resolve_axis(params->axes[index], shape->rank, &axis));
    request_t* request = listed[index] = &requests[axis];
    if (region) {
      request->start = brolly_load_float(region->data, index, region->type);
      request->end = brolly_load_float(region->data, count + index, region->type);
    }
    if (scales) {
      request->scale = ((const float*)scales->data)[index];
      request->output = request->scale == 1 ? request->input
                                            : whole_length(request->scale * (float)request->input);
    } else {
      request->output = brolly_host_integer(sizes, index);
      request->scale = request->input ? (float)request->output / (float)request->input : 1;
    }
    if (!request->input) continue;
    bool is_ratio =
        sizes || (double)request->scale * (double)request->input == (double)request->output;
    request->numerator = is_ratio ? request->output : 0;
    request->denominator = is_ratio ? request->input : 0;
  }
  if (sizes && params->aspect != BROLLY_ASPECT_STRETCH) keep_aspect(params->aspect, listed, count);
  return NULL;
}

static bool changes(const request_t* request) {
  return request->scale != 1 || request->output != request->input || request->start != 0 ||
         request->end != 1;
}

static brolly_status_t infer(const brolly_call_t* call) {
  request_t requests[BROLLY_MAX_RANK] = {0};
  BROLLY_TRY(read_requests(call, requests));
  brolly_shape_t* shape = &call->outputs[0]->shape;
  shape->rank = call->inputs[BROLLY_RESIZE_X]->shape.rank;
  for (int axis = 0; axis < shape->rank; ++axis) {
    const request_t* request = &requests[axis];
    shape->dims[axis] = request->output;
    if (!changes(request)) continue;
    if (!is_within_limits(request) || (request->output && !request->input)) {
      return brolly_error(BROLLY_INVALID_ARGUMENT,
                          "cannot resize an axis of %" PRId64 " elements by a factor of %g",
                          request->input, (double)request->scale);
    }
  }
  return NULL;
}

// Output i lies at (i * slope + intercept) / denominator.
static brolly_exact_line_t exact_line(int64_t slope, int64_t intercept, int64_t denominator) {
  return (brolly_exact_line_t){slope, intercept + denominator, brolly_long_divisor(denominator)};
}

// All zero where the coordinates depend on a float.
static brolly_exact_line_t place_exactly(brolly_coordinates_t coordinates,
                                         const request_t* request) {
  int64_t up = request->numerator;
  int64_t down = request->denominator;
  bool is_single = request->output == 1;
  if (coordinates == BROLLY_COORDINATES_CORNERS || coordinates == BROLLY_COORDINATES_CROP) {
    if (request->start != 0 || request->end != 1) return (brolly_exact_line_t){0};
    if (!is_single) return exact_line(request->input - 1, 0, request->output - 1);
    return exact_line(0, coordinates == BROLLY_COORDINATES_CROP ? request->input - 1 : 0, 2);
  }
  if (!up) return (brolly_exact_line_t){0};
  switch (coordinates) {
    case BROLLY_COORDINATES_SYMMETRIC:
      return exact_line(2 * down, down - up + request->input * up - request->output * down, 2 * up);
    case BROLLY_COORDINATES_TENSORFLOW:
      return exact_line(2 * down, down, 2 * up);
    case BROLLY_COORDINATES_ASYMMETRIC:
      return exact_line(down, 0, up);
    default:
      if (is_single && coordinates == BROLLY_COORDINATES_PYTORCH) return exact_line(0, 0, 1);
      return exact_line(2 * down, down - up, 2 * up);
  }
}

static void place_rounded(brolly_coordinates_t coordinates, const request_t* request,
                          brolly_rounded_line_t* axis) {
  float input = (float)request->input;
  float output = (float)request->output;
  bool is_single = request->output == 1;
  switch (coordinates) {
    case BROLLY_COORDINATES_CORNERS:
    case BROLLY_COORDINATES_CROP:
      axis->multiplier = (request->end - request->start) * (input - 1);
      axis->divisor = is_single ? 1 : output - 1;
      axis->outer_shift = request->start * (input - 1);
      if (is_single && coordinates == BROLLY_COORDINATES_CROP) {
        axis->outer_shift += 0.5f * axis->multiplier;
      }
      break;
    case BROLLY_COORDINATES_SYMMETRIC:
      axis->inner_shift = 0.5f;
      axis->outer_shift = input / 2 * (1 - output / (request->scale * input)) - 0.5f;
      break;
    case BROLLY_COORDINATES_TENSORFLOW:
      axis->inner_shift = 0.5f;
      break;
    case BROLLY_COORDINATES_ASYMMETRIC:
      break;
    default:
      if (is_single && coordinates == BROLLY_COORDINATES_PYTORCH) break;
      axis->inner_shift = 0.5f;
      axis->outer_shift = -0.5f;
  }
}

static bool widens(const brolly_resize_params_t* params, const request_t* request) {
  return params->antialiases && request->scale < 1;
}

static brolly_resized_axis_t describe_axis(const brolly_resize_params_t* params,
                                           const request_t* request) {
  brolly_resized_axis_t axis = {.exact = place_exactly(params->coordinates, request),
                                .rounded = {.multiplier = 1, .divisor = request->scale},
                                .input = (int32_t)request->input,
                                .sharpness = widens(params, request) ? request->scale : 1,
                                .sampling = params->sampling};
  axis.radius = (axis.sampling == BROLLY_SAMPLE_CUBIC ? 2.0f : 1.0f) / axis.sharpness;
  if (axis.sampling == BROLLY_SAMPLE_TOWARDS_SCALE) {
    axis.sampling = request->scale < 1 ? BROLLY_SAMPLE_CEIL : BROLLY_SAMPLE_FLOOR;
  }
  place_rounded(params->coordinates, request, &axis.rounded);
  return axis;
}

// The taps along each axis of a GPU kernel that has a fixed number, or 0 if none serves.
static int count_fixed_taps(const brolly_resize_t* resize) {
  const brolly_resized_axis_t* axes = resize->axes;
  if (resize->x_type != resize->y_type || resize->fills_outside || axes[0].sharpness < 1 ||
      axes[1].sharpness < 1 || resize->inner * axes[0].input * axes[1].input > INT32_MAX) {
    return 0;
  }
  return axes[1].sampling < BROLLY_SAMPLE_LINEAR ? 1 : 2 * (int)axes[1].radius;
}

static brolly_status_t emit_pass(brolly_emitter_t* emitter, brolly_resize_t resize,
                                 brolly_extent_t extent) {
  static const brolly_kernel_id_t kernels[] = {
#define ROW(name, chips, taps) [taps] = BROLLY_KERNEL_##name,
#include "kernels/image/resize.inc"
#undef ROW
  };
  int taps = brolly_emits_for_cpu(emitter) ? 0 : count_fixed_taps(&resize);
  if (taps) {
    uintptr_t addresses = (uintptr_t)resize.x | (uintptr_t)resize.y;
    resize.has_vectors =
        resize.inner % BROLLY_RESIZE_VECTOR == 0 &&
        (addresses & (BROLLY_RESIZE_VECTOR * brolly_type_size(resize.x_type) - 1)) == 0;
    if (resize.has_vectors) extent.dims[0] = resize.inner /= BROLLY_RESIZE_VECTOR;
    brolly_lane_rule_t rule = {.most = MOST_LANES, .axes = 1 | 1 << 3};
    resize.iterator = brolly_iterate(emitter, &extent, rule);
  } else {
    resize.iterator = brolly_iterate_images(emitter, &extent);
  }
  resize.x_lane_stride = resize.iterator.lane_step;
  if (resize.iterator.lane_axis != 0) {
    resize.x_lane_stride *= resize.inner * resize.axes[0].input * resize.axes[1].input;
  }
  return brolly_emit_iteration(emitter, &resize.iterator, BROLLY_KERNEL_cpu_resize, kernels[taps],
                               4, &resize, sizeof(resize));
}

static bool has_long_filter(const brolly_resize_params_t* params, const request_t* request) {
  return 2 * describe_axis(params, request).radius > MOST_TAPS;
}

// `extent` is that of the parts, and `y` gets their sums.
static brolly_status_t emit_parts(brolly_emitter_t* emitter, brolly_resize_t resize,
                                  const brolly_extent_t* extent, const brolly_tensor_t* y) {
  const int64_t* dims = extent->dims;
  brolly_tensor_t parts = {.count = y->count * dims[1],
                           .type = BROLLY_TYPE_F32,
                           .shape = {3, {dims[3] * dims[2], dims[1], dims[0]}}};
  BROLLY_TRY(brolly_emitter_scratch(emitter, parts.count, sizeof(float), &parts.data));
  resize.y = parts.data;
  resize.iterator = brolly_iterate(emitter, extent, (brolly_lane_rule_t){.most = 1});
  BROLLY_TRY(brolly_emit_iteration(emitter, &resize.iterator, BROLLY_KERNEL_cpu_resize_parts,
                                   BROLLY_KERNEL_resize_parts, TAPS_OF_A_PART, &resize,
                                   sizeof(resize)));
  brolly_reduce_params_t sum = {BROLLY_REDUCTION_SUM};
  return brolly_emit_reduce(emitter, &parts, 1u << 1, &sum, y);
}

static brolly_status_t emit_long_pass(brolly_emitter_t* emitter, brolly_resize_t resize,
                                      brolly_extent_t extent) {
  int64_t columns = extent.dims[1];
  int64_t parts = (int64_t)(2 * resize.axes[1].radius) / TAPS_OF_A_PART;
  brolly_tensor_t totals = {.count = columns, .type = BROLLY_TYPE_F32};
  BROLLY_TRY(brolly_emitter_scratch(emitter, columns, sizeof(float), &totals.data));
  BROLLY_TRY(emit_parts(emitter, resize, &(brolly_extent_t){{1, parts, columns, 1}, 4}, &totals));
  resize.totals = totals.data;
  brolly_tensor_t y = {resize.y, brolly_count_elements(&extent), resize.y_type};
  extent.dims[1] = parts;
  extent.dims[2] = columns;
  return emit_parts(emitter, resize, &extent, &y);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_resized_axis_t point = {exact_line(0, 0, 1), .input = 1, .sharpness = 1,
                                       .sampling = BROLLY_SAMPLE_FLOOR};
  const brolly_resize_params_t* params = &call->node->params.resize;
  const brolly_tensor_t* y = call->outputs[0];
  request_t requests[BROLLY_MAX_RANK] = {0};
  BROLLY_TRY(read_requests(call, requests));
  brolly_tensor_t x = *call->inputs[BROLLY_RESIZE_X];
  int end = x.shape.rank;
  while (end > 0 && !changes(&requests[end - 1])) --end;
  if (end == 0) return brolly_emit_copy(emitter, x.data, y);

  for (int axis = 0; axis < end; ++axis) {
    if (!changes(&requests[axis])) continue;
    brolly_resize_t resize = {.x = x.data,
                              .y = y->data,
                              .axes = {point, describe_axis(params, &requests[axis])},
                              .cubic_coefficient = params->cubic_coefficient,
                              .outside_value = params->outside_value,
                              .fills_outside = params->coordinates == BROLLY_COORDINATES_CROP,
                              .excludes_outside = params->excludes_outside,
                              .x_type = x.type};
    brolly_extent_t extent = {{0, requests[axis].output, 1, brolly_shape_span(&x.shape, 0, axis)},
                              4};
    x.shape.dims[axis] = requests[axis].output;
    // Widened filters have many taps, which one axis at a time adds rather than multiplies.
    if (axis + 1 < end && changes(&requests[axis + 1]) && !widens(params, &requests[axis]) &&
        !has_long_filter(params, &requests[axis + 1])) {
      extent.dims[2] = extent.dims[1];
      extent.dims[1] = requests[axis + 1].output;
      ++axis;
      resize.axes[0] = resize.axes[1];
      resize.axes[1] = describe_axis(params, &requests[axis]);
      x.shape.dims[axis] = requests[axis].output;
    }
    x.count = brolly_shape_count(&x.shape);
    if (axis + 1 < end)
      BROLLY_TRY(brolly_emitter_scratch(emitter, x.count, sizeof(float), &resize.y));
    x.data = resize.y;
    x.type = resize.y_type = axis + 1 < end ? BROLLY_TYPE_F32 : y->type;
    extent.dims[0] = resize.inner = brolly_shape_span(&x.shape, axis + 1, x.shape.rank);
    BROLLY_TRY(has_long_filter(params, &requests[axis]) ? emit_long_pass(emitter, resize, extent)
                                                        : emit_pass(emitter, resize, extent));
  }
  return NULL;
}

const brolly_primitive_t brolly_primitive_resize = {
    .role = brolly_role_rest_on_host, .infer = infer, .emit = emit};
