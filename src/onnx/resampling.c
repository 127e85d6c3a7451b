// Operators that change an image's size: Resize, Upsample, DepthToSpace and SpaceToDepth.
#include <inttypes.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/onnx/images.h"

#define MAX_BLOCK_SIDE 4096
#define CHOOSE(name, names, out_index) \
  brolly_read_choice(lowering, name, names, BROLLY_COUNT_OF(names), out_index)

static brolly_status_t read_sampling(brolly_lowering_t* lowering, brolly_sampling_t* out_sampling) {
  static const char* const modes[] = {"nearest", "linear", "cubic"};
  // In the order of brolly_sampling_t.
  static const char* const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                          "ceil"};
  int mode;
  int rounding;
  BROLLY_TRY(CHOOSE("mode", modes, &mode));
  BROLLY_TRY(CHOOSE("nearest_mode", roundings, &rounding));
  *out_sampling = (brolly_sampling_t)(mode ? BROLLY_SAMPLE_LINEAR + mode - 1 : rounding);
  return NULL;
}

// Bytes are resized as floats. Like ONNX Runtime, a plain linear blend is cut towards zero and any
// other is rounded.
static brolly_status_t lower_by_type(brolly_lowering_t* lowering, brolly_node_t resize) {
  brolly_type_t type = lowering->inputs[0]->type;
  if (brolly_type_is_float(type)) return brolly_lower_same_type(lowering, resize);
  const brolly_resize_params_t* params = &resize.params.resize;
  bool blends = params->sampling >= BROLLY_SAMPLE_LINEAR;
  resize.inputs[0] = CAST(lowering->inputs[0], blends ? BROLLY_TYPE_F32 : BROLLY_TYPE_F16);
  brolly_value_t* y = brolly_formula_node(lowering, resize, resize.inputs[0]->type);
  if (params->sampling == BROLLY_SAMPLE_LINEAR && !params->antialiases) {
    // A blend of equal bytes may fall a rounding short of them.
    y = BINARY(MUL, y, brolly_formula_scalar(lowering, BROLLY_TYPE_F32, 1.0f + 0x1p-20f));
  } else if (blends) {
    float lowest = type == BROLLY_TYPE_I8 ? INT8_MIN : 0;
    y = BINARY(MAX, UNARY(ROUND, y), brolly_formula_scalar(lowering, BROLLY_TYPE_F32, lowest));
    y = BINARY(MIN, y, brolly_formula_scalar(lowering, BROLLY_TYPE_F32, lowest + UINT8_MAX));
  }
  return brolly_result(lowering, CAST(y, type));
}

// Upsample, and Resize before version 11.
static brolly_status_t lower_by_scales(brolly_lowering_t* lowering, brolly_node_t resize) {
  brolly_resize_params_t* params = &resize.params.resize;
  params->coordinates = BROLLY_COORDINATES_ASYMMETRIC;
  if (params->sampling < BROLLY_SAMPLE_LINEAR) params->sampling = BROLLY_SAMPLE_TOWARDS_SCALE;
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_TYPES(BROLLY_TYPE_F32)));
  brolly_value_t** scales = &resize.inputs[BROLLY_RESIZE_SCALES];
  *scales = lowering->inputs[1];
  const brolly_onnx_attribute_t* list =
      brolly_attribute(lowering, "scales", BROLLY_ONNX_ATTRIBUTE_FLOATS);
  if (list && list->count) {
    void* data;
    BROLLY_TRY(brolly_constant_create(lowering->graph, BROLLY_TYPE_F32, (int64_t)list->count,
                                      scales, &data));
    memcpy(data, list->floats, list->count * sizeof(float));
  }
  return lower_by_type(lowering, resize);
}

static brolly_status_t read_axes(brolly_lowering_t* lowering, brolly_resize_params_t* params) {
  const brolly_onnx_attribute_t* axes =
      brolly_attribute(lowering, "axes", BROLLY_ONNX_ATTRIBUTE_INTS);
  for (size_t index = 0; axes && index < axes->count; ++index) {
    int64_t axis = axes->ints[index];
    if (index == BROLLY_MAX_RANK || axis < -BROLLY_MAX_RANK || axis >= BROLLY_MAX_RANK) {
      return BROLLY_DECLINE("the rank is above %d", BROLLY_MAX_RANK);
    }
    params->axes[params->axis_count++] = (int32_t)axis;
  }
  return NULL;
}

brolly_status_t brolly_lower_resize(brolly_lowering_t* lowering) {
  // In the orders of brolly_coordinates_t and brolly_aspect_t.
  static const char* const transformations[] = {
      "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"};
  static const char* const policies[] = {"stretch", "not_larger", "not_smaller"};
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS | BROLLY_BYTES));
  brolly_node_t resize = {.op = BROLLY_OP_RESIZE};
  brolly_resize_params_t* params = &resize.params.resize;
  params->cubic_coefficient = brolly_float_attribute(lowering, "cubic_coeff_a", -0.75f);
  BROLLY_TRY(read_sampling(lowering, &params->sampling));
  if (lowering->node->since_version < 11) return lower_by_scales(lowering, resize);

  int coordinates;
  int aspect;
  BROLLY_TRY(CHOOSE("coordinate_transformation_mode", transformations, &coordinates));
  BROLLY_TRY(CHOOSE("keep_aspect_ratio_policy", policies, &aspect));
  BROLLY_TRY(read_axes(lowering, params));
  params->coordinates = (brolly_coordinates_t)coordinates;
  params->aspect = (brolly_aspect_t)aspect;
  params->outside_value = brolly_float_attribute(lowering, "extrapolation_value", 0);
  params->excludes_outside = brolly_int_attribute(lowering, "exclude_outside", 0) != 0;
  params->antialiases = brolly_int_attribute(lowering, "antialias", 0) != 0;
  if (params->coordinates == BROLLY_COORDINATES_CROP) {
    BROLLY_TRY(brolly_require_type(lowering, BROLLY_RESIZE_REGION, BROLLY_HALF_OR_SINGLE));
    resize.inputs[BROLLY_RESIZE_REGION] = lowering->inputs[BROLLY_RESIZE_REGION];
  }
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_RESIZE_SCALES, BROLLY_TYPES(BROLLY_TYPE_F32)));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_RESIZE_SIZES, BROLLY_INDICES));
  resize.inputs[BROLLY_RESIZE_SCALES] = lowering->inputs[BROLLY_RESIZE_SCALES];
  resize.inputs[BROLLY_RESIZE_SIZES] = lowering->inputs[BROLLY_RESIZE_SIZES];
  return lower_by_type(lowering, resize);
}

// The variant says whether the channels turn into pixels.
brolly_status_t brolly_lower_blocks(brolly_lowering_t* lowering) {
  static const char* const orders[] = {"DCR", "CRD"};
  int64_t side = brolly_int_attribute(lowering, "blocksize", 0);
  if (side < 1 || side > MAX_BLOCK_SIDE) {
    return BROLLY_DECLINE("blocksize = %" PRId64 " is not supported", side);
  }
  int order;
  BROLLY_TRY(CHOOSE("mode", orders, &order));
  brolly_node_t blocks = {
      .op = BROLLY_OP_BLOCKS,
      .params.blocks = {(int32_t)side, lowering->variant, order, .channels_are_first = true}};
  return brolly_lower_same_type(lowering, blocks);
}
