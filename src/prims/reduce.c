// Reductions over any set of axes.
#include "src/prims/simple.h"

// From this length on, a block shares an output.
#define LONG_REDUCTION 32
// Up to this length, it does not if there are many outputs side by side.
#define WIDE_REDUCTION 256

static brolly_status_t reduced_axes(const brolly_call_t* call, uint32_t* out_mask) {
  BROLLY_TRY(brolly_host_axes(call->inputs[1], call->inputs[0]->shape.rank, out_mask));
  if (!*out_mask && !call->node->params.reduce.no_axes_means_none) *out_mask = ~0u;
  return NULL;
}

static brolly_status_t infer(const brolly_call_t* call) {
  uint32_t mask;
  BROLLY_TRY(reduced_axes(call, &mask));
  const brolly_shape_t* from = &call->inputs[0]->shape;
  brolly_shape_t* shape = &call->outputs[0]->shape;
  shape->rank = 0;
  for (int axis = 0; axis < from->rank; ++axis) {
    if (mask >> axis & 1 && from->dims[axis] == 0 &&
        call->node->params.reduce.result >= BROLLY_REDUCE_FIRST_INDEX) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "axis %d is empty, so it has no index", axis);
    }
    if (!(mask >> axis & 1)) {
      shape->dims[shape->rank++] = from->dims[axis];
    } else if (call->node->params.reduce.keep_dims) {
      shape->dims[shape->rank++] = 1;
    }
  }
  return NULL;
}

static int64_t integer_identity(brolly_reduction_t reduction, brolly_type_t type) {
  if (reduction == BROLLY_REDUCTION_SUM || reduction == BROLLY_REDUCTION_PRODUCT)
    return reduction == BROLLY_REDUCTION_PRODUCT;
  bool is_signed = type == BROLLY_TYPE_I8 || type == BROLLY_TYPE_I16 || type == BROLLY_TYPE_I32 ||
                   type == BROLLY_TYPE_I64;
  if (!is_signed) return reduction == BROLLY_REDUCTION_MAX ? 0 : -1;
  int64_t highest = INT64_MAX >> (64 - 8 * brolly_type_size(type));
  return reduction == BROLLY_REDUCTION_MAX ? -highest - 1 : highest;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  uint32_t mask;
  BROLLY_TRY(reduced_axes(call, &mask));
  const brolly_tensor_t* x = call->inputs[0];
  const brolly_tensor_t* y = call->outputs[0];
  brolly_reduce_t reduce = {
      .x = x->data,
      .y = y->data,
      .length = x->count / y->count,
      .addend = call->node->params.reduce.addend,
      .identity = integer_identity(call->node->params.reduce.reduction, x->type),
      .reduction = call->node->params.reduce.reduction,
      .result = call->node->params.reduce.result,
      .x_type = x->type,
      .y_type = y->type};
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(&x->shape, strides);
  for (int axis = x->shape.rank - 1; axis >= 0; --axis) {
    bool is_reduced = mask >> axis & 1;
    int64_t* merged = is_reduced ? reduce.reduced_strides : reduce.kept_strides;
    brolly_extend(is_reduced ? &reduce.reduced : &reduce.kept, x->shape.dims[axis], 1, &merged,
                  &strides[axis]);
  }

  // A few outputs always get a block each, so that a growing mask keeps its kernel.
  bool by_block = reduce.length >= LONG_REDUCTION || y->count <= emitter->target->processors;
  // Threads with an output each read neighbours together if the innermost axis is kept.
  bool is_wide = y->count >= (int64_t)emitter->target->processors * emitter->target->wave_size;
  if (is_wide && reduce.kept_strides[0] == 1 && reduce.length <= WIDE_REDUCTION) by_block = false;
  brolly_item_kernel_t kernel = {
      BROLLY_KERNEL_cpu_reduce,
      by_block ? BROLLY_KERNEL_reduce_by_block : BROLLY_KERNEL_reduce_by_thread,
      .gpu_threads = by_block ? BROLLY_SIMPLE_THREADS : 1, .items = y->count,
      .elements = reduce.length};
  return brolly_emit_items(emitter, kernel, &reduce, sizeof(reduce));
}

const brolly_primitive_t brolly_primitive_reduce = {
    .role = brolly_role_rest_on_host, .infer = infer, .emit = emit, .runs_on_host = true};
