// The strided copy, on which every primitive that rearranges elements falls back.
#include "src/base/checked.h"
#include "src/prims/simple.h"

brolly_status_t brolly_emit_units(brolly_emitter_t* emitter, brolly_copy_t copy, int64_t units) {
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_copy, BROLLY_KERNEL_strided_copy, .items = units,
                                 .elements = copy.unit_bytes / 8};
  return brolly_emit_items(emitter, kernel, &copy, sizeof(copy));
}

brolly_status_t brolly_emit_strided_copy(brolly_emitter_t* emitter, const void* x,
                                         const int64_t* strides, const brolly_shape_t* shape,
                                         const brolly_tensor_t* y) {
  brolly_copy_t copy = {.x = x, .y = y->data};
  int64_t* merged = copy.strides;
  for (int axis = shape->rank - 1; axis >= 0; --axis) {
    brolly_extend(&copy.extent, shape->dims[axis], 1, &merged, &strides[axis]);
  }

  // Along a contiguous inner dimension, several elements move as one unit.
  int64_t size = brolly_max(brolly_type_size(y->type), 1);
  copy.unit_bytes = size;
  if (copy.extent.rank > 0 && copy.strides[0] == 1) {
    int64_t sizes = copy.extent.dims[0] * size;
    for (int axis = 1; axis < copy.extent.rank; ++axis) sizes |= copy.strides[axis] * size;
    copy.unit_bytes = brolly_unit_bytes(emitter, (uintptr_t)x | (uintptr_t)y->data, sizes);
    copy.extent.dims[0] = copy.extent.dims[0] * size / copy.unit_bytes;
    for (int axis = 1; axis < copy.extent.rank; ++axis) {
      copy.strides[axis] = copy.strides[axis] * size / copy.unit_bytes;
    }
  }
  return brolly_emit_units(emitter, copy, brolly_tensor_bytes(y) / copy.unit_bytes);
}

brolly_status_t brolly_emit_copy(brolly_emitter_t* emitter, const void* x,
                                 const brolly_tensor_t* y) {
  const int64_t strides[BROLLY_MAX_RANK] = {1};
  return brolly_emit_strided_copy(emitter, x, strides, &(brolly_shape_t){1, {y->count}}, y);
}

static void* window_start(const brolly_tensor_t* x, brolly_window_t window) {
  int64_t inner = brolly_shape_span(&x->shape, window.axis + 1, x->shape.rank);
  return brolly_offset(x->data, window.first * inner * brolly_type_size(x->type));
}

bool brolly_view_window(const brolly_tensor_t* x, brolly_window_t window, bool may_have_row_stride,
                        brolly_tensor_t* y) {
  int64_t length = x->shape.dims[window.axis];
  bool is_dense = window.length == length || brolly_shape_span(&x->shape, 0, window.axis) == 1;
  if (!is_dense && !(may_have_row_stride && window.axis == x->shape.rank - 1)) return false;
  y->data = window_start(x, window);
  y->row_stride = is_dense ? 0 : length;
  return true;
}

brolly_status_t brolly_emit_window(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                   brolly_window_t window, const brolly_tensor_t* y) {
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(&x->shape, strides);
  brolly_shape_t shape = x->shape;
  shape.dims[window.axis] = window.length;
  return brolly_emit_strided_copy(emitter, window_start(x, window), strides, &shape, y);
}
