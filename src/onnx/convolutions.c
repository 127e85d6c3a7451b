// Conv and ConvTranspose.
#include <inttypes.h>

#include "src/graph/constant.h"
#include "src/onnx/images.h"

// Of a filter's rows and of its columns, so that kernels can count both in 32 bits.
#define MAX_FILTER_EXTENT (1 << 24)

enum { X, FILTER, BIAS };

// The filter's shape is [channels, those of a group on the other side, sizes...].
static brolly_status_t read_filter(brolly_lowering_t* lowering, bool is_transposed,
                                   brolly_stencil_params_t* stencil, brolly_filter_t* filter) {
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_HALF_OR_SINGLE));
  const brolly_shape_t* shape = &lowering->inputs[FILTER]->shape;
  int64_t count = brolly_shape_count(shape);
  if (count < 1 || shape->rank < 3) {
    return BROLLY_DECLINE("a filter of shape %s is not supported", BROLLY_SHAPE_TEXT(shape));
  }
  BROLLY_TRY(brolly_read_stencil(lowering, shape->rank - 2, shape->dims + 2, stencil));
  int64_t groups = brolly_int_attribute(lowering, "group", 1);
  if (groups < 1 || shape->dims[0] % groups) {
    return BROLLY_MALFORMED("a filter of shape %s does not divide into %" PRId64 " groups",
                            BROLLY_SHAPE_TEXT(shape), groups);
  }
  int64_t row = count / shape->dims[0];
  if (shape->dims[0] > MAX_FILTER_EXTENT || row > MAX_FILTER_EXTENT / groups) {
    return BROLLY_DECLINE("a filter of shape %s is too large", BROLLY_SHAPE_TEXT(shape));
  }
  int32_t first = (int32_t)(shape->dims[0] / groups);
  *filter =
      (brolly_filter_t){.groups = (int32_t)groups,
                        .outputs = is_transposed ? (int32_t)row : first,
                        .inputs = is_transposed ? first : (int32_t)shape->dims[1],
                        .transposed_taps = is_transposed ? (int32_t)(row / shape->dims[1]) : 0,
                        .type = lowering->inputs[X]->type};
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    filter->size[index] = is_transposed ? 1 : stencil->axes[index].size;
  }
  return NULL;
}

// A constant filter is packed as the model loads.
static brolly_status_t attach_filter(brolly_lowering_t* lowering, brolly_node_t* conv) {
  brolly_value_t** filter = &conv->inputs[BROLLY_CONV_FILTER];
  *filter = lowering->inputs[FILTER];
  if (!(*filter)->is_constant) return NULL;
  brolly_packing_t* packing = brolly_graph_allocate(lowering->graph, 1, sizeof(*packing));
  if (!packing) return brolly_out_of_host_memory();
  packing->filter = conv->params.conv.filter;
  BROLLY_TRY(brolly_constant_alias(lowering->graph, lowering->inputs[FILTER], filter));
  (*filter)->packing = packing;
  return NULL;
}

brolly_status_t brolly_lower_conv(brolly_lowering_t* lowering) {
  brolly_node_t conv = {.op = BROLLY_OP_CONV, .inputs[BROLLY_CONV_BIAS] = lowering->inputs[BIAS]};
  brolly_conv_params_t* params = &conv.params.conv;
  BROLLY_TRY(read_filter(lowering, false, &params->stencil, &params->filter));
  BROLLY_TRY(attach_filter(lowering, &conv));
  return brolly_lower_on_image(lowering, conv, params->stencil.rank);
}

// A product gives every input pixel all its taps, which then are added up where they land. No
// product is spent on the zeros between the pixels.
brolly_status_t brolly_lower_conv_transpose(brolly_lowering_t* lowering) {
  brolly_node_t conv = {.op = BROLLY_OP_CONV};
  brolly_node_t overlap = {.op = BROLLY_OP_OVERLAP, .inputs[1] = lowering->inputs[BIAS]};
  brolly_overlap_params_t* params = &overlap.params.overlap;
  const brolly_filter_t* filter = &conv.params.conv.filter;
  BROLLY_TRY(read_filter(lowering, true, &params->stencil, &conv.params.conv.filter));
  BROLLY_TRY(attach_filter(lowering, &conv));
  int axes = params->stencil.rank;
  int first = BROLLY_STENCIL_AXES - axes;
  BROLLY_TRY(brolly_read_extents(lowering, "output_padding", axes, 0, params->extra + first));
  BROLLY_TRY(brolly_read_extents(lowering, "output_shape", axes, 1, params->sizes + first));
  params->groups = filter->groups;
  params->channels = (int32_t)lowering->inputs[FILTER]->shape.dims[1];
  conv.params.conv.stencil.rank = axes;
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    conv.params.conv.stencil.axes[index] =
        (brolly_stencil_axis_t){.size = 1, .stride = 1, .dilation = 1};
  }
  conv.inputs[BROLLY_CONV_X] = brolly_formula_channels_last(lowering, lowering->inputs[X], axes);
  overlap.inputs[0] = brolly_formula_node(lowering, conv, filter->type);
  brolly_value_t* image = brolly_formula_node(lowering, overlap, filter->type);
  return brolly_result(lowering, brolly_formula_channels_first(lowering, image, axes));
}
