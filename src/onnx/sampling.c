// Operators that read an image at places which the data names, and AffineGrid, which names some.
#include <inttypes.h>
#include <string.h>

#include "src/onnx/vectors.h"

#define MAX_SAMPLING_RATIO 1024
// Of a deformable filter's row, in all groups together.
#define MAX_DEFORMED_CHANNELS (1 << 24)

#define CHOOSE(name, names, out_index) \
  brolly_read_choice(lowering, name, names, BROLLY_COUNT_OF(names), out_index)

brolly_status_t brolly_lower_grid_sample(brolly_lowering_t* lowering) {
  // The last two are the names before version 20.
  static const char* const modes[] = {"linear", "nearest", "cubic", "bilinear", "bicubic"};
  static const brolly_interpolant_t interpolants[] = {
      BROLLY_INTERPOLANT_LINEAR, BROLLY_INTERPOLANT_NEAREST, BROLLY_INTERPOLANT_CUBIC,
      BROLLY_INTERPOLANT_LINEAR, BROLLY_INTERPOLANT_CUBIC};
  // In the order of brolly_border_t.
  static const char* const borders[] = {"zeros", "border", "reflection"};
  int mode;
  int border;
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_FLOATS));
  BROLLY_TRY(CHOOSE("mode", modes, &mode));
  BROLLY_TRY(CHOOSE("padding_mode", borders, &border));
  if (lowering->inputs[0]->shape.rank > 2 + BROLLY_STENCIL_AXES) {
    return BROLLY_DECLINE("only images of 1 to %d axes are supported", BROLLY_STENCIL_AXES);
  }
  brolly_node_t sample = {
      .op = BROLLY_OP_GRID_SAMPLE,
      .inputs[1] = lowering->inputs[1],
      .params.interpolation = {interpolants[mode], (brolly_border_t)border,
                               brolly_int_attribute(lowering, "align_corners", 0) != 0}};
  return brolly_lower_same_type(lowering, sample);
}

// The centres of `length` pixels along an axis counted from the end, where the image spans -1 to 1.
static brolly_value_t* pixel_centres(brolly_lowering_t* lowering, brolly_value_t* length, int axis,
                                     bool aligns_corners) {
  brolly_value_t* last = BINARY(SUB, length, INTEGER(1));
  brolly_value_t* doubled = BINARY(SUB, BINARY(MUL, COUNT_ALONG(length, axis), INTEGER(2)), last);
  brolly_value_t* span = aligns_corners ? BINARY(MAX, last, INTEGER(1)) : length;
  return BINARY(DIV, CAST(doubled, BROLLY_TYPE_F32), CAST(span, BROLLY_TYPE_F32));
}

brolly_status_t brolly_lower_affine_grid(brolly_lowering_t* lowering) {
  brolly_value_t* theta = lowering->inputs[0];
  brolly_value_t* size = lowering->inputs[1];
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_TYPES(BROLLY_TYPE_I64)));
  bool aligns_corners = brolly_int_attribute(lowering, "align_corners", 0) != 0;
  int64_t rank = brolly_shape_count(&size->shape);
  if (rank < 0 && brolly_shape_last(&theta->shape) >= 0)
    rank = brolly_shape_last(&theta->shape) + 1;
  if (rank < 0) return BROLLY_DECLINE("a grid of unknown rank is not supported");
  if (rank != 4 && rank != 5) return BROLLY_MALFORMED("size must have 4 or 5 elements");
  int axes = (int)rank - 2;
  brolly_value_t* shape =
      CONCAT(GATHER(size, LIST(0), 0), axes == 2 ? LIST(1, 1, 2, 3) : LIST(1, 1, 1, 3, 4));
  brolly_value_t* matrices = RESHAPE(CAST(theta, BROLLY_TYPE_F32), shape);
  brolly_value_t* grid = GATHER(matrices, INTEGER((float)axes), -1);
  // The innermost axis comes last, so that only the last step is as large as the grid.
  for (int inner = axes - 1; inner >= 0; --inner) {
    brolly_value_t* centres = pixel_centres(lowering, GATHER(size, LIST(rank - 1 - inner), 0),
                                            -2 - inner, aligns_corners);
    brolly_value_t* factors = GATHER(matrices, INTEGER((float)inner), -1);
    grid = BINARY(ADD, BINARY(MUL, factors, centres), grid);
  }
  return brolly_result(lowering, CAST(grid, theta->type));
}

static brolly_status_t read_count(brolly_lowering_t* lowering, const char* name, int lowest,
                                  int highest, int32_t* out_count) {
  int64_t count = brolly_int_attribute(lowering, name, lowest);
  if (count < lowest) return BROLLY_MALFORMED("%s must be at least %d", name, lowest);
  if (count > highest) return BROLLY_DECLINE("%s above %d is not supported", name, highest);
  *out_count = (int32_t)count;
  return NULL;
}

brolly_status_t brolly_lower_roi_align(brolly_lowering_t* lowering) {
  static const char* const modes[] = {"avg", "max"};
  static const char* const transformations[] = {"half_pixel", "output_half_pixel"};
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_TYPES(inputs[0]->type)));
  BROLLY_TRY(brolly_require_type(lowering, 2, BROLLY_TYPES(BROLLY_TYPE_I64)));
  brolly_node_t align = {.op = BROLLY_OP_ROI_ALIGN, .inputs = {[1] = inputs[1], inputs[2]}};
  brolly_bins_t* bins = &align.params.bins;
  int transformation;
  BROLLY_TRY(CHOOSE("mode", modes, &bins->keeps_largest));
  BROLLY_TRY(CHOOSE("coordinate_transformation_mode", transformations, &transformation));
  BROLLY_TRY(read_count(lowering, "output_height", 1, BROLLY_MAX_STENCIL_EXTENT, &bins->counts[0]));
  BROLLY_TRY(read_count(lowering, "output_width", 1, BROLLY_MAX_STENCIL_EXTENT, &bins->counts[1]));
  BROLLY_TRY(read_count(lowering, "sampling_ratio", 0, MAX_SAMPLING_RATIO, &bins->samples));
  bins->scale = brolly_float_attribute(lowering, "spatial_scale", 1.0f);
  bins->centres_pixels = lowering->node->since_version >= 16 && transformation == 0;
  return brolly_lower_same_type(lowering, align);
}

// The taps are sampled into the channels of an image, which a convolution of size one then mixes.
brolly_status_t brolly_lower_deform_conv(brolly_lowering_t* lowering) {
  enum { X, FILTER, OFFSETS, BIAS, MASK };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  brolly_shape_t shape = inputs[FILTER]->shape;
  int64_t count = brolly_shape_count(&shape);
  if (count < 1 || shape.rank < 3) {
    return BROLLY_DECLINE("a filter of shape %s is not supported", BROLLY_SHAPE_TEXT(&shape));
  }
  int axes = shape.rank - 2;
  brolly_node_t deform = {.op = BROLLY_OP_DEFORM, .inputs = {[1] = inputs[OFFSETS], inputs[MASK]}};
  brolly_deform_params_t* params = &deform.params.deform;
  BROLLY_TRY(brolly_read_stencil(lowering, axes, shape.dims + 2, &params->stencil));
  BROLLY_TRY(read_count(lowering, "group", 1, MAX_DEFORMED_CHANNELS, &params->groups));
  BROLLY_TRY(
      read_count(lowering, "offset_group", 1, MAX_DEFORMED_CHANNELS, &params->offset_groups));
  int64_t row = count / shape.dims[0];
  if (row > MAX_DEFORMED_CHANNELS / params->groups) {
    return BROLLY_DECLINE("a filter of shape %s is too large", BROLLY_SHAPE_TEXT(&shape));
  }
  params->channels = (int32_t)shape.dims[1] * params->groups;
  if (params->channels % params->offset_groups) {
    return BROLLY_MALFORMED("%d channels do not divide into %d offset groups", params->channels,
                            params->offset_groups);
  }
  deform.inputs[0] = brolly_formula_channels_last(lowering, inputs[X], axes);
  brolly_value_t* columns = brolly_formula_from_nhwc(
      lowering, brolly_formula_node(lowering, deform, inputs[X]->type), shape.rank);
  for (int axis = 1; axis < shape.rank; ++axis) shape.dims[axis] = axis == 1 ? row : 1;
  brolly_value_t* filter =
      brolly_formula_reshape(lowering, brolly_formula_channels_last(lowering, inputs[FILTER], axes),
                             brolly_formula_integers(lowering, shape.dims, shape.rank));
  filter->shape = shape;
  brolly_onnx_attribute_t groups = {"group", BROLLY_ONNX_ATTRIBUTE_INT, 1,
                                    &(int64_t){params->groups}};
  brolly_inner_operator_t conv = {"Conv", (brolly_value_t*[]){columns, filter, inputs[BIAS]}, 3,
                                  &groups, 1};
  return brolly_result(lowering, brolly_formula_operator(lowering, conv));
}

brolly_status_t brolly_lower_col2im(brolly_lowering_t* lowering) {
  static const int64_t any_sizes[] = {1, 1, 1};
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  BROLLY_TRY(brolly_require_type(lowering, 2, BROLLY_INDICES));
  int64_t axes = brolly_shape_count(&inputs[2]->shape);
  if (axes < 0) axes = brolly_shape_count(&inputs[1]->shape);
  brolly_node_t fold = {.op = BROLLY_OP_FOLD, .inputs = {[1] = inputs[1], inputs[2]}};
  BROLLY_TRY(brolly_read_stencil(lowering, axes, any_sizes, &fold.params.fold));
  return brolly_lower_same_type(lowering, fold);
}
