// The largest element or the mean under a stencil.
#include "src/base/checked.h"
#include "src/prims/slide.h"
#include "src/prims/stencil.h"

// From so many taps on, a wave shares an output, or a block does, unless outputs are plentiful.
#define WAVE_TAPS 32
#define BLOCK_TAPS 1024
#define ITEMS_THAT_FILL_A_PROCESSOR 512

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_shape_t* image = &call->inputs[0]->shape;
  brolly_stencil_t stencil;
  BROLLY_TRY(brolly_fit_stencil(&call->node->params.pool.stencil, image, &stencil));
  call->outputs[0]->shape = brolly_stencil_result(&stencil, image, stencil.channels);
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_pool_params_t* params = &call->node->params.pool;
  const brolly_tensor_t* y = call->outputs[0];
  brolly_pooling_args_t pool = {
      .x = call->inputs[0]->data, .y = y->data, .pooling = params->pooling, .type = y->type};
  BROLLY_TRY(brolly_fit_stencil(&params->stencil, &call->inputs[0]->shape, &pool.stencil));
  int64_t taps = 1;
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    taps *= brolly_min(pool.stencil.axes[index].size, pool.stencil.axes[index].input);
  }
  int32_t channels = pool.stencil.channels;
  // That kernel visits the padding too, so the stencil as a whole must be small.
  if (params->pooling == BROLLY_POOL_MAX &&
      (int64_t)pool.stencil.axes[1].size * pool.stencil.axes[2].size < WAVE_TAPS &&
      brolly_can_slide(emitter, &pool.stencil, call->inputs[0], channels, &y->shape)) {
    brolly_conv_end_t end = {.y = y->data, .channels = channels, .type = y->type};
    return brolly_emit_slide(emitter, brolly_describe_slide(&pool.stencil, &y->shape, pool.x, end),
                             channels);
  }
  brolly_item_kernel_t kernel =
      brolly_lane_kernel(emitter, BROLLY_KERNEL_cpu_pool, BROLLY_KERNEL_pool_by_thread, y->count,
                         pool.stencil.channels, taps);
  if (taps >= WAVE_TAPS &&
      kernel.items < (int64_t)emitter->target->processors * ITEMS_THAT_FILL_A_PROCESSOR) {
    kernel.gpu = taps >= BLOCK_TAPS ? BROLLY_KERNEL_pool_by_block : BROLLY_KERNEL_pool_by_wave;
    kernel.gpu_threads = taps >= BLOCK_TAPS ? BROLLY_SIMPLE_THREADS : emitter->target->wave_size;
  }
  return brolly_emit_items(emitter, kernel, &pool, sizeof(pool));
}

const brolly_primitive_t brolly_primitive_pool = {.infer = infer, .emit = emit};
