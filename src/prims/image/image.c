#include "src/prims/image/image.h"

#include "src/prims/core/layout.h"

// Each lane reads and writes a plane of its own, and the CPU's first cache has few ways.
#define CPU_PLANES 8

brolly_role_t brolly_role_first_strided(const brolly_node_t* node, int slot) {
  (void)node;
  return slot == 0 ? BROLLY_ROLE_STRIDED : BROLLY_ROLE_DATA;
}

brolly_shape_t brolly_with_channels_last(const brolly_shape_t* shape) {
  brolly_shape_t moved = *shape;
  for (int axis = 1; axis < shape->rank; ++axis) {
    moved.dims[axis] = shape->dims[axis + 1 < shape->rank ? axis + 1 : 1];
  }
  return moved;
}

brolly_status_t brolly_describe_image(brolly_emitter_t* emitter, const brolly_tensor_t* image,
                                      bool channels_are_last, brolly_image_t* out_image) {
  brolly_tensor_t x = *image;
  int64_t strides[BROLLY_MAX_RANK];
  BROLLY_TRY(brolly_make_strided(emitter, &x, strides));
  int axes = x.shape.rank - 2;
  *out_image = (brolly_image_t){x.data, strides[0], strides[channels_are_last ? axes + 1 : 1],
                                .lengths = {1, 1, 1}, .type = x.type};
  for (int index = 0; index < axes; ++index) {
    int axis = index + (channels_are_last ? 1 : 2);
    out_image->strides[BROLLY_STENCIL_AXES - axes + index] = strides[axis];
    out_image->lengths[BROLLY_STENCIL_AXES - axes + index] = (int32_t)x.shape.dims[axis];
  }
  return NULL;
}

brolly_iterator_t brolly_iterate_channels(const brolly_emitter_t* emitter,
                                          const brolly_extent_t* extent, int channel_axis) {
  brolly_lane_rule_t rule = {.axes = 1u << channel_axis, .are_adjacent = true};
  if (brolly_emits_for_cpu(emitter) && channel_axis > 0) rule.most = CPU_PLANES;
  return brolly_iterate(emitter, extent, rule);
}
