// Conv and ConvTranspose.
#include <inttypes.h>

#include "src/graph/constant.h"
#include "src/onnx/integers.h"
#include "src/onnx/vectors.h"

// Of a filter's rows and of its columns, so that kernels can count both in 32 bits.
#define MAX_FILTER_EXTENT (1 << 24)

// The narrowest tile of a GEMM.
#define MIN_GATHERED_OUTPUTS 32

enum { X, FILTER, BIAS };

brolly_status_t brolly_read_filter(brolly_lowering_t* lowering, const brolly_value_t* weights,
                                   bool is_transposed, brolly_stencil_params_t* stencil,
                                   brolly_filter_t* filter) {
  const brolly_shape_t* shape = &weights->shape;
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
                        .type = weights->type};
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    filter->size[index] = is_transposed ? 1 : stencil->axes[index].size;
    filter->phases[index] = is_transposed ? stencil->axes[index].size : 0;
  }
  return NULL;
}

// A constant filter is packed as the model loads.
static brolly_status_t attach_filter(brolly_lowering_t* lowering, brolly_node_t* conv) {
  brolly_value_t** filter = &conv->inputs[BROLLY_CONV_FILTER];
  *filter = lowering->inputs[FILTER];
  BROLLY_TRY(brolly_fold_dequantised(lowering->graph, *filter));
  if (!(*filter)->is_constant) return NULL;
  return brolly_constant_packed(lowering->graph, *filter, &conv->params.conv.filter, filter);
}

brolly_status_t brolly_lower_conv(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  if (brolly_lower_dequantised_conv(lowering)) return NULL;
  brolly_node_t conv = {.op = BROLLY_OP_CONV, .inputs[BROLLY_CONV_BIAS] = lowering->inputs[BIAS]};
  brolly_conv_params_t* params = &conv.params.conv;
  BROLLY_TRY(brolly_read_filter(lowering, lowering->inputs[FILTER], false, &params->stencil,
                                &params->filter));
  BROLLY_TRY(attach_filter(lowering, &conv));
  return brolly_lower_on_image(lowering, conv, params->stencil.rank);
}

// Where a group has one input channel its taps are no sums, so a map makes them in place of a GEMM
// for each group. They lie as those of a single group would.
static brolly_value_t* spread_channels(brolly_lowering_t* lowering, brolly_value_t* pixels,
                                       int axes, const brolly_filter_t* filter) {
  int64_t groups = filter->groups;
  int64_t taps = filter->transposed_taps;
  brolly_value_t* weights =
      OPERATOR_OF("Transpose", RESHAPE(lowering->inputs[FILTER], LIST(-1, taps)));
  brolly_value_t* batch = DIMS(pixels, 0, axes + 1);
  brolly_value_t* products = BINARY(MUL, RESHAPE(pixels, CONCAT(batch, LIST(1, groups, 1))),
                                    RESHAPE(weights, LIST(taps, groups, -1)));
  return RESHAPE(products, CONCAT(batch, LIST(groups * filter->outputs)));
}

// How many taps of a transposed filter land on each output along the axis, if that is the same for
// all. With a stride of 1, they count only where the padding crops the pixels that gathering adds.
static int32_t count_overlaps(const brolly_stencil_params_t* stencil, int index) {
  const brolly_stencil_axis_t* axis = &stencil->axes[index];
  if (axis->stride > 1) {
    return axis->dilation == 1 && axis->size % axis->stride == 0 ? axis->size / axis->stride : 1;
  }
  bool is_cropped = stencil->padding != BROLLY_PADDING_GIVEN ||
                    axis->before + axis->after >= (axis->size - 1) * axis->dilation;
  return is_cropped ? axis->size : 1;
}

// Moves the sums of overlapping taps from col2im into the convolution, which then gathers them from
// neighbouring pixels in fp32. What it writes is no larger than the result, so col2im only
// shuffles.
static void gather_overlaps(brolly_conv_params_t* conv, brolly_col2im_params_t* col2im) {
  brolly_filter_t* filter = &conv->filter;
  int32_t overlaps[BROLLY_STENCIL_AXES];
  int32_t all = 1;
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    overlaps[index] = count_overlaps(&col2im->stencil, index);
    all *= overlaps[index];
  }
  if (filter->inputs == 1 || filter->outputs / all < MIN_GATHERED_OUTPUTS ||
      (int64_t)filter->groups * filter->inputs * all > MAX_FILTER_EXTENT) {
    return;
  }
  filter->outputs /= all;
  filter->transposed_taps /= all;
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    brolly_stencil_axis_t* axis = &col2im->stencil.axes[index];
    int32_t margin = (overlaps[index] - 1) * axis->dilation;
    conv->stencil.axes[index] = (brolly_stencil_axis_t){.size = overlaps[index],
                                                        .stride = 1,
                                                        .dilation = axis->dilation,
                                                        .before = margin,
                                                        .after = margin};
    col2im->margins[index] = margin;
    filter->size[index] = overlaps[index];
    axis->size /= overlaps[index];
    filter->phases[index] = axis->size;
  }
}

// A product gives every input pixel all its taps, which then are added up where they land. No
// product is spent on the zeros between the pixels.
brolly_status_t brolly_lower_conv_transpose(brolly_lowering_t* lowering) {
  brolly_node_t conv = {.op = BROLLY_OP_CONV};
  brolly_node_t col2im = {.op = BROLLY_OP_COL2IM, .inputs[1] = lowering->inputs[BIAS]};
  brolly_col2im_params_t* params = &col2im.params.col2im;
  const brolly_filter_t* filter = &conv.params.conv.filter;
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  BROLLY_TRY(brolly_read_filter(lowering, lowering->inputs[FILTER], true, &params->stencil,
                                &conv.params.conv.filter));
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
  gather_overlaps(&conv.params.conv, params);
  BROLLY_TRY(attach_filter(lowering, &conv));
  conv.inputs[BROLLY_CONV_X] = brolly_formula_channels_last(lowering, lowering->inputs[X], axes);
  if (filter->groups > 1 && filter->inputs == 1) {
    col2im.inputs[0] = spread_channels(lowering, conv.inputs[BROLLY_CONV_X], axes, filter);
    params->channels *= params->groups;
    params->groups = 1;
  } else {
    col2im.inputs[0] = brolly_formula_node(lowering, conv, filter->type);
  }
  brolly_value_t* image = brolly_formula_node(lowering, col2im, filter->type);
  return brolly_result(lowering, brolly_formula_channels_first(lowering, image, axes));
}
