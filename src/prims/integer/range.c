// Dynamic quantisation: the scale, the zero point and, where they are wanted, the codes.
#include "kernels/integer/args.h"
#include "src/base/checked.h"
#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"

enum { SCALE, ZERO, CODES };
enum { GPU_BLOCK_ELEMENTS = BROLLY_SIMPLE_THREADS * BROLLY_GPU_LANES, GPU_RESIDENT = 4 };

static brolly_status_t infer(const brolly_call_t* call) {
  call->outputs[SCALE]->shape = call->outputs[ZERO]->shape = (brolly_shape_t){0};
  if (call->outputs[CODES]) call->outputs[CODES]->shape = call->inputs[0]->shape;
  return NULL;
}

static brolly_status_t launch(brolly_emitter_t* emitter, const brolly_code_range_t* range) {
  brolly_kernel_id_t kernel =
      brolly_emits_for_cpu(emitter)
          ? brolly_simd_kernel(emitter->target, BROLLY_KERNEL_cpu_code_range_portable)
          : BROLLY_KERNEL_code_range;
  brolly_grid_t grid = {.x = range->blocks, .threads = BROLLY_SIMPLE_THREADS};
  return brolly_emit(emitter, kernel, grid, range, sizeof(*range));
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
                               .scale = call->outputs[SCALE]->data,
                               .zero = call->outputs[ZERO]->data,
                               .blocks = 1};
  if (blocks > 1) {
    void* extremes;
    BROLLY_TRY(brolly_emitter_scratch(emitter, blocks, 2 * sizeof(float), &extremes));
    BROLLY_TRY(
        launch(emitter, &(brolly_code_range_t){x->data, x->count, extremes, .blocks = blocks}));
    range.x = extremes;
    range.count = 2 * blocks;
  }
  if (!call->outputs[CODES] || x->count == 0) return launch(emitter, &range);
  if (!on_cpu) {
    range.reals = x->data;
    range.codes = call->outputs[CODES]->data;
    range.code_count = x->count;
    range.blocks = blocks;
    return launch(emitter, &range);
  }
  BROLLY_TRY(launch(emitter, &range));
  brolly_recode_t recode = {x->data,
                            call->outputs[CODES]->data,
                            {range.scale, range.zero, BROLLY_TYPE_F32, BROLLY_TYPE_U8},
                            x->count,
                            .writes_codes = true};
  return brolly_emit(emitter, brolly_simd_kernel(target, BROLLY_KERNEL_cpu_recode_portable),
                     (brolly_grid_t){.x = blocks}, &recode, sizeof(recode));
}

const brolly_primitive_t brolly_primitive_code_range = {.infer = infer, .emit = emit};
