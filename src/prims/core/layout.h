// Tensors that are views of another's memory, in any order. A reshape leaves a layout as it is, so
// the chains of reshapes and transposes around attention move nothing.
#ifndef BROLLY_PRIMS_CORE_LAYOUT_H_
#define BROLLY_PRIMS_CORE_LAYOUT_H_

#include "src/prims/core/primitive.h"

static inline bool brolly_is_dense(const brolly_layout_t* layout) {
  return layout->extent.rank == 0;
}

// From a stride for each axis.
brolly_layout_t brolly_layout_from_strides(const brolly_shape_t* shape, const int64_t* strides);

// The reverse, with zero along a dimension of one. Fails if an axis spans parts of the layout.
bool brolly_axis_strides(const brolly_tensor_t* x, int64_t* out_strides);

// The layout with axis `sources[i]` as axis i. Fails if an axis ends amid a part of the layout.
bool brolly_permute_layout(const brolly_tensor_t* x, const int32_t* sources,
                           brolly_layout_t* out_layout);

// Makes `y` a view, unless it would be strided and may not be.
bool brolly_view_as(void* data, brolly_layout_t layout, bool may_be_strided, brolly_tensor_t* y);

// Fills the dense `y` with the elements that lie so.
brolly_status_t brolly_emit_layout_copy(brolly_emitter_t* emitter, const void* x,
                                        const brolly_layout_t* layout, const brolly_tensor_t* y);

// Unless `x` is dense, replaces it by a copy in scratch memory that is.
brolly_status_t brolly_make_dense(brolly_emitter_t* emitter, brolly_tensor_t* x);

// brolly_axis_strides, of a dense copy that replaces `x` if need be.
brolly_status_t brolly_make_strided(brolly_emitter_t* emitter, brolly_tensor_t* x,
                                    int64_t* out_strides);

// Likewise, if the rows along the last axis are not dense and evenly spaced.
brolly_status_t brolly_make_rows(brolly_emitter_t* emitter, brolly_tensor_t* x,
                                 int64_t* out_row_stride);

// For nodes that take their first input with any layout, and read the rest on the host.
brolly_role_t brolly_role_strided_then_host(const brolly_node_t* node, int slot);

#endif  // BROLLY_PRIMS_CORE_LAYOUT_H_
