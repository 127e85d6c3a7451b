// The same elements under another shape: a view, unless the result is an output of the graph.
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

static brolly_status_t infer_reshape(const brolly_tensor_t* x, const brolly_tensor_t* request,
                                     bool zero_copies, brolly_shape_t* shape) {
  if (request->count > BROLLY_MAX_RANK) return brolly_rank_error(request->count);
  shape->rank = (int32_t)request->count;
  int free_axis = -1;
  for (int axis = 0; axis < shape->rank; ++axis) {
    int64_t dim = brolly_host_integer(request, axis);
    if (dim == 0 && zero_copies)
      dim = axis < x->shape.rank ? x->shape.dims[axis] : BROLLY_UNKNOWN;
    else if (dim == -1 && free_axis < 0)
      free_axis = axis;
    shape->dims[axis] = axis == free_axis ? 1 : dim;
  }
  int64_t count = brolly_shape_count(shape);
  if (free_axis >= 0 && count > 0) {
    shape->dims[free_axis] = x->count / count;
  } else if (free_axis >= 0 && count == 0 && zero_copies) {
    // Both sides are empty, so the other dimensions decide, as they do in ORT.
    int64_t rest = 1;
    for (int axis = 0; axis < x->shape.rank; ++axis)
      rest *= x->shape.dims[axis] ? x->shape.dims[axis] : 1;
    for (int axis = 0; axis < shape->rank; ++axis)
      rest /= shape->dims[axis] ? shape->dims[axis] : 1;
    shape->dims[free_axis] = rest;
  }
  if (brolly_shape_count(shape) == x->count) return NULL;
  if (free_axis >= 0) shape->dims[free_axis] = BROLLY_UNKNOWN;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "cannot reshape %s to %s",
                      BROLLY_SHAPE_TEXT(&x->shape), BROLLY_SHAPE_TEXT(shape));
}

static brolly_status_t infer_squeeze(const brolly_tensor_t* x, const brolly_tensor_t* axes,
                                     brolly_shape_t* shape) {
  uint32_t listed;
  BROLLY_TRY(brolly_host_axes(axes, x->shape.rank, &listed));
  shape->rank = 0;
  for (int axis = 0; axis < x->shape.rank; ++axis) {
    int64_t dim = x->shape.dims[axis];
    if (listed ? !(listed >> axis & 1) : dim != 1) {
      shape->dims[shape->rank++] = dim;
    } else if (dim != 1) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "cannot squeeze axis %d of shape %s", axis,
                          BROLLY_SHAPE_TEXT(&x->shape));
    }
  }
  return NULL;
}

static brolly_status_t infer_unsqueeze(const brolly_tensor_t* x, const brolly_tensor_t* axes,
                                       brolly_shape_t* shape) {
  int64_t rank = x->shape.rank + axes->count;
  if (rank > BROLLY_MAX_RANK) return brolly_rank_error(rank);
  uint32_t listed;
  BROLLY_TRY(brolly_host_axes(axes, (int)rank, &listed));
  if (__builtin_popcount(listed) != axes->count) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "an axis is listed twice");
  }
  shape->rank = (int32_t)rank;
  for (int axis = 0, from = 0; axis < rank; ++axis) {
    shape->dims[axis] = listed >> axis & 1 ? 1 : x->shape.dims[from++];
  }
  return NULL;
}

static brolly_status_t infer_flatten(const brolly_shape_t* from, int64_t axis,
                                     brolly_shape_t* shape) {
  int cut = from->rank;
  if (axis != from->rank) BROLLY_TRY(brolly_resolve_axis(axis, from->rank, &cut));
  *shape = (brolly_shape_t){
      2, {brolly_shape_span(from, 0, cut), brolly_shape_span(from, cut, from->rank)}};
  return NULL;
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_shape_t* shape = &call->outputs[0]->shape;
  brolly_reshape_mode_t mode = call->node->params.reshape;
  switch (mode) {
    case BROLLY_RESHAPE_IDENTITY:
      return brolly_infer_same_shape(call);
    case BROLLY_RESHAPE_SQUEEZE:
      return infer_squeeze(call->inputs[0], call->inputs[1], shape);
    case BROLLY_RESHAPE_UNSQUEEZE:
      return infer_unsqueeze(call->inputs[0], call->inputs[1], shape);
    case BROLLY_RESHAPE_FLATTEN:
      return infer_flatten(&call->inputs[0]->shape, brolly_host_integer(call->inputs[1], 0), shape);
    default:
      return infer_reshape(call->inputs[0], call->inputs[1], mode == BROLLY_RESHAPE_ZERO_COPIES,
                           shape);
  }
}

static bool view(const brolly_call_t* call, bool may_be_strided) {
  const brolly_tensor_t* x = call->inputs[0];
  return brolly_view_as(x->data, x->layout, may_be_strided, call->outputs[0]);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  return brolly_emit_layout_copy(emitter, call->inputs[0]->data, &call->inputs[0]->layout,
                                 call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_reshape = {brolly_role_strided_then_host, infer, view,
                                                     emit, .runs_on_host = true};

// It differs from a reshape only for the passes, which take a reshape to keep the values.
const brolly_primitive_t brolly_primitive_bit_cast = {.role = brolly_role_strided_then_host,
                                                      .infer = brolly_infer_same_shape,
                                                      .view = view,
                                                      .emit = emit,
                                                      .runs_on_host = true};
