// Resizing along any axes, two neighbours to a launch.
#include <inttypes.h>

#include "kernels/cpu/scalar.h"
#include "src/prims/stencil.h"

// What the lists ask of one axis.
typedef struct request_t {
  int64_t input;
  int64_t output;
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

static void keep_aspect(brolly_aspect_t aspect, request_t* const* listed, int count) {
  float scale = listed[0]->scale;
  for (int index = 1; index < count; ++index) {
    float other = listed[index]->scale;
    if (aspect == BROLLY_ASPECT_NOT_LARGER ? other < scale : other > scale) scale = other;
  }
  for (int index = 0; index < count; ++index) {
    listed[index]->scale = scale;
    listed[index]->output = whole_length(scale * (float)listed[index]->input + 0.5f);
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
    requests[axis] = (request_t){shape->dims[axis], shape->dims[axis], 1, 0, 1};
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
    if (request->output < 0 || (request->output && !request->input) ||
        request->output > BROLLY_MAX_STENCIL_EXTENT || request->input > BROLLY_MAX_STENCIL_EXTENT) {
      return brolly_error(BROLLY_INVALID_ARGUMENT,
                          "cannot resize an axis of %" PRId64 " elements by a factor of %g",
                          request->input, (double)request->scale);
    }
  }
  return NULL;
}

static void place_coordinates(brolly_coordinates_t coordinates, const request_t* request,
                              brolly_resized_axis_t* axis) {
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

static brolly_resized_axis_t describe_axis(const brolly_resize_params_t* params,
                                           const request_t* request) {
  bool widens = params->antialiases && request->scale < 1;
  brolly_resized_axis_t axis = {.input = (int32_t)request->input,
                                .output = (int32_t)request->output,
                                .multiplier = 1,
                                .divisor = request->scale,
                                .sharpness = widens ? request->scale : 1,
                                .sampling = params->sampling};
  if (axis.sampling == BROLLY_SAMPLE_TOWARDS_SCALE) {
    axis.sampling = request->scale < 1 ? BROLLY_SAMPLE_CEIL : BROLLY_SAMPLE_FLOOR;
  }
  place_coordinates(params->coordinates, request, &axis);
  return axis;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  static const brolly_resized_axis_t point = {1, 1, .divisor = 1, .sampling = BROLLY_SAMPLE_FLOOR};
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
    x.shape.dims[axis] = requests[axis].output;
    if (axis + 1 < end && changes(&requests[axis + 1])) {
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
    resize.inner = brolly_shape_span(&x.shape, axis + 1, x.shape.rank);
    brolly_item_kernel_t kernel = brolly_lane_kernel(
        emitter, BROLLY_KERNEL_cpu_resize, BROLLY_KERNEL_resize, x.count, resize.inner, 4);
    BROLLY_TRY(brolly_emit_items(emitter, kernel, &resize, sizeof(resize)));
  }
  return NULL;
}

const brolly_primitive_t brolly_primitive_resize = {
    .role = brolly_role_rest_on_host, .infer = infer, .emit = emit};
