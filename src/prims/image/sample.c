// GridSample, RoiAlign and the im2col of a deformable convolution.
#include <inttypes.h>

#include "kernels/extent.h"
#include "src/prims/core/teams.h"
#include "src/prims/image/image.h"
#include "src/prims/image/stencil.h"

// Checks an image with its channels first that `readers` places are sampled from.
static brolly_status_t check_image(const brolly_shape_t* shape, int fewest_axes, int most_axes,
                                   int64_t readers) {
  if (shape->rank < fewest_axes + 2 || shape->rank > most_axes + 2) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has shape %s, but must have from %d to %d axes",
                        BROLLY_SHAPE_TEXT(shape), fewest_axes + 2, most_axes + 2);
  }
  for (int axis = 0; axis < shape->rank; ++axis) {
    if (axis != 1 && shape->dims[axis] == 0 && readers > 0) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "the input of shape %s has no pixel to sample",
                          BROLLY_SHAPE_TEXT(shape));
    }
    if (axis > 1 && shape->dims[axis] > BROLLY_MAX_STENCIL_EXTENT) {
      return brolly_error(BROLLY_OUT_OF_RANGE, "an axis of the image is above brolly's limit of %d",
                          BROLLY_MAX_STENCIL_EXTENT);
    }
  }
  return NULL;
}

static brolly_status_t infer_grid_sample(const brolly_call_t* call) {
  const brolly_tensor_t* grid = call->inputs[1];
  brolly_shape_t shape = call->inputs[0]->shape;
  BROLLY_TRY(check_image(&shape, 1, BROLLY_STENCIL_AXES, grid->count));
  if (grid->shape.rank != shape.rank || grid->shape.dims[0] != shape.dims[0] ||
      brolly_shape_last(&grid->shape) != shape.rank - 2) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "a grid of shape %s does not fit an input of shape %s",
                        BROLLY_SHAPE_TEXT(&grid->shape), BROLLY_SHAPE_TEXT(&shape));
  }
  for (int axis = 2; axis < shape.rank; ++axis) shape.dims[axis] = grid->shape.dims[axis - 1];
  call->outputs[0]->shape = shape;
  return NULL;
}

static brolly_status_t emit_grid_sample(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  brolly_grid_sample_t a = {.grid = call->inputs[1]->data,
                            .y = y->data,
                            .points = brolly_shape_span(&y->shape, 2, y->shape.rank),
                            .grid_type = call->inputs[1]->type,
                            .interpolation = call->node->params.interpolation};
  a.interpolation.axes = y->shape.rank - 2;
  BROLLY_TRY(brolly_describe_image(emitter, call->inputs[0], false, &a.x));
  brolly_extent_t extent = {{a.points, y->shape.dims[1], y->shape.dims[0]}, 3};
  a.iterator = brolly_iterate_channels(emitter, &extent, 1);
  return brolly_emit_iteration(
      emitter, &a.iterator, BROLLY_KERNEL_cpu_grid_sample, BROLLY_KERNEL_grid_sample,
      1 << (int)a.interpolation.interpolant * a.interpolation.axes, &a, sizeof(a));
}

const brolly_primitive_t brolly_primitive_grid_sample = {
    .role = brolly_role_first_strided, .infer = infer_grid_sample, .emit = emit_grid_sample};

static brolly_status_t infer_roi_align(const brolly_call_t* call) {
  const brolly_shape_t* image = &call->inputs[0]->shape;
  const int32_t* bins = call->node->params.bins.counts;
  int64_t regions = call->inputs[2]->count;
  BROLLY_TRY(check_image(image, 2, 2, regions));
  BROLLY_TRY(brolly_expect_shape(call->inputs[2], "batch_indices", (brolly_shape_t){1, {regions}}));
  call->outputs[0]->shape = (brolly_shape_t){4, {regions, image->dims[1], bins[0], bins[1]}};
  return brolly_expect_shape(call->inputs[1], "rois", (brolly_shape_t){2, {regions, 4}});
}

static brolly_status_t emit_roi_align(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const int64_t* image = call->inputs[0]->shape.dims;
  const int64_t* result = call->outputs[0]->shape.dims;
  brolly_roi_align_t a = {.regions = call->inputs[1]->data,
                          .image_indices = call->inputs[2]->data,
                          .y = call->outputs[0]->data,
                          .images = image[0],
                          .fault = call->fault,
                          .bins = call->node->params.bins};
  BROLLY_TRY(brolly_describe_image(emitter, call->inputs[0], false, &a.x));
  brolly_extent_t extent = {{result[3], result[2], result[1], result[0]}, 4};
  a.iterator = brolly_iterate_channels(emitter, &extent, 2);
  // Only the device knows the regions. A typical one spans a quarter of each axis.
  int64_t samples = a.bins.samples ? (int64_t)a.bins.samples * a.bins.samples
                                   : brolly_ceil_div(image[2], 4 * result[2]) *
                                         brolly_ceil_div(image[3], 4 * result[3]);
  brolly_team_kernel_t kernel = {BROLLY_KERNEL_cpu_roi_align, BROLLY_KERNEL_roi_align_by_thread,
                                 BROLLY_KERNEL_roi_align_by_wave, BROLLY_KERNEL_roi_align_by_block,
                                 samples};
  return brolly_emit_team_iteration(emitter, &a.iterator, kernel, &a, sizeof(a));
}

const brolly_primitive_t brolly_primitive_roi_align = {
    .role = brolly_role_first_strided, .infer = infer_roi_align, .emit = emit_roi_align};

enum { DEFORM_X, DEFORM_OFFSETS, DEFORM_MASK };

static brolly_role_t deform_role(const brolly_node_t* node, int slot) {
  (void)node;
  return slot == DEFORM_X ? BROLLY_ROLE_DATA : BROLLY_ROLE_STRIDED;
}

static int32_t count_taps(const brolly_stencil_t* stencil) {
  return stencil->axes[0].size * stencil->axes[1].size * stencil->axes[2].size;
}

static brolly_status_t infer_deform(const brolly_call_t* call) {
  const brolly_deform_params_t* params = &call->node->params.deform;
  const brolly_shape_t* image = &call->inputs[DEFORM_X]->shape;
  brolly_stencil_t stencil;
  BROLLY_TRY(brolly_fit_stencil(&params->stencil, image, &stencil));
  if (stencil.channels != params->channels) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has %d channels, but the filter takes %d", stencil.channels,
                        params->channels);
  }
  int64_t taps = count_taps(&stencil);
  brolly_shape_t columns = brolly_stencil_result(&stencil, image, taps * stencil.channels);
  call->outputs[0]->shape = columns;
  brolly_shape_t entries = {columns.rank, {columns.dims[0], taps * params->offset_groups}};
  for (int axis = 2; axis < columns.rank; ++axis) entries.dims[axis] = columns.dims[axis - 1];
  BROLLY_TRY(brolly_expect_shape(call->inputs[DEFORM_MASK], "mask", entries));
  entries.dims[1] *= params->stencil.rank;
  return brolly_expect_shape(call->inputs[DEFORM_OFFSETS], "offset", entries);
}

static int32_t common_divisor(int32_t a, int32_t b) {
  while (b) {
    int32_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

static brolly_status_t emit_deform(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_deform_params_t* params = &call->node->params.deform;
  const brolly_tensor_t* x = call->inputs[DEFORM_X];
  brolly_deform_t a = {
      .y = call->outputs[0]->data,
      .offset_group_channels = brolly_divisor(params->channels / params->offset_groups),
      .group_channels = params->channels / params->groups,
      .axes = params->stencil.rank};
  BROLLY_TRY(brolly_fit_stencil(&params->stencil, &x->shape, &a.stencil));
  BROLLY_TRY(brolly_describe_image(emitter, x, true, &a.x));
  BROLLY_TRY(brolly_describe_image(emitter, call->inputs[DEFORM_OFFSETS], false, &a.offsets));
  if (call->inputs[DEFORM_MASK]) {
    BROLLY_TRY(brolly_describe_image(emitter, call->inputs[DEFORM_MASK], false, &a.mask));
  }
  const brolly_stencil_axis_t* axes = a.stencil.axes;
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    a.sizes[index] = brolly_divisor(axes[index].size);
  }
  a.taps = count_taps(&a.stencil);
  a.run = common_divisor(a.group_channels, a.offset_group_channels.value);
  brolly_extent_t extent = {{a.run, a.group_channels / a.run, a.taps, params->groups,
                             axes[2].output, axes[1].output, axes[0].output, x->shape.dims[0]},
                            8};
  a.iterator = brolly_iterate_channels(emitter, &extent, 0);
  return brolly_emit_iteration(emitter, &a.iterator, BROLLY_KERNEL_cpu_deform_columns,
                               BROLLY_KERNEL_deform_columns, 1 << a.axes, &a, sizeof(a));
}

const brolly_primitive_t brolly_primitive_deform = {
    .role = deform_role, .infer = infer_deform, .emit = emit_deform};
