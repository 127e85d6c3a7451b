// The largest element or the mean under a stencil.
#include "src/base/checked.h"
#include "src/prims/core/iterator.h"
#include "src/prims/core/selector.h"
#include "src/prims/image/depthwise.h"
#include "src/prims/image/stencil.h"

// A pool is the same taken one axis at a time, which pays from so many taps on.
#define SEPARATED_TAPS 64
// Several blocks share an output, so that none takes many more taps than this along one axis.
#define TAPS_OF_A_BLOCK 4096
// The sliding kernel visits the padding too, so it takes only stencils smaller than this.
#define SLIDING_TAPS 32

// The input as the kernels see it. With channels first, each plane is an image of one channel.
static brolly_shape_t images_of(const brolly_call_t* call) {
  brolly_shape_t shape = call->inputs[0]->shape;
  if (!call->node->params.pool.channels_are_first || shape.rank < 2) return shape;
  shape.dims[0] *= shape.dims[1];
  for (int axis = 1; axis < shape.rank; ++axis) {
    shape.dims[axis] = axis + 1 < shape.rank ? shape.dims[axis + 1] : 1;
  }
  return shape;
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_pool_params_t* params = &call->node->params.pool;
  brolly_shape_t images = images_of(call);
  brolly_stencil_t stencil;
  BROLLY_TRY(brolly_fit_stencil(&params->stencil, &images, &stencil));
  brolly_shape_t result = brolly_stencil_result(&stencil, &images, stencil.channels);
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[0]->shape;
  for (int axis = 1; axis < result.rank - 1; ++axis) {
    shape->dims[axis + params->channels_are_first] = result.dims[axis];
  }
  return NULL;
}

static int64_t count_taps(const brolly_stencil_t* stencil, int axes) {
  int64_t taps = 1;
  for (int index = 0; index < axes; ++index) {
    taps *= brolly_min(stencil->axes[index].size, stencil->axes[index].input);
  }
  return taps;
}

// Threads that share an output read neighbouring taps together, and fill the device where outputs
// are few, but must then combine their results.
static brolly_status_t emit_teams(brolly_emitter_t* emitter, brolly_pooling_args_t* pool) {
  static const struct {
    brolly_kernel_id_t kernel;
    int32_t threads;
  } variants[] = {
#define ROW(name, chips, threads) {BROLLY_KERNEL_##name, threads},
#include "kernels/image/pool.inc"
#undef ROW
  };
  const brolly_stencil_axis_t* last = &pool->stencil.axes[BROLLY_STENCIL_AXES - 1];
  const brolly_target_t* target = emitter->target;
  brolly_selector_t selector = {target};
  int chosen = 1;
  for (size_t index = 0; index < BROLLY_COUNT_OF(variants); ++index) {
    int32_t team = variants[index].threads ? variants[index].threads : target->wave_size;
    double rounds =
        (double)(count_taps(&pool->stencil, BROLLY_STENCIL_AXES - 1) *
                 brolly_ceil_div(brolly_min(last->size, last->input), team << pool->split));
    // Lone threads whose windows are far apart fetch a line each.
    int64_t lines = team == 1 && pool->stencil.channels == 1 ? brolly_min(last->stride, 32) : 1;
    double lanes = pool->iterator.lanes;
    brolly_cost_t cost = {
        .blocks =
            brolly_ceil_div(brolly_count_items(&pool->iterator), BROLLY_SIMPLE_THREADS / team),
        .resident = 4,
        .busy = 400 + rounds * (60 + 8 * lanes * (double)lines) + (team > 1 ? 100 * lanes : 0),
        .latency = 300 * rounds};
    if (brolly_offer(&selector, variants[index].kernel, cost)) chosen = team;
  }
  return brolly_emit_teams(emitter, &pool->iterator, selector.kernel, chosen, pool, sizeof(*pool));
}

static int64_t count_outputs(const brolly_stencil_t* stencil, int64_t images) {
  const brolly_stencil_axis_t* axes = stencil->axes;
  return images * axes[0].output * axes[1].output * axes[2].output * stencil->channels;
}

static brolly_status_t emit_launch(brolly_emitter_t* emitter, brolly_pooling_args_t pool,
                                   int64_t images) {
  const brolly_stencil_axis_t* axes = pool.stencil.axes;
  brolly_extent_t extent = {{pool.stencil.channels, (int64_t)axes[2].output << pool.split,
                             axes[1].output, axes[0].output, images},
                            5};
  pool.iterator = brolly_iterate_images(emitter, &extent);
  pool.x_lane_stride = pool.iterator.lane_step;
  if (pool.iterator.lane_axis != 0) {
    pool.x_lane_stride *= extent.dims[0] * axes[2].input * axes[1].input * axes[0].input;
  }
  if (!brolly_emits_for_cpu(emitter)) return emit_teams(emitter, &pool);
  return brolly_emit_iteration(emitter, &pool.iterator, BROLLY_KERNEL_cpu_pool,
                               BROLLY_KERNEL_pool_by_thread,
                               count_taps(&pool.stencil, BROLLY_STENCIL_AXES), &pool, sizeof(pool));
}

static brolly_stencil_axis_t identity(int32_t length) {
  return (brolly_stencil_axis_t){length, length, .size = 1, .stride = 1, .dilation = 1};
}

static brolly_status_t emit_pass(brolly_emitter_t* emitter, brolly_pooling_args_t pool,
                                 int64_t images) {
  brolly_stencil_axis_t* axes = pool.stencil.axes;
  brolly_pooling_args_t parts = pool;
  while (brolly_min(axes[2].size, axes[2].input) >> parts.split >= 2 * TAPS_OF_A_BLOCK &&
         (int64_t)axes[2].output << parts.split < BROLLY_MAX_STENCIL_EXTENT) {
    ++parts.split;
  }
  if (!parts.split) return emit_launch(emitter, pool, images);
  parts.y_type = BROLLY_TYPE_F32;
  BROLLY_TRY(brolly_emitter_scratch(emitter, count_outputs(&pool.stencil, images),
                                    sizeof(float) << parts.split, &parts.y));
  BROLLY_TRY(emit_launch(emitter, parts, images));
  pool.x = parts.y;
  pool.x_type = parts.y_type;
  if (pool.pooling != BROLLY_POOL_MAX) pool.pooling = BROLLY_POOL_SUM;
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index)
    axes[index] = identity(axes[index].output);
  axes[2].size = axes[2].stride = 1 << parts.split;
  axes[2].input <<= parts.split;
  return emit_launch(emitter, pool, images);
}

// Pools along the last axis into scratch memory, and leaves the other axes in `pool`. The last
// axis then counts among the channels, and the others move up, since only its taps are shared.
static brolly_status_t emit_last_axis(brolly_emitter_t* emitter, brolly_pooling_args_t* pool,
                                      int64_t images) {
  brolly_stencil_axis_t* axes = pool->stencil.axes;
  brolly_pooling_args_t pass = *pool;
  pass.stencil.axes[0] = identity(axes[0].input);
  pass.stencil.axes[1] = identity(axes[1].input);
  pass.y_type = BROLLY_TYPE_F32;
  BROLLY_TRY(brolly_emitter_scratch(emitter, count_outputs(&pass.stencil, images), sizeof(float),
                                    &pass.y));
  pool->x = pass.y;
  pool->x_type = pass.y_type;
  pool->stencil.channels *= axes[2].output;
  axes[2] = axes[1];
  axes[1] = axes[0];
  axes[0] = identity(1);
  return emit_pass(emitter, pass, images);
}

static bool is_worth_separating(const brolly_stencil_t* stencil) {
  return count_taps(stencil, BROLLY_STENCIL_AXES) >= SEPARATED_TAPS &&
         count_taps(stencil, BROLLY_STENCIL_AXES - 1) > 1 &&
         (int64_t)stencil->channels * stencil->axes[2].output <= INT32_MAX;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_pool_params_t* params = &call->node->params.pool;
  const brolly_tensor_t* y = call->outputs[0];
  brolly_shape_t images = images_of(call);
  brolly_pooling_args_t pool = {.x = call->inputs[0]->data,
                                .y = y->data,
                                .pooling = params->pooling,
                                .x_type = (int16_t)y->type,
                                .y_type = (int16_t)y->type};
  BROLLY_TRY(brolly_fit_stencil(&params->stencil, &images, &pool.stencil));
  int32_t channels = pool.stencil.channels;
  if (params->pooling == BROLLY_POOL_MAX &&
      (int64_t)pool.stencil.axes[1].size * pool.stencil.axes[2].size < SLIDING_TAPS &&
      brolly_suits_depthwise_2d(emitter, &pool.stencil, call->inputs[0], channels, &y->shape)) {
    brolly_depthwise_2d_t maximum = {
        .epilogue = {.y = y->data, .columns = channels, .type = y->type},
        .x = pool.x,
        .image = brolly_describe_im2col(&pool.stencil, &y->shape, channels, channels)};
    return brolly_emit_depthwise_2d(emitter, &maximum);
  }
  while (is_worth_separating(&pool.stencil)) {
    BROLLY_TRY(emit_last_axis(emitter, &pool, images.dims[0]));
  }
  return emit_pass(emitter, pool, images.dims[0]);
}

const brolly_primitive_t brolly_primitive_pool = {.infer = infer, .emit = emit};
