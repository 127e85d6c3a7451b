// What the lowerings of image operators share.
#ifndef BROLLY_ONNX_IMAGES_H_
#define BROLLY_ONNX_IMAGES_H_

#include "src/onnx/formula.h"

// Transpositions for formulas; see src/graph/channels_last.h. `axes` leaves out batch and channels.
brolly_value_t* brolly_formula_channels_last(brolly_lowering_t* lowering, brolly_value_t* image,
                                             int axes);
brolly_value_t* brolly_formula_channels_first(brolly_lowering_t* lowering, brolly_value_t* image,
                                              int axes);

// For an operator whose own input and output have the channels last. Passes cancel these two
// against the transpositions of the standard operator between them.
brolly_value_t* brolly_formula_from_nhwc(brolly_lowering_t* lowering, brolly_value_t* image,
                                         int rank);
#define TO_NHWC(image, rank) brolly_formula_channels_last(lowering, image, (rank) - 2)

// Sets the first output to a primitive of the first input, between the two transpositions.
brolly_status_t brolly_lower_on_image(brolly_lowering_t* lowering, brolly_node_t node, int axes);

// An attribute of `count` integers, each from `lowest` to BROLLY_MAX_STENCIL_EXTENT. If it is
// absent, `out_list` stays as it is.
brolly_status_t brolly_read_extents(brolly_lowering_t* lowering, const char* name, int count,
                                    int lowest, int32_t* out_list);

// Reads kernel_shape, strides, dilations, pads and auto_pad. `sizes` is the filter's, or NULL.
brolly_status_t brolly_read_stencil(brolly_lowering_t* lowering, int64_t axes, const int64_t* sizes,
                                    brolly_stencil_params_t* out_stencil);

// Reads those and the groups, for weights of [channels, those of a group on the other side,
// sizes...].
brolly_status_t brolly_read_filter(brolly_lowering_t* lowering, const brolly_value_t* weights,
                                   bool is_transposed, brolly_stencil_params_t* stencil,
                                   brolly_filter_t* filter);

// The index of a string attribute's value among `names`; 0 if it is absent.
brolly_status_t brolly_read_choice(brolly_lowering_t* lowering, const char* name,
                                   const char* const* names, size_t count, int* out_index);

// A constant list, and a reshape in which a 0 copies a dimension, for formulas.
brolly_value_t* brolly_formula_integers(brolly_lowering_t* lowering, const int64_t* integers,
                                        int count);
brolly_value_t* brolly_formula_reshape(brolly_lowering_t* lowering, brolly_value_t* x,
                                       brolly_value_t* shape);

// Declines the node unless the first input's rank is known, and at least `lowest`.
brolly_status_t brolly_require_rank(const brolly_lowering_t* lowering, int lowest);

#endif  // BROLLY_ONNX_IMAGES_H_
