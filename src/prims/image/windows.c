// MaxPool's indices, and Col2Im.
#include <inttypes.h>

#include "kernels/extent.h"
#include "src/prims/core/teams.h"
#include "src/prims/image/image.h"
#include "src/prims/image/stencil.h"

static brolly_status_t fit_pool(const brolly_call_t* call, brolly_stencil_t* out_stencil) {
  brolly_shape_t image = brolly_with_channels_last(&call->inputs[0]->shape);
  return brolly_fit_stencil(&call->node->params.pool.stencil, &image, out_stencil);
}

static int64_t count_taps(const brolly_stencil_t* stencil) {
  int64_t taps = 1;
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    taps *= brolly_min(stencil->axes[index].size, stencil->axes[index].input);
  }
  return taps;
}

static brolly_status_t infer_indices(const brolly_call_t* call) {
  brolly_stencil_t stencil;
  BROLLY_TRY(fit_pool(call, &stencil));
  if (count_taps(&stencil) > BROLLY_MAX_INDEXED_TAPS) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "a window is above brolly's limit of %d elements for indices; use ArgMax",
                        BROLLY_MAX_INDEXED_TAPS);
  }
  brolly_shape_t shape = call->inputs[0]->shape;
  for (int axis = 2; axis < shape.rank; ++axis) {
    shape.dims[axis] = stencil.axes[axis + BROLLY_STENCIL_AXES - shape.rank].output;
  }
  call->outputs[0]->shape = shape;
  return NULL;
}

static brolly_status_t emit_indices(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_pool_indices_t a = {.y = call->outputs[0]->data};
  BROLLY_TRY(fit_pool(call, &a.stencil));
  BROLLY_TRY(brolly_describe_image(emitter, call->inputs[0], false, &a.x));
  const brolly_stencil_axis_t* axes = a.stencil.axes;
  int64_t stride = 1;
  for (int turn = 0; turn < BROLLY_STENCIL_AXES; ++turn) {
    int index = call->node->params.pool.is_column_major ? turn : BROLLY_STENCIL_AXES - 1 - turn;
    a.index_strides[index] = stride;
    stride *= axes[index].input;
  }
  brolly_extent_t extent = {{axes[2].output, axes[1].output, axes[0].output, a.stencil.channels,
                             call->inputs[0]->shape.dims[0]},
                            5};
  // Large windows are few, so each channel gets a block of its own.
  a.iterator = count_taps(&a.stencil) >= BROLLY_BLOCK_TEAM_STEPS
                   ? brolly_iterate(emitter, &extent, (brolly_lane_rule_t){.most = 1})
                   : brolly_iterate_channels(emitter, &extent, BROLLY_STENCIL_AXES);
  brolly_team_kernel_t kernel = {BROLLY_KERNEL_cpu_pool_indices,
                                 BROLLY_KERNEL_pool_indices_by_thread,
                                 BROLLY_KERNEL_pool_indices_by_wave,
                                 BROLLY_KERNEL_pool_indices_by_block, count_taps(&a.stencil)};
  return brolly_emit_team_iteration(emitter, &a.iterator, kernel, &a, sizeof(a));
}

const brolly_primitive_t brolly_primitive_pool_indices = {
    .role = brolly_role_first_strided, .infer = infer_indices, .emit = emit_indices};

enum { COLUMNS, IMAGE_SHAPE, BLOCK_SHAPE };

// The product of what `field` holds for each axis, or -1 if that is absurdly large.
#define VOLUME(stencil, field)          \
  brolly_shape_count(&(brolly_shape_t){ \
      3, {(stencil).axes[0].field, (stencil).axes[1].field, (stencil).axes[2].field}})

static brolly_status_t fit_fold(const brolly_call_t* call, brolly_stencil_t* out_stencil) {
  brolly_stencil_params_t params = call->node->params.fold;
  brolly_shape_t list = {1, {params.rank}};
  BROLLY_TRY(brolly_expect_shape(call->inputs[IMAGE_SHAPE], "image_shape", list));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BLOCK_SHAPE], "block_shape", list));
  brolly_shape_t image = {.rank = params.rank + 2};
  for (int index = 0; index < params.rank; ++index) {
    brolly_stencil_axis_t* axis = &params.axes[BROLLY_STENCIL_AXES - params.rank + index];
    int64_t size = brolly_host_integer(call->inputs[BLOCK_SHAPE], index);
    image.dims[1 + index] = brolly_host_integer(call->inputs[IMAGE_SHAPE], index);
    if (size < 1 || size > BROLLY_MAX_STENCIL_EXTENT / axis->dilation ||
        image.dims[1 + index] < 0) {
      return brolly_error(BROLLY_INVALID_ARGUMENT,
                          "a block of %" PRId64 " does not fit an image axis of %" PRId64, size,
                          image.dims[1 + index]);
    }
    axis->size = (int32_t)size;
  }
  return brolly_fit_stencil(&params, &image, out_stencil);
}

static brolly_status_t infer_fold(const brolly_call_t* call) {
  const brolly_shape_t* columns = &call->inputs[COLUMNS]->shape;
  brolly_stencil_t stencil;
  BROLLY_TRY(fit_fold(call, &stencil));
  int64_t taps = VOLUME(stencil, size);
  int64_t windows = VOLUME(stencil, output);
  if (columns->rank != 3 || taps < 1 || columns->dims[1] % taps || columns->dims[2] != windows) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has shape %s, but must have shape [N, C x %" PRId64 ", %" PRId64
                        "]",
                        BROLLY_SHAPE_TEXT(columns), taps, windows);
  }
  brolly_shape_t shape = {call->node->params.fold.rank + 2,
                          {columns->dims[0], columns->dims[1] / taps}};
  for (int axis = 2; axis < shape.rank; ++axis) {
    shape.dims[axis] = stencil.axes[axis + BROLLY_STENCIL_AXES - shape.rank].input;
  }
  call->outputs[0]->shape = shape;
  return NULL;
}

static brolly_status_t emit_fold(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[COLUMNS];
  const brolly_tensor_t* y = call->outputs[0];
  int64_t planes = y->shape.dims[0] * y->shape.dims[1];
  brolly_fold_t a = {.x = x->data,
                     .y = y->data,
                     .windows = x->shape.dims[2],
                     .plane_stride = x->count / planes,
                     .type = x->type};
  BROLLY_TRY(fit_fold(call, &a.stencil));
  const brolly_stencil_axis_t* axes = a.stencil.axes;
  brolly_extent_t extent = {{axes[2].input, axes[1].input, axes[0].input, planes}, 4};
  a.iterator = brolly_iterate_channels(emitter, &extent, BROLLY_STENCIL_AXES);
  return brolly_emit_iteration(emitter, &a.iterator, BROLLY_KERNEL_cpu_fold_windows,
                               BROLLY_KERNEL_fold_windows, x->count / y->count, &a, sizeof(a));
}

const brolly_primitive_t brolly_primitive_fold = {
    .role = brolly_role_rest_on_host, .infer = infer_fold, .emit = emit_fold};
