#include "src/prims/image/stencil.h"

#include "src/base/checked.h"

brolly_status_t brolly_measure_image(const brolly_stencil_params_t* params,
                                     const brolly_shape_t* image, brolly_stencil_t* out_stencil) {
  *out_stencil = (brolly_stencil_t){0};
  if (image->rank != params->rank + 2) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the input has rank %d, but must have rank %d",
                        image->rank, params->rank + 2);
  }
  for (int axis = 1; axis < image->rank; ++axis) {
    if (image->dims[axis] <= BROLLY_MAX_STENCIL_EXTENT) continue;
    return brolly_error(BROLLY_OUT_OF_RANGE, "an axis of the image is above brolly's limit of %d",
                        BROLLY_MAX_STENCIL_EXTENT);
  }
  out_stencil->channels = (int32_t)brolly_shape_last(image);
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    int axis = index + 1 + params->rank - BROLLY_STENCIL_AXES;
    out_stencil->axes[index] = params->axes[index];
    out_stencil->axes[index].input = axis > 0 ? (int32_t)image->dims[axis] : 1;
  }
  return NULL;
}

void brolly_share_padding(brolly_padding_t padding, int32_t total, brolly_stencil_axis_t* axis) {
  int32_t smaller = (total - (total < 0)) / 2;
  axis->before = padding == BROLLY_PADDING_SAME_UPPER ? smaller : total - smaller;
  axis->after = total - axis->before;
}

static brolly_status_t fit_axis(const brolly_stencil_params_t* params,
                                brolly_stencil_axis_t* axis) {
  int32_t reach = brolly_stencil_reach(axis);
  if (params->padding != BROLLY_PADDING_GIVEN) {
    axis->output = (int32_t)brolly_ceil_div(axis->input, axis->stride);
    int32_t needed = (axis->output - 1) * axis->stride + reach - axis->input;
    brolly_share_padding(params->padding, needed > 0 ? needed : 0, axis);
    return NULL;
  }
  int32_t padded = axis->before + axis->input + axis->after;
  int32_t room = padded - reach + (params->rounds_up ? axis->stride - 1 : 0);
  if (room < 0) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the kernel spans %d elements, but the padded input has only %d", reach,
                        padded);
  }
  axis->output = room / axis->stride + 1;
  // Rounding up adds no window that starts in the padding at the end.
  if (params->rounds_up && (axis->output - 1) * axis->stride >= axis->before + axis->input) {
    --axis->output;
  }
  return NULL;
}

brolly_status_t brolly_fit_stencil(const brolly_stencil_params_t* params,
                                   const brolly_shape_t* image, brolly_stencil_t* out_stencil) {
  BROLLY_TRY(brolly_measure_image(params, image, out_stencil));
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    BROLLY_TRY(fit_axis(params, &out_stencil->axes[index]));
  }
  return NULL;
}

brolly_shape_t brolly_stencil_result(const brolly_stencil_t* stencil, const brolly_shape_t* image,
                                     int64_t channels) {
  brolly_shape_t shape = *image;
  for (int axis = 1; axis < shape.rank - 1; ++axis) {
    shape.dims[axis] = stencil->axes[axis + 1 + BROLLY_STENCIL_AXES - shape.rank].output;
  }
  shape.dims[shape.rank - 1] = channels;
  return shape;
}

brolly_item_kernel_t brolly_lane_kernel(const brolly_emitter_t* emitter, brolly_kernel_id_t cpu,
                                        brolly_kernel_id_t gpu, int64_t count, int64_t channels,
                                        int64_t taps) {
  int64_t lanes = brolly_lanes(emitter);
  return (brolly_item_kernel_t){cpu, gpu,
                                .items = count / channels * brolly_ceil_div(channels, lanes),
                                .elements = brolly_min(channels, lanes) * taps};
}

brolly_status_t brolly_images_too_large(void) {
  return brolly_error(BROLLY_OUT_OF_RANGE,
                      "the images are too large for a convolution; use a smaller batch or tiles");
}

static bool has_few_pixels(brolly_shape_t image) {
  --image.rank;
  int64_t count = brolly_shape_count(&image);
  return count >= 0 && count <= BROLLY_MAX_CONV_PIXELS;
}

brolly_status_t brolly_fit_filter(const brolly_stencil_params_t* params,
                                  const brolly_filter_t* filter, const brolly_shape_t* image,
                                  brolly_stencil_t* out_stencil, brolly_shape_t* out_result) {
  *out_result = (brolly_shape_t){0};
  BROLLY_TRY(brolly_fit_stencil(params, image, out_stencil));
  if (out_stencil->channels != filter->groups * filter->inputs) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has %d channels, but the filter takes %d", out_stencil->channels,
                        filter->groups * filter->inputs);
  }
  *out_result =
      brolly_stencil_result(out_stencil, image, (int64_t)filter->groups * filter->outputs);
  return has_few_pixels(*image) && has_few_pixels(*out_result) ? NULL : brolly_images_too_large();
}
