// A permutation of the axes.
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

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

static bool permute(const brolly_call_t* call, brolly_layout_t* out_layout) {
  int32_t sources[BROLLY_MAX_RANK] = {0};
  for (int axis = 0; axis < call->inputs[0]->shape.rank; ++axis) {
    sources[axis] = source_axis(call, axis);
  }
  return brolly_permute_layout(call->inputs[0], sources, out_layout);
}

static bool view(const brolly_call_t* call, bool may_be_strided) {
  brolly_layout_t layout;
  return permute(call, &layout) &&
         brolly_view_as(call->inputs[0]->data, layout, may_be_strided, call->outputs[0]);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_tensor_t x = *call->inputs[0];
  const brolly_tensor_t* y = call->outputs[0];
  brolly_layout_t layout;
  if (permute(call, &layout)) return brolly_emit_layout_copy(emitter, x.data, &layout, y);
  int64_t own[BROLLY_MAX_RANK];
  int64_t strides[BROLLY_MAX_RANK];
  BROLLY_TRY(brolly_make_strided(emitter, &x, own));
  for (int axis = 0; axis < y->shape.rank; ++axis) strides[axis] = own[source_axis(call, axis)];
  return brolly_emit_strided_copy(emitter, x.data, strides, &y->shape, y);
}

const brolly_primitive_t brolly_primitive_transpose = {brolly_role_strided_then_host, infer, view,
                                                       emit, .runs_on_host = true};
