#include "src/onnx/images.h"

#include <inttypes.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/graph/channels_last.h"
#include "src/graph/constant.h"

brolly_value_t* brolly_formula_channels_last(brolly_lowering_t* lowering, brolly_value_t* image,
                                             int axes) {
  brolly_node_t transpose = brolly_move_channels(image, axes + 2, true);
  brolly_value_t* result = brolly_formula_node(lowering, transpose, image->type);
  if (!lowering->failure) result->shape = brolly_transposed_shape(&transpose);
  return result;
}

brolly_value_t* brolly_formula_channels_first(brolly_lowering_t* lowering, brolly_value_t* image,
                                              int axes) {
  // The image has the shape of the node's result, with the channels moved.
  brolly_value_t result = {.shape = brolly_described_shape(&lowering->node->outputs[0])};
  brolly_node_t forth = brolly_move_channels(&result, axes + 2, true);
  if (!lowering->failure) image->shape = brolly_transposed_shape(&forth);
  return brolly_formula_node(lowering, brolly_move_channels(image, axes + 2, false), image->type);
}

brolly_value_t* brolly_formula_from_nhwc(brolly_lowering_t* lowering, brolly_value_t* image,
                                         int rank) {
  brolly_node_t transpose = brolly_move_channels(image, rank, false);
  brolly_value_t* result = brolly_formula_node(lowering, transpose, image->type);
  if (!lowering->failure) result->shape = brolly_transposed_shape(&transpose);
  return result;
}

brolly_status_t brolly_lower_on_image(brolly_lowering_t* lowering, brolly_node_t node, int axes) {
  node.inputs[0] = brolly_formula_channels_last(lowering, lowering->inputs[0], axes);
  brolly_value_t* image = brolly_formula_node(lowering, node, node.inputs[0]->type);
  return brolly_result(lowering, brolly_formula_channels_first(lowering, image, axes));
}

brolly_status_t brolly_read_extents(brolly_lowering_t* lowering, const char* name, int count,
                                    int lowest, int32_t* out_list) {
  const brolly_onnx_attribute_t* list =
      brolly_attribute(lowering, name, BROLLY_ONNX_ATTRIBUTE_INTS);
  if (!list || list->count == 0) return NULL;
  if (list->count != (size_t)count) {
    return BROLLY_DECLINE("%s has %zu elements, and only %d are supported", name, list->count,
                          count);
  }
  for (int index = 0; index < count; ++index) {
    if (list->ints[index] < lowest || list->ints[index] > BROLLY_MAX_STENCIL_EXTENT) {
      return BROLLY_DECLINE("%" PRId64 " in %s is not supported, only %d to %d", list->ints[index],
                            name, lowest, BROLLY_MAX_STENCIL_EXTENT);
    }
    out_list[index] = (int32_t)list->ints[index];
  }
  return NULL;
}

brolly_status_t brolly_read_choice(brolly_lowering_t* lowering, const char* name,
                                   const char* const* names, size_t count, int* out_index) {
  const char* value = brolly_string_attribute(lowering, name, "");
  for (*out_index = 0; value[0] && strcmp(value, names[*out_index]) != 0;) {
    if ((size_t)++*out_index == count) {
      return BROLLY_DECLINE("%s = '%s' is not supported", name, value);
    }
  }
  return NULL;
}

brolly_status_t brolly_read_stencil(brolly_lowering_t* lowering, int64_t axes, const int64_t* sizes,
                                    brolly_stencil_params_t* out_stencil) {
  // In the order of brolly_padding_t, and then no padding at all.
  static const char* const paddings[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"};
  enum { VALID = 3 };
  if (axes < 1 || axes > BROLLY_STENCIL_AXES) {
    return BROLLY_DECLINE("only images of 1 to %d axes are supported", BROLLY_STENCIL_AXES);
  }
  int rank = (int)axes;
  int32_t kernel[BROLLY_STENCIL_AXES] = {0};
  int32_t strides[BROLLY_STENCIL_AXES] = {1, 1, 1};
  int32_t dilations[BROLLY_STENCIL_AXES] = {1, 1, 1};
  int32_t pads[2 * BROLLY_STENCIL_AXES] = {0};
  int padding;
  BROLLY_TRY(brolly_read_extents(lowering, "kernel_shape", rank, 1, kernel));
  BROLLY_TRY(brolly_read_extents(lowering, "strides", rank, 1, strides));
  BROLLY_TRY(brolly_read_extents(lowering, "dilations", rank, 1, dilations));
  BROLLY_TRY(brolly_read_extents(lowering, "pads", 2 * rank, 0, pads));
  BROLLY_TRY(
      brolly_read_choice(lowering, "auto_pad", paddings, BROLLY_COUNT_OF(paddings), &padding));
  if (padding != BROLLY_PADDING_GIVEN) memset(pads, 0, sizeof(pads));
  *out_stencil = (brolly_stencil_params_t){
      .rank = rank, .padding = padding == VALID ? BROLLY_PADDING_GIVEN : (brolly_padding_t)padding};
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    int axis = index + rank - BROLLY_STENCIL_AXES;
    out_stencil->axes[index] = (brolly_stencil_axis_t){.size = 1, .stride = 1, .dilation = 1};
    if (axis < 0) continue;
    int64_t size = sizes ? sizes[axis] : kernel[axis];
    if (kernel[axis] && kernel[axis] != size) {
      return BROLLY_MALFORMED("kernel_shape differs from the filter's shape");
    }
    if (size > BROLLY_MAX_STENCIL_EXTENT / dilations[axis]) {
      return BROLLY_DECLINE("the kernel spans more than %d elements", BROLLY_MAX_STENCIL_EXTENT);
    }
    out_stencil->axes[index] = (brolly_stencil_axis_t){.size = (int32_t)size,
                                                       .stride = strides[axis],
                                                       .dilation = dilations[axis],
                                                       .before = pads[axis],
                                                       .after = pads[rank + axis]};
  }
  return NULL;
}

brolly_value_t* brolly_formula_integers(brolly_lowering_t* lowering, const int64_t* integers,
                                        int count) {
  brolly_value_t* list;
  lowering->failure = brolly_status_join(
      lowering->failure,
      brolly_constant_from_integers(lowering->graph, integers, (size_t)count, &list));
  return lowering->failure ? &lowering->stand_in : list;
}

brolly_value_t* brolly_formula_reshape(brolly_lowering_t* lowering, brolly_value_t* x,
                                       brolly_value_t* shape) {
  brolly_node_t reshape = {
      .op = BROLLY_OP_RESHAPE, .inputs = {x, shape}, .params.reshape = BROLLY_RESHAPE_ZERO_COPIES};
  return brolly_formula_node(lowering, reshape, x->type);
}

brolly_status_t brolly_require_rank(const brolly_lowering_t* lowering, int lowest) {
  if (lowering->inputs[0]->shape.rank >= lowest) return NULL;
  return BROLLY_DECLINE("an input whose rank is unknown or below %d is not supported", lowest);
}
