// Batch, instance and group norms, in either layout, and the activation after them.
#include "kernels/args/channel_norm.h"

#include <inttypes.h>

#include "src/base/checked.h"
#include "src/prims/stencil.h"

// A slice is short enough to give each processor so many items, within these bounds.
#define ITEMS_A_PROCESSOR 512
#define MIN_SLICE_PIXELS 16
#define MAX_SLICE_PIXELS 256
#define PLANE_SLICE_PIXELS 4096

static int64_t count_channels(const brolly_call_t* call) {
  const brolly_shape_t* shape = &call->inputs[BROLLY_CHANNEL_NORM_X]->shape;
  if (shape->rank < 2) return 1;
  return shape->dims[call->node->params.channel_norm.channels_are_last ? shape->rank - 1 : 1];
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_channel_norm_params_t* params = &call->node->params.channel_norm;
  const brolly_tensor_t* x = call->inputs[BROLLY_CHANNEL_NORM_X];
  int64_t channels = count_channels(call);
  if (x->shape.rank < 1 || channels > BROLLY_MAX_STENCIL_EXTENT ||
      (x->count && x->count / x->shape.dims[0] / channels / MIN_SLICE_PIXELS > INT32_MAX / 2)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "cannot normalise the channels of shape %s",
                        BROLLY_SHAPE_TEXT(&x->shape));
  }
  if (params->groups && channels % params->groups) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "%" PRId64 " channels do not divide into %d groups", channels,
                        params->groups);
  }
  brolly_shape_t vector = {1, {params->scales_groups ? params->groups : channels}};
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_CHANNEL_NORM_SCALE], "the scale", vector));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_CHANNEL_NORM_BIAS], "the bias", vector));
  return brolly_infer_same_shape(call);
}

static brolly_status_t take_floats(brolly_emitter_t* emitter, int64_t count, float** out_floats) {
  void* memory;
  brolly_status_t status = brolly_emitter_scratch(emitter, count, sizeof(float), &memory);
  *out_floats = memory;
  return status;
}

// Sets the factors and the addends.
static brolly_status_t emit_statistics(brolly_emitter_t* emitter, int64_t images,
                                       brolly_channel_norm_t* norm) {
  int64_t channels = norm->end.channels;
  int64_t sets = brolly_ceil_div(channels, brolly_lanes(emitter));
  int64_t even_share =
      images * norm->pixels * sets / ((int64_t)emitter->target->processors * ITEMS_A_PROCESSOR);
  norm->slice_pixels = norm->channels_are_last
                           ? brolly_min(brolly_max(even_share, MIN_SLICE_PIXELS), MAX_SLICE_PIXELS)
                           : PLANE_SLICE_PIXELS;
  norm->slices = (int32_t)brolly_ceil_div(norm->pixels, norm->slice_pixels);
  norm->image_stride = channels;
  int64_t parts = images * norm->slices * channels;
  BROLLY_TRY(take_floats(emitter, parts, &norm->means));
  BROLLY_TRY(take_floats(emitter, parts, &norm->squares));
  BROLLY_TRY(take_floats(emitter, images * channels, &norm->factors));
  BROLLY_TRY(take_floats(emitter, images * channels, &norm->addends));

  brolly_item_kernel_t measure = {BROLLY_KERNEL_cpu_measure_plane, BROLLY_KERNEL_measure_plane,
                                  emitter->target->wave_size, parts,
                                  brolly_min(norm->pixels, norm->slice_pixels)};
  if (norm->channels_are_last) {
    measure = brolly_lane_kernel(emitter, BROLLY_KERNEL_cpu_measure_pixels,
                                 BROLLY_KERNEL_measure_pixels, parts, channels, norm->slice_pixels);
  }
  BROLLY_TRY(brolly_emit_items(emitter, measure, norm, sizeof(*norm)));
  brolly_item_kernel_t join = {BROLLY_KERNEL_cpu_join_moments, BROLLY_KERNEL_join_moments,
                               BROLLY_SIMPLE_THREADS, images * channels / norm->group_channels,
                               (int64_t)norm->slices * norm->group_channels};
  return brolly_emit_items(emitter, join, norm, sizeof(*norm));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_channel_norm_params_t* params = &call->node->params.channel_norm;
  const brolly_tensor_t* x = call->inputs[BROLLY_CHANNEL_NORM_X];
  const brolly_tensor_t* scale = call->inputs[BROLLY_CHANNEL_NORM_SCALE];
  const brolly_tensor_t* bias = call->inputs[BROLLY_CHANNEL_NORM_BIAS];
  int32_t channels = (int32_t)count_channels(call);
  int64_t pixels = x->count / x->shape.dims[0] / channels;
  brolly_channel_norm_t norm = {.end = {.y = call->outputs[0]->data,
                                        .activation = params->activation,
                                        .channels = channels,
                                        .type = x->type},
                                .x = x->data,
                                .scale = scale->data,
                                .bias = bias->data,
                                .factors = scale->data,
                                .addends = bias->data,
                                .pixels = pixels,
                                .group_channels = params->groups ? channels / params->groups : 1,
                                .scale_run = channels / (int32_t)scale->count,
                                .channels_are_last = params->channels_are_last || pixels == 1,
                                .epsilon = params->epsilon,
                                .scale_type = scale->type};
  if (params->measures) BROLLY_TRY(emit_statistics(emitter, x->shape.dims[0], &norm));
  brolly_item_kernel_t kernel =
      brolly_lane_kernel(emitter, BROLLY_KERNEL_cpu_scale_channels, BROLLY_KERNEL_scale_channels,
                         x->count, norm.channels_are_last ? channels : pixels, 1);
  return brolly_emit_items(emitter, kernel, &norm, sizeof(norm));
}

const brolly_primitive_t brolly_primitive_channel_norm = {.infer = infer, .emit = emit};
