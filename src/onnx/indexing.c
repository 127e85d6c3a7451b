// Operators that cut, join, repeat, pad or index tensors of any type.
#include <string.h>

#include "kernels/reduce/args.h"
#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/onnx/vectors.h"

brolly_status_t brolly_lower_slice(brolly_lowering_t* lowering) {
  static const char* const lists[] = {"starts", "ends", "axes", "steps"};
  brolly_node_t slice = {.op = BROLLY_OP_SLICE};
  for (int slot = 1; slot <= 4; ++slot) {
    BROLLY_TRY(brolly_integer_list(lowering, lists[slot - 1], slot, &slice.inputs[slot]));
  }
  if (!slice.inputs[1] || !slice.inputs[2]) return BROLLY_MALFORMED("starts and ends are required");
  return brolly_lower_same_type(lowering, slice);
}

// The variant is the primitive.
brolly_status_t brolly_lower_repeat(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  return brolly_lower_same_type(lowering, (brolly_node_t){.op = (brolly_op_t)lowering->variant,
                                                          .inputs[1] = lowering->inputs[1]});
}

brolly_status_t brolly_lower_constant_of_shape(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_INDICES));
  const brolly_onnx_attribute_t* value =
      brolly_attribute(lowering, "value", BROLLY_ONNX_ATTRIBUTE_TENSOR);
  brolly_value_t* element = brolly_formula_zero(lowering, BROLLY_TYPE_F32);
  if (value) {
    BROLLY_TRY(brolly_import_value(lowering->graph, value->tensor, &element));
    if (brolly_onnx_is_nibble(value->tensor->type) || brolly_shape_count(&element->shape) != 1) {
      return BROLLY_DECLINE("a value that is not one whole element is not supported");
    }
    element->shape.rank = 0;
  }
  brolly_node_t expand = {.op = BROLLY_OP_EXPAND, .inputs = {element, lowering->inputs[0]}};
  return brolly_lower_to(lowering, expand, element->type, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_range(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  // It concerns only 16-bit floats.
  (void)brolly_int_attribute(lowering, "stash_type", 1);
  BROLLY_TRY(brolly_require_alike(lowering,
                                  BROLLY_INDICES | BROLLY_TYPES(BROLLY_TYPE_F32) | BROLLY_DOUBLES));
  return brolly_lower_same_type(
      lowering,
      (brolly_node_t){.op = BROLLY_OP_RANGE, .inputs = {inputs[0], inputs[1], inputs[2]}});
}

// More inputs than a node can have are joined in a tree.
brolly_status_t brolly_lower_concat(brolly_lowering_t* lowering) {
  brolly_value_t** parts = lowering->inputs;
  int64_t axis = brolly_int_attribute(lowering, "axis", 0);
  size_t count = lowering->node->input_count;
  BROLLY_TRY(brolly_require_alike(lowering, ~0u));
  for (size_t index = 0; index < count; ++index) {
    if (!parts[index]) return BROLLY_MALFORMED("input %zu is missing", index);
  }
  do {
    size_t joined = 0;
    for (size_t first = 0; first < count; first += BROLLY_CONCAT_PARTS) {
      brolly_node_t concat = {
          .op = BROLLY_OP_CONCAT, .inputs = {parts[first]}, .params.axis = axis};
      for (size_t slot = 1; slot < BROLLY_CONCAT_PARTS && first + slot < count; ++slot) {
        concat.inputs[slot] = parts[first + slot];
      }
      parts[joined++] = brolly_formula_node(lowering, concat, parts[0]->type);
    }
    count = joined;
  } while (count > 1);
  return brolly_result(lowering, parts[0]);
}

brolly_status_t brolly_lower_pad(brolly_lowering_t* lowering) {
  // In the order of brolly_pad_mode_t.
  static const char* const modes[] = {"constant", "edge", "reflect", "wrap"};
  const char* mode = brolly_string_attribute(lowering, "mode", modes[0]);
  brolly_node_t pad = {
      .op = BROLLY_OP_PAD,
      .inputs = {[1] = lowering->inputs[2], lowering->inputs[1], lowering->inputs[3]}};
  while (strcmp(mode, modes[pad.params.pad]) != 0) {
    if (++pad.params.pad == BROLLY_COUNT_OF(modes))
      return BROLLY_DECLINE("mode = '%s' is not supported", mode);
  }
  BROLLY_TRY(brolly_integer_list(lowering, "pads", 1, &pad.inputs[2]));
  if (!pad.inputs[2]) return BROLLY_MALFORMED("the pads are missing");
  if (lowering->node->since_version < 11) {
    BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
    pad.inputs[1] =
        CAST(NUMBER(brolly_float_attribute(lowering, "value", 0)), lowering->inputs[0]->type);
  }
  BROLLY_TRY(brolly_require_type(lowering, 2, BROLLY_TYPES(lowering->inputs[0]->type)));
  BROLLY_TRY(brolly_require_type(lowering, 3, BROLLY_INDICES));
  if (!pad.inputs[1]) pad.inputs[1] = brolly_formula_zero(lowering, lowering->inputs[0]->type);
  return brolly_lower_same_type(lowering, pad);
}

brolly_status_t brolly_lower_trilu(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  brolly_node_t triangle = {
      .op = BROLLY_OP_TRIANGLE,
      .inputs = {[1] = brolly_formula_zero(lowering, lowering->inputs[0]->type),
                 lowering->inputs[1]},
      .params.is_upper = brolly_int_attribute(lowering, "upper", 1) != 0};
  return brolly_lower_same_type(lowering, triangle);
}

static brolly_status_t read_reduction(brolly_lowering_t* lowering,
                                      brolly_indexed_params_t* params) {
  // In the order of brolly_reduction_t.
  static const char* const names[] = {"add", "mul", "max", "min"};
  const char* name = brolly_string_attribute(lowering, "reduction", "none");
  for (size_t index = 0; index < BROLLY_COUNT_OF(names); ++index) {
    if (strcmp(name, names[index]) != 0) continue;
    params->combines = true;
    params->reduction = (brolly_reduction_t)index;
    return brolly_require_type(lowering, 0, BROLLY_NUMBERS);
  }
  return strcmp(name, "none") == 0 ? NULL
                                   : BROLLY_DECLINE("reduction = '%s' is not supported", name);
}

// The variant says whether the indices are tuples. A third input makes it a scatter.
brolly_status_t brolly_lower_indexed(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  BROLLY_TRY(brolly_require_type(lowering, 2, BROLLY_TYPES(lowering->inputs[0]->type)));
  brolly_node_t indexed = {
      .op = lowering->inputs[2] ? BROLLY_OP_SCATTER : BROLLY_OP_INDEXED,
      .inputs = {[1] = lowering->inputs[1], lowering->inputs[2]},
      .params.indexed = {
          brolly_int_attribute(lowering, lowering->variant ? "batch_dims" : "axis", 0),
          lowering->variant}};
  if (lowering->inputs[2] && lowering->variant)
    BROLLY_TRY(brolly_only_default(lowering, "batch_dims", 0));
  if (lowering->inputs[2]) BROLLY_TRY(read_reduction(lowering, &indexed.params.indexed));
  return brolly_lower_same_type(lowering, indexed);
}

brolly_status_t brolly_lower_flatten(brolly_lowering_t* lowering) {
  brolly_node_t reshape = {.op = BROLLY_OP_RESHAPE, .params.reshape = BROLLY_RESHAPE_FLATTEN};
  int64_t axis = brolly_int_attribute(lowering, "axis", 1);
  BROLLY_TRY(brolly_constant_from_integers(lowering->graph, &axis, 1, &reshape.inputs[1]));
  return brolly_lower_same_type(lowering, reshape);
}

// Outside training nothing is dropped. Older versions do not say what the mask then holds.
brolly_status_t brolly_lower_dropout(brolly_lowering_t* lowering) {
  const brolly_value_t* mode = lowering->inputs[2];
  uint8_t trains = mode != NULL;
  if (mode && mode->is_constant && mode->constant.bytes == 1) {
    BROLLY_TRY(brolly_constant_read(mode, 0, 1, &trains));
  }
  if (trains) return BROLLY_DECLINE("training_mode is supported only as a constant false");
  if (lowering->node->since_version >= 12) {
    brolly_value_t* kept = brolly_formula_scalar(lowering, BROLLY_TYPE_BOOL, 1);
    lowering->outputs[1] = OPERATOR_OF("Expand", kept, SHAPE(lowering->inputs[0]));
  }
  (void)brolly_int_attribute(lowering, "seed", 0);
  (void)brolly_float_attribute(lowering, "ratio", 0);
  return brolly_lower_identity(lowering);
}

// Division towards zero gives the end the larger half of what is added, and of what is cut off.
brolly_status_t brolly_lower_center_crop_pad(brolly_lowering_t* lowering) {
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* axes;
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  BROLLY_TRY(brolly_integer_list(lowering, "axes", 2, &axes));
  brolly_value_t* growth = BINARY(SUB, CAST(lowering->inputs[1], BROLLY_TYPE_I64),
                                  axes ? GATHER(SHAPE(x), axes, 0) : SHAPE(x));
  brolly_value_t* before = BINARY(DIV, growth, INTEGER(2));
  return brolly_result(
      lowering, OPERATOR_OF("Pad", x, CONCAT(before, BINARY(SUB, growth, before)), NULL, axes));
}
