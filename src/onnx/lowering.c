#include "src/onnx/lowering.h"

#include <inttypes.h>
#include <string.h>

#include "src/graph/constant.h"
#include "src/graph/weight_file.h"

const brolly_onnx_attribute_t* brolly_attribute(brolly_lowering_t* lowering, const char* name,
                                                brolly_onnx_attribute_kind_t kind) {
  for (size_t index = 0; index < lowering->node->attribute_count; ++index) {
    const brolly_onnx_attribute_t* attribute = &lowering->node->attributes[index];
    if (attribute->kind != kind || strcmp(attribute->name, name) != 0) continue;
    lowering->attributes_read |= UINT64_C(1) << index;
    return attribute;
  }
  return NULL;
}

int64_t brolly_int_attribute(brolly_lowering_t* lowering, const char* name, int64_t fallback) {
  const brolly_onnx_attribute_t* found =
      brolly_attribute(lowering, name, BROLLY_ONNX_ATTRIBUTE_INT);
  return found ? found->ints[0] : fallback;
}

float brolly_float_attribute(brolly_lowering_t* lowering, const char* name, float fallback) {
  const brolly_onnx_attribute_t* found =
      brolly_attribute(lowering, name, BROLLY_ONNX_ATTRIBUTE_FLOAT);
  return found ? found->floats[0] : fallback;
}

const char* brolly_string_attribute(brolly_lowering_t* lowering, const char* name,
                                    const char* fallback) {
  const brolly_onnx_attribute_t* found =
      brolly_attribute(lowering, name, BROLLY_ONNX_ATTRIBUTE_STRING);
  return found ? found->string : fallback;
}

brolly_status_t brolly_only_default(brolly_lowering_t* lowering, const char* name, int64_t value) {
  int64_t actual = brolly_int_attribute(lowering, name, value);
  if (actual == value) return NULL;
  return BROLLY_DECLINE("%s = %" PRId64 " is not supported, only %" PRId64, name, actual, value);
}

brolly_status_t brolly_integer_list(brolly_lowering_t* lowering, const char* name, int slot,
                                    brolly_value_t** out_list) {
  *out_list = lowering->inputs[slot];
  if (*out_list) return brolly_require_type(lowering, slot, BROLLY_INDICES);
  const brolly_onnx_attribute_t* list =
      brolly_attribute(lowering, name, BROLLY_ONNX_ATTRIBUTE_INTS);
  return list ? brolly_constant_from_integers(lowering->graph, list->ints, list->count, out_list)
              : NULL;
}

brolly_status_t brolly_require_type(const brolly_lowering_t* lowering, int slot, uint32_t types) {
  if (!lowering->inputs[slot]) return NULL;
  int32_t type = lowering->node->inputs[slot].type;
  if (!brolly_onnx_is_coded(type)) type = (int32_t)lowering->inputs[slot]->type;
  if (types & BROLLY_TYPES(type)) return NULL;
  return BROLLY_DECLINE("input %d ('%s') of type %s is not supported", slot,
                        lowering->node->inputs[slot].name, brolly_type_name(type));
}

brolly_status_t brolly_read_type(brolly_lowering_t* lowering, const char* name,
                                 brolly_type_t fallback, uint32_t types, brolly_type_t* out_type) {
  int64_t type = brolly_int_attribute(lowering, name, fallback);
  *out_type = (brolly_type_t)type;
  if (type >= 0 && type <= BROLLY_TYPE_BF16 && types & BROLLY_TYPES(type)) return NULL;
  return BROLLY_DECLINE("a result of type %s is not supported", brolly_type_name((int32_t)type));
}

brolly_status_t brolly_require_alike(const brolly_lowering_t* lowering, uint32_t types) {
  types &= BROLLY_TYPES(lowering->inputs[0]->type);
  for (size_t slot = 0; slot < lowering->node->input_count; ++slot)
    BROLLY_TRY(brolly_require_type(lowering, (int)slot, types));
  return NULL;
}

brolly_status_t brolly_require_constant(const brolly_lowering_t* lowering, int slot) {
  if (!lowering->inputs[slot] || lowering->inputs[slot]->is_constant) return NULL;
  return BROLLY_DECLINE("input %d ('%s') is not a constant", slot,
                        lowering->node->inputs[slot].name);
}

brolly_status_t brolly_lower_to(brolly_lowering_t* lowering, brolly_node_t node, brolly_type_t type,
                                brolly_value_t** out_value) {
  node.name = lowering->name;
  return brolly_graph_compute(lowering->graph, NULL, node, type, out_value);
}

brolly_status_t brolly_lower_same_type(brolly_lowering_t* lowering, brolly_node_t node) {
  node.inputs[0] = lowering->inputs[0];
  return brolly_lower_to(lowering, node, node.inputs[0]->type, &lowering->outputs[0]);
}

brolly_shape_t brolly_described_shape(const brolly_onnx_value_t* description) {
  brolly_shape_t shape = {.rank = BROLLY_UNKNOWN};
  if (description->rank < 0 || description->rank > BROLLY_MAX_RANK) return shape;
  shape.rank = description->rank;
  for (int axis = 0; axis < shape.rank; ++axis) {
    int64_t dim = description->dims[axis];
    shape.dims[axis] = dim < 0 || dim > BROLLY_MAX_ELEMENTS ? BROLLY_UNKNOWN : dim;
  }
  return shape;
}

static brolly_status_t import_constant(brolly_graph_t* graph,
                                       const brolly_onnx_value_t* description,
                                       brolly_value_t* value) {
  int64_t count = brolly_shape_count(&value->shape);
  if (count < 0) {
    return BROLLY_MALFORMED("the initializer '%s' has the impossible shape %s", value->name,
                            BROLLY_SHAPE_TEXT(&value->shape));
  }
  if (brolly_onnx_is_nibble(description->type)) {
    count = (count + 1) / 2;
    value->shape = (brolly_shape_t){1, {count}};
  }
  size_t bytes = (size_t)count * (size_t)brolly_type_size(value->type);
  bool in_file = description->location != NULL;
  if (description->size != bytes && !(in_file && description->size == 0)) {
    return BROLLY_MALFORMED(
        "the initializer '%s' has a length of %" PRIu64 " bytes, but its shape %s needs %zu",
        value->name, description->size, BROLLY_SHAPE_TEXT(&value->shape), bytes);
  }
  value->is_constant = true;
  value->constant = (brolly_constant_t){
      .data = in_file ? NULL : description->data, .offset = description->offset, .bytes = bytes};
  return in_file ? brolly_weight_file_find(graph, description->location, &value->constant.file)
                 : NULL;
}

brolly_status_t brolly_value_like(brolly_graph_t* graph, const brolly_value_t* model,
                                  brolly_value_t** out_value) {
  for (; model; model = model->shapes, out_value = &(*out_value)->shapes) {
    BROLLY_TRY(brolly_constant_alias(graph, model, out_value));
    (*out_value)->is_constant = model->is_constant;
    (*out_value)->is_input = !model->is_constant;
  }
  return NULL;
}

brolly_status_t brolly_import_value(brolly_graph_t* graph, const brolly_onnx_value_t* description,
                                    brolly_value_t** out_value) {
  *out_value = NULL;
  const char* name = description->name ? description->name : "";
  bool is_packed = description->is_constant && brolly_onnx_is_coded(description->type);
  brolly_type_t type = is_packed ? BROLLY_TYPE_U8 : (brolly_type_t)description->type;
  if (brolly_type_size(type) == 0) {
    return BROLLY_DECLINE("'%s' is of type %s, which is not supported", name,
                          brolly_type_name(description->type));
  }
  if (description->rank > BROLLY_MAX_RANK) {
    return BROLLY_DECLINE("'%s' has rank %d; the limit is %d", name, description->rank,
                          BROLLY_MAX_RANK);
  }
  BROLLY_TRY(brolly_graph_add_value(graph, type, out_value));
  brolly_value_t* value = *out_value;
  value->shape = brolly_described_shape(description);
  value->name = brolly_arena_copy_string(&graph->arena, name);
  if (!value->name) return brolly_out_of_host_memory();
  if (description->is_sequence)
    return brolly_graph_add_value(graph, BROLLY_TYPE_I64, &value->shapes);
  return description->is_constant ? import_constant(graph, description, value) : NULL;
}
