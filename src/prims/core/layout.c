#include "src/prims/core/layout.h"

#include "src/base/checked.h"
#include "src/prims/core/simple.h"

// Each end of an axis can cut one part of a layout in two.
enum { MAX_PARTS = 2 * BROLLY_MAX_RANK };

// A layout, cut at the ends of the tensor's axes. Axis a is parts [ends[a + 1], ends[a]).
typedef struct parts_t {
  int64_t dims[MAX_PARTS];
  int64_t strides[MAX_PARTS];
  int ends[BROLLY_MAX_RANK + 1];
} parts_t;

static bool cut_into_parts(const brolly_tensor_t* x, parts_t* parts) {
  brolly_layout_t rest = x->layout;
  if (brolly_is_dense(&rest)) rest = (brolly_layout_t){{{x->count}, 1}, {1}};
  int count = parts->ends[x->shape.rank] = 0;
  for (int axis = x->shape.rank - 1, at = 0; axis >= 0; --axis) {
    for (int64_t needed = x->count ? x->shape.dims[axis] : 1; needed > 1; ++count) {
      int64_t dim = brolly_min(needed, rest.extent.dims[at]);
      if (needed % dim || rest.extent.dims[at] % dim) return false;
      parts->dims[count] = dim;
      parts->strides[count] = rest.strides[at];
      needed /= dim;
      rest.strides[at] *= dim;
      rest.extent.dims[at] /= dim;
      at += rest.extent.dims[at] == 1;
    }
    parts->ends[axis] = count;
  }
  return true;
}

static void extend(brolly_layout_t* layout, int64_t dim, int64_t stride) {
  int64_t* strides = layout->strides;
  brolly_extend(&layout->extent, dim, 1, &strides, &stride);
}

static brolly_layout_t simplified(brolly_layout_t layout) {
  return layout.extent.rank == 1 && layout.strides[0] == 1 ? (brolly_layout_t){0} : layout;
}

brolly_layout_t brolly_layout_from_strides(const brolly_shape_t* shape, const int64_t* strides) {
  brolly_layout_t layout = {0};
  for (int axis = shape->rank - 1; axis >= 0; --axis) {
    if (shape->dims[axis] == 0) return (brolly_layout_t){0};
    extend(&layout, shape->dims[axis], strides[axis]);
  }
  return simplified(layout);
}

bool brolly_axis_strides(const brolly_tensor_t* x, int64_t* out_strides) {
  brolly_dense_strides(&x->shape, out_strides);
  if (brolly_is_dense(&x->layout)) return true;
  parts_t parts;
  if (!cut_into_parts(x, &parts)) return false;
  for (int axis = 0; axis < x->shape.rank; ++axis) {
    int count = parts.ends[axis] - parts.ends[axis + 1];
    if (count > 1) return false;
    if (count) out_strides[axis] = parts.strides[parts.ends[axis + 1]];
  }
  return true;
}

bool brolly_permute_layout(const brolly_tensor_t* x, const int32_t* sources,
                           brolly_layout_t* out_layout) {
  *out_layout = (brolly_layout_t){0};
  parts_t parts;
  if (!cut_into_parts(x, &parts)) return false;
  for (int axis = x->shape.rank - 1; axis >= 0; --axis) {
    for (int part = parts.ends[sources[axis] + 1]; part < parts.ends[sources[axis]]; ++part) {
      if (out_layout->extent.rank == BROLLY_MAX_RANK) return false;
      extend(out_layout, parts.dims[part], parts.strides[part]);
    }
  }
  *out_layout = simplified(*out_layout);
  return true;
}

bool brolly_view_as(void* data, brolly_layout_t layout, bool may_be_strided, brolly_tensor_t* y) {
  if (!may_be_strided && !brolly_is_dense(&layout)) return false;
  y->data = data;
  y->layout = layout;
  return true;
}

brolly_status_t brolly_make_dense(brolly_emitter_t* emitter, brolly_tensor_t* x) {
  if (brolly_is_dense(&x->layout)) return NULL;
  brolly_tensor_t source = *x;
  x->layout = (brolly_layout_t){0};
  BROLLY_TRY(brolly_emitter_scratch(emitter, x->count, brolly_type_size(x->type), &x->data));
  return brolly_emit_layout_copy(emitter, source.data, &source.layout, x);
}

brolly_status_t brolly_make_strided(brolly_emitter_t* emitter, brolly_tensor_t* x,
                                    int64_t* out_strides) {
  if (brolly_axis_strides(x, out_strides)) return NULL;
  brolly_dense_strides(&x->shape, out_strides);
  return brolly_make_dense(emitter, x);
}

brolly_status_t brolly_make_rows(brolly_emitter_t* emitter, brolly_tensor_t* x,
                                 int64_t* out_row_stride) {
  const brolly_layout_t* layout = &x->layout;
  int64_t width = brolly_shape_last(&x->shape);
  bool has_rows = layout->extent.rank == 2 && layout->extent.dims[0] == width &&
                  layout->strides[0] == 1 && layout->strides[1] > 0;
  *out_row_stride = has_rows ? layout->strides[1] : width;
  return has_rows ? NULL : brolly_make_dense(emitter, x);
}

brolly_role_t brolly_role_strided_then_host(const brolly_node_t* node, int slot) {
  (void)node;
  return slot > 0 ? BROLLY_ROLE_HOST : BROLLY_ROLE_STRIDED;
}
