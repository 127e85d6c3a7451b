// Batch, instance and group norms, in either layout, and the activation after them.
#include <inttypes.h>

#include "kernels/reduce/rescale_args.h"
#include "src/prims/core/simple.h"
#include "src/prims/reduce/units.h"

static int64_t count_channels(const brolly_call_t* call) {
  const brolly_shape_t* shape = &call->inputs[BROLLY_CHANNEL_NORM_X]->shape;
  if (shape->rank < 2) return 1;
  return shape->dims[call->node->params.channel_norm.channels_are_last ? shape->rank - 1 : 1];
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_channel_norm_params_t* params = &call->node->params.channel_norm;
  const brolly_tensor_t* x = call->inputs[BROLLY_CHANNEL_NORM_X];
  int64_t channels = count_channels(call);
  if (x->shape.rank < 1) {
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
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_CHANNEL_NORM_MEAN], "the mean", vector));
  return brolly_infer_same_shape(call);
}

// Measures each channel of each image, and joins the channels of a group.
static brolly_status_t emit_maps(brolly_emitter_t* emitter, const brolly_call_t* call,
                                 const brolly_lines_t* lines, brolly_affine_t* out_maps) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  const brolly_channel_norm_params_t* params = &call->node->params.channel_norm;
  brolly_moments_t moments = {.x = brolly_operand(call->inputs[BROLLY_CHANNEL_NORM_X]),
                              .kind = BROLLY_NORM_KIND_CENTRED,
                              .is_raw = true};
  brolly_line_plan_t plan = brolly_plan_lines(target, &brolly_unit_moments, lines);
  BROLLY_TRY(brolly_take_join(emitter, &plan, &moments.join));
  BROLLY_TRY(brolly_take_maps(emitter, lines->count, &moments.maps));
  BROLLY_TRY(brolly_emit_lines(emitter, &plan, &moments, sizeof(moments)));

  int64_t groups = params->groups ? params->groups : count_channels(call);
  int64_t group_channels = count_channels(call) / groups;
  brolly_group_moments_t join = {.moments = moments.maps,
                                 .scale = brolly_operand(call->inputs[BROLLY_CHANNEL_NORM_SCALE]),
                                 .bias = brolly_operand(call->inputs[BROLLY_CHANNEL_NORM_BIAS]),
                                 .groups = brolly_reciprocal(groups),
                                 .epsilon = params->epsilon,
                                 .scales_groups = params->scales_groups};
  BROLLY_TRY(brolly_take_maps(emitter, lines->count, &join.maps));
  *out_maps = join.maps;
  brolly_lines_t channels = {lines->count / group_channels, group_channels, 1,
                             .bytes = sizeof(float)};
  plan = brolly_plan_lines(target, &brolly_unit_group_moments, &channels);
  return brolly_emit_lines(emitter, &plan, &join, sizeof(join));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_channel_norm_params_t* params = &call->node->params.channel_norm;
  const brolly_tensor_t* x = call->inputs[BROLLY_CHANNEL_NORM_X];
  int64_t channels = count_channels(call);
  int64_t images = x->shape.rank < 2 ? x->count : x->shape.dims[0];
  int64_t pixels = x->count / images / channels;
  bool has_columns = params->channels_are_last || pixels == 1;
  // A line is a channel of an image or, if all images share the maps, a whole column.
  if (has_columns && !params->measures) pixels *= images, images = 1;
  brolly_lines_t lines = {images * channels, pixels, has_columns ? channels : 1};
  brolly_rescale_t rescale = {
      .period = brolly_reciprocal(params->measures ? lines.count : channels),
      .activation = params->activation};
  rescale.x = brolly_add_operand(&lines, brolly_operand(x));
  rescale.y = brolly_add_operand(&lines, brolly_operand(call->outputs[0]));
  if (params->measures) {
    BROLLY_TRY(emit_maps(emitter, call, &lines, &rescale.maps));
  } else {
    rescale.maps = (brolly_affine_t){brolly_operand(call->inputs[BROLLY_CHANNEL_NORM_MEAN]).data,
                                     call->inputs[BROLLY_CHANNEL_NORM_SCALE]->data,
                                     call->inputs[BROLLY_CHANNEL_NORM_BIAS]->data};
  }
  brolly_line_plan_t plan =
      brolly_plan_lines(brolly_emitter_target(emitter), &brolly_unit_rescale, &lines);
  return brolly_emit_lines(emitter, &plan, &rescale, sizeof(rescale));
}

const brolly_primitive_t brolly_primitive_channel_norm = {.infer = infer, .emit = emit};
