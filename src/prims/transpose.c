// A permutation of the axes.
#include "src/prims/simple.h"

static int source_axis(const brolly_call_t* call, int axis) {
  const brolly_transpose_params_t* params = &call->node->params.transpose;
  return params->rank ? params->permutation[axis] : call->inputs[0]->shape.rank - 1 - axis;
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_shape_t* from = &call->inputs[0]->shape;
  int rank = call->node->params.transpose.rank;
  if (rank && rank != from->rank) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "perm has %d axes, but the input has shape %s",
                        rank, BROLLY_SHAPE_TEXT(from));
  }
  brolly_shape_t* shape = &call->outputs[0]->shape;
  shape->rank = from->rank;
  for (int axis = 0; axis < from->rank; ++axis)
    shape->dims[axis] = from->dims[source_axis(call, axis)];
  return NULL;
}

// No element moves if the axes longer than one keep their order.
static bool view(const brolly_call_t* call, bool may_have_row_stride) {
  (void)may_have_row_stride;
  brolly_tensor_t* y = call->outputs[0];
  for (int axis = 0, previous = -1; axis < y->shape.rank; ++axis) {
    if (y->shape.dims[axis] == 1) continue;
    if (source_axis(call, axis) < previous) return false;
    previous = source_axis(call, axis);
  }
  y->data = call->inputs[0]->data;
  return true;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  int64_t dense[BROLLY_MAX_RANK];
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(&call->inputs[0]->shape, dense);
  for (int axis = 0; axis < y->shape.rank; ++axis) strides[axis] = dense[source_axis(call, axis)];
  return brolly_emit_strided_copy(emitter, call->inputs[0]->data, strides, &y->shape, y);
}

const brolly_primitive_t brolly_primitive_transpose = {
    .infer = infer, .view = view, .emit = emit, .runs_on_host = true};
