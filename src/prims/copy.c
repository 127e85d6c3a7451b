// The strided copy, on which every primitive that rearranges elements falls back.
#include <string.h>

#include "src/base/checked.h"
#include "src/prims/layout.h"
#include "src/prims/simple.h"

brolly_status_t brolly_emit_units(brolly_emitter_t* emitter, brolly_copy_t copy, int64_t units) {
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_copy, BROLLY_KERNEL_strided_copy, .items = units,
                                 .elements = copy.unit_bytes / 8};
  return brolly_emit_items(emitter, kernel, &copy, sizeof(copy));
}

brolly_status_t brolly_emit_layout_copy(brolly_emitter_t* emitter, const void* x,
                                        const brolly_layout_t* layout, const brolly_tensor_t* y) {
  brolly_copy_t copy = {.x = x, .y = y->data, .extent = {{y->count}, 1}, .strides = {1}};
  if (!brolly_is_dense(layout)) {
    copy.extent = layout->extent;
    memcpy(copy.strides, layout->strides, sizeof(copy.strides));
  }

  // Along a contiguous inner dimension, several elements move as one unit.
  int64_t size = brolly_max(brolly_type_size(y->type), 1);
  copy.unit_bytes = size;
  if (copy.strides[0] == 1) {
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

brolly_status_t brolly_emit_strided_copy(brolly_emitter_t* emitter, const void* x,
                                         const int64_t* strides, const brolly_shape_t* shape,
                                         const brolly_tensor_t* y) {
  brolly_layout_t layout = brolly_layout_from_strides(shape, strides);
  return brolly_emit_layout_copy(emitter, x, &layout, y);
}

brolly_status_t brolly_emit_copy(brolly_emitter_t* emitter, const void* x,
                                 const brolly_tensor_t* y) {
  return brolly_emit_layout_copy(emitter, x, &(brolly_layout_t){0}, y);
}

// Returns the window's first element.
static void* find_window(const brolly_tensor_t* x, const int64_t* strides, brolly_window_t window,
                         brolly_layout_t* out_layout) {
  brolly_shape_t shape = x->shape;
  shape.dims[window.axis] = window.length;
  *out_layout = brolly_layout_from_strides(&shape, strides);
  return brolly_offset(x->data, window.first * strides[window.axis] * brolly_type_size(x->type));
}

bool brolly_view_window(const brolly_tensor_t* x, brolly_window_t window, bool may_be_strided,
                        brolly_tensor_t* y) {
  int64_t strides[BROLLY_MAX_RANK];
  if (!brolly_axis_strides(x, strides)) return false;
  brolly_layout_t layout;
  void* start = find_window(x, strides, window, &layout);
  return brolly_view_as(start, layout, may_be_strided, y);
}

brolly_status_t brolly_emit_window(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                   brolly_window_t window, const brolly_tensor_t* y) {
  brolly_tensor_t source = *x;
  int64_t strides[BROLLY_MAX_RANK];
  BROLLY_TRY(brolly_make_strided(emitter, &source, strides));
  brolly_layout_t layout;
  void* start = find_window(&source, strides, window, &layout);
  return brolly_emit_layout_copy(emitter, start, &layout, y);
}
