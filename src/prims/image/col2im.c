// The second half of a transposed convolution. The first gives each pixel the taps that land
// around it, some of them already added up.
#include <inttypes.h>

#include "src/prims/image/stencil.h"

// The stencil slides over the result, so on return an axis's input is the result's length.
static brolly_status_t fit_axis(const brolly_col2im_params_t* params, int index,
                                brolly_stencil_axis_t* axis) {
  axis->output = axis->input;
  int64_t whole = (int64_t)(axis->output - 1) * axis->stride + brolly_stencil_reach(axis) +
                  params->extra[index];
  int64_t length = whole - axis->before - axis->after;
  bool is_same = params->stencil.padding != BROLLY_PADDING_GIVEN;
  if (is_same) length = (int64_t)(axis->output - params->margins[index]) * axis->stride;
  if (params->sizes[index]) length = params->sizes[index];
  if (length < 1 || length > BROLLY_MAX_STENCIL_EXTENT || whole > BROLLY_MAX_STENCIL_EXTENT) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "an axis of the result would have %" PRId64 " elements", length);
  }
  if (is_same || params->sizes[index]) {
    brolly_share_padding(params->stencil.padding, whole > length ? (int32_t)(whole - length) : 0,
                         axis);
  }
  axis->input = (int32_t)length;
  return NULL;
}

static brolly_status_t fit(const brolly_call_t* call, brolly_stencil_t* stencil) {
  const brolly_col2im_params_t* params = &call->node->params.col2im;
  BROLLY_TRY(brolly_measure_image(&params->stencil, &call->inputs[0]->shape, stencil));
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    BROLLY_TRY(fit_axis(params, index, &stencil->axes[index]));
  }
  stencil->channels = params->channels;
  return NULL;
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_col2im_params_t* params = &call->node->params.col2im;
  int64_t channels = (int64_t)params->groups * params->channels;
  brolly_stencil_t stencil;
  BROLLY_TRY(fit(call, &stencil));
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    stencil.axes[index].output = stencil.axes[index].input;
  }
  call->outputs[0]->shape = brolly_stencil_result(&stencil, &call->inputs[0]->shape, channels);
  return brolly_expect_shape(call->inputs[1], "the bias", (brolly_shape_t){1, {channels}});
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  brolly_col2im_t col2im = {.x = call->inputs[0]->data,
                            .bias = brolly_input_data(call, 1),
                            .y = y->data,
                            .groups = call->node->params.col2im.groups,
                            .type = y->type};
  BROLLY_TRY(fit(call, &col2im.stencil));
  brolly_item_kernel_t kernel =
      brolly_lane_kernel(emitter, BROLLY_KERNEL_cpu_col2im, BROLLY_KERNEL_col2im, y->count,
                         call->node->params.col2im.channels, 2);
  return brolly_emit_items(emitter, kernel, &col2im, sizeof(col2im));
}

const brolly_primitive_t brolly_primitive_col2im = {.infer = infer, .emit = emit};
