// From floats to integer codes, or back, with a scale for the tensor, each slice or each block.
#include "kernels/elementwise/quantise_args.h"

#include <string.h>

#include "kernels/integer/args.h"
#include "src/base/checked.h"
#include "src/prims/core/iterator.h"
#include "src/prims/core/vector_cpu.h"

static brolly_shape_t shape_of_x(const brolly_call_t* call) {
  const brolly_quantise_params_t* params = &call->node->params.quantise;
  if (!params->nibble_rank) return call->inputs[BROLLY_QUANTISE_X]->shape;
  brolly_shape_t shape = {.rank = params->nibble_rank};
  memcpy(shape.dims, params->nibble_dims, sizeof(shape.dims));
  return shape;
}

// x as [outer, length, inner], where a scale serves one index of the middle axis or `block` of
// them.
typedef struct layout_t {
  int64_t length;
  int64_t inner;
  int64_t block;
} layout_t;

static brolly_status_t lay_out(const brolly_call_t* call, layout_t* layout) {
  const brolly_quantise_params_t* params = &call->node->params.quantise;
  const brolly_tensor_t* scales = call->inputs[BROLLY_QUANTISE_SCALES];
  const brolly_tensor_t* zeros = call->inputs[BROLLY_QUANTISE_ZEROS];
  const brolly_tensor_t* given = scales ? scales : zeros;
  *layout = (layout_t){.length = 1, .inner = 1};
  if (!given) return NULL;
  if (zeros && zeros->count != (params->nibble_rank ? (given->count + 1) / 2 : given->count)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the zero point must have the scale's shape, %s",
                        BROLLY_SHAPE_TEXT(&given->shape));
  }
  if (given->count == 1) return NULL;
  brolly_shape_t shape = shape_of_x(call);
  int axis;
  BROLLY_TRY(brolly_resolve_axis(params->axis, shape.rank, &axis));
  layout->length = shape.dims[axis];
  layout->inner = brolly_shape_span(&shape, axis + 1, shape.rank);
  layout->block = params->block;
  if (!params->block) shape = (brolly_shape_t){1, {layout->length}};
  if (params->block) shape.dims[axis] = brolly_ceil_div(layout->length, params->block);
  return brolly_expect_shape(given, scales ? "the scale" : "the zero point", shape);
}

static brolly_status_t infer(const brolly_call_t* call) {
  layout_t layout;
  call->outputs[0]->shape = shape_of_x(call);
  return lay_out(call, &layout);
}

// The usual case between a model's products has vector code on the CPU.
static brolly_status_t emit_recode(brolly_emitter_t* emitter, const brolly_quantise_t* a,
                                   int64_t count) {
  brolly_recode_t recode = {a->reals,
                            a->codes,
                            {a->scales, a->zeros, a->scale_type, a->code_type},
                            count,
                            a->writes_codes};
  brolly_grid_t grid = {.x = brolly_cpu_blocks(emitter->target, count, sizeof(float))};
  return brolly_emit(emitter,
                     brolly_simd_kernel(emitter->target, BROLLY_KERNEL_cpu_recode_portable), grid,
                     &recode, sizeof(recode));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[BROLLY_QUANTISE_X];
  const brolly_tensor_t* y = call->outputs[0];
  const brolly_tensor_t* scales = call->inputs[BROLLY_QUANTISE_SCALES];
  layout_t layout;
  BROLLY_TRY(lay_out(call, &layout));
  brolly_quantise_t a = {.scale_strides = {0, 1, 0},
                         .block = brolly_long_divisor(brolly_max(layout.block, 1))};
  if (layout.block) {
    a.scale_strides[0] = 1;
    a.scale_strides[1] = layout.inner;
    a.scale_strides[2] = layout.inner * brolly_ceil_div(layout.length, layout.block);
  }
  brolly_extent_t extent = {{layout.inner, layout.length, y->count / layout.inner / layout.length},
                            3};
  a.iterator =
      brolly_iterate(emitter, &extent, (brolly_lane_rule_t){.axes = layout.block > 1 ? 5 : 0});
  bool writes_codes = brolly_type_is_float(x->type);
  a.writes_codes = writes_codes;
  a.reals = (writes_codes ? x : y)->data;
  a.real_type = (writes_codes ? x : y)->type;
  a.codes = (writes_codes ? y : x)->data;
  a.code_type = call->node->params.quantise.code_type;
  a.in_nibbles = call->node->params.quantise.nibble_rank != 0 ? 1 : 0;
  a.scales = brolly_input_data(call, BROLLY_QUANTISE_SCALES);
  a.scale_type = scales ? scales->type : BROLLY_TYPE_F32;
  a.zeros = brolly_input_data(call, BROLLY_QUANTISE_ZEROS);
  if (brolly_emits_for_cpu(emitter) && layout.length * layout.inner == 1 && !layout.block &&
      a.real_type == BROLLY_TYPE_F32 && brolly_type_is_byte(a.code_type) && !a.in_nibbles) {
    return emit_recode(emitter, &a, y->count);
  }
  float codes = brolly_type_size(a.code_type) == 1 ? 256 : 65536;
  a.lowest = a.code_type == BROLLY_TYPE_I8 || a.code_type == BROLLY_TYPE_I16 ? -codes / 2 : 0;
  a.highest = a.lowest + codes - 1;
  return brolly_emit_iteration(emitter, &a.iterator, BROLLY_KERNEL_cpu_quantise,
                               BROLLY_KERNEL_quantise, 1, &a, sizeof(a));
}

const brolly_primitive_t brolly_primitive_quantise = {.infer = infer, .emit = emit};
