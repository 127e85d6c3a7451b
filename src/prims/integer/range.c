// The scale and the zero point of dynamic quantisation.
#include "kernels/integer/args.h"
#include "src/base/checked.h"
#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"

enum { GPU_BLOCK_ELEMENTS = 4 * BROLLY_SIMPLE_THREADS * BROLLY_GPU_LANES, GPU_RESIDENT = 4 };

static brolly_status_t infer(const brolly_call_t* call) {
  call->outputs[0]->shape = call->outputs[1]->shape = (brolly_shape_t){0};
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_target_t* target = emitter->target;
  const brolly_tensor_t* x = call->inputs[0];
  bool on_cpu = brolly_emits_for_cpu(emitter);
  int64_t blocks = on_cpu ? brolly_cpu_blocks(target, x->count, sizeof(float))
                          : brolly_min(brolly_ceil_div(x->count, GPU_BLOCK_ELEMENTS),
                                       (int64_t)GPU_RESIDENT * target->processors);
  brolly_code_range_t range = {.x = x->data,
                               .count = x->count,
                               .counter = brolly_emitter_counters(emitter),
                               .scale = call->outputs[0]->data,
                               .zero = call->outputs[1]->data,
                               .blocks = brolly_max(blocks, 1)};
  void* extremes = NULL;
  if (blocks > 1) BROLLY_TRY(brolly_emitter_scratch(emitter, blocks, 2 * sizeof(float), &extremes));
  range.extremes = extremes;
  brolly_kernel_id_t kernel =
      on_cpu ? brolly_simd_kernel(target, BROLLY_KERNEL_cpu_code_range_portable)
             : BROLLY_KERNEL_code_range;
  brolly_grid_t grid = {.x = range.blocks, .threads = BROLLY_SIMPLE_THREADS};
  BROLLY_TRY(brolly_emit(emitter, kernel, grid, &range, sizeof(range)));
  if (!on_cpu || !extremes) return NULL;
  brolly_code_range_t last = {extremes, 2 * blocks, .scale = range.scale, .zero = range.zero};
  grid.x = 1;
  return brolly_emit(emitter, kernel, grid, &last, sizeof(last));
}

const brolly_primitive_t brolly_primitive_code_range = {.infer = infer, .emit = emit};
