// What the primitives share that read images in any layout, and write them with channels first.
#ifndef BROLLY_PRIMS_IMAGE_IMAGE_H_
#define BROLLY_PRIMS_IMAGE_IMAGE_H_

#include "src/prims/core/iterator.h"

// For nodes that take their first input with any layout.
brolly_role_t brolly_role_first_strided(const brolly_node_t* node, int slot);

// The shape with its second axis moved to the end.
brolly_shape_t brolly_with_channels_last(const brolly_shape_t* shape);

// `image` has 1 to BROLLY_STENCIL_AXES axes besides the batch and the channels. This may emit a
// copy, if the layout has no stride for each axis.
brolly_status_t brolly_describe_image(brolly_emitter_t* emitter, const brolly_tensor_t* image,
                                      bool channels_are_last, brolly_image_t* out_image);

// An iterator whose lanes are neighbours along `channel_axis`.
brolly_iterator_t brolly_iterate_channels(const brolly_emitter_t* emitter,
                                          const brolly_extent_t* extent, int channel_axis);

#endif  // BROLLY_PRIMS_IMAGE_IMAGE_H_
