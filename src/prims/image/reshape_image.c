// A reshape that is stated with the channels first, of an image that has them last. It is a view
// if the batch and the channels stay, and otherwise goes through the stated layout.
#include "src/prims/core/simple.h"

// Axis `from` goes to place `to`.
static void move_axis(int64_t* values, int from, int to) {
  int64_t moved = values[from];
  int step = from < to ? 1 : -1;
  for (int axis = from; axis != to; axis += step) values[axis] = values[axis + step];
  values[to] = moved;
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_tensor_t stated = *call->inputs[0];
  move_axis(stated.shape.dims, stated.shape.rank - 1, 1);
  brolly_call_t plain = *call;
  plain.inputs[0] = &stated;
  BROLLY_TRY(brolly_primitive(BROLLY_OP_RESHAPE)->infer(&plain));
  brolly_shape_t* shape = &call->outputs[0]->shape;
  if (shape->rank > 1) move_axis(shape->dims, 1, shape->rank - 1);
  return NULL;
}

static bool keeps_order(const brolly_call_t* call) {
  const brolly_shape_t* from = &call->inputs[0]->shape;
  const brolly_shape_t* to = &call->outputs[0]->shape;
  return to->rank > 1 && from->dims[0] == to->dims[0] &&
         brolly_shape_last(from) == brolly_shape_last(to);
}

static bool view(const brolly_call_t* call, bool may_be_strided) {
  (void)may_be_strided;
  if (!keeps_order(call)) return false;
  call->outputs[0]->data = call->inputs[0]->data;
  return true;
}

// Copies `x`, of `shape`, with one axis moved.
static brolly_status_t emit_moved(brolly_emitter_t* emitter, const void* x, brolly_shape_t shape,
                                  int from, int to, const brolly_tensor_t* y) {
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(&shape, strides);
  move_axis(strides, from, to);
  move_axis(shape.dims, from, to);
  return brolly_emit_strided_copy(emitter, x, strides, &shape, y);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[0];
  const brolly_tensor_t* y = call->outputs[0];
  if (keeps_order(call)) return brolly_emit_copy(emitter, x->data, y);
  if (y->shape.rank < 2) return emit_moved(emitter, x->data, x->shape, x->shape.rank - 1, 1, y);
  brolly_tensor_t stated = *y;
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, y->count, (size_t)brolly_type_size(y->type), &stated.data));
  BROLLY_TRY(emit_moved(emitter, x->data, x->shape, x->shape.rank - 1, 1, &stated));
  move_axis(stated.shape.dims, y->shape.rank - 1, 1);
  return emit_moved(emitter, stated.data, stated.shape, 1, y->shape.rank - 1, y);
}

const brolly_primitive_t brolly_primitive_reshape_image = {
    .role = brolly_role_rest_on_host, .infer = infer, .view = view, .emit = emit};
