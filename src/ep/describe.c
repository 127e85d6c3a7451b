#include "src/ep/describe.h"

#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include "src/base/text_windows.h"
#endif

// ORT hands out each list in two calls, one for the count and one for the items.
#define READ_LIST(describer, list, owner, get_count, get_items)                                   \
  do {                                                                                            \
    BROLLY_TRY_ORT((describer)->ort, get_count((owner), &(list).count));                          \
    BROLLY_TRY(brolly_describer_allocate(describer, (list).count, sizeof(void*), &(list).items)); \
    if ((list).count)                                                                             \
      BROLLY_TRY_ORT((describer)->ort, get_items(owner, (list).items, (list).count));             \
  } while (0)

static brolly_status_t describe_subgraph(const brolly_describer_t* parent, const OrtGraph* graph,
                                         brolly_onnx_graph_t* out_graph);

brolly_status_t brolly_describer_allocate(const brolly_describer_t* describer, size_t count,
                                          size_t size, void* out_pointer) {
  void* memory = brolly_arena_allocate(describer->arena, count, size);
  memcpy(out_pointer, (const void*)&memory, sizeof(memory));
  return memory ? NULL : brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory to read the graph");
}

brolly_status_t brolly_describer_copy(const brolly_describer_t* describer, const void* bytes,
                                      size_t size, const char** out_copy) {
  char* copy = NULL;
  BROLLY_TRY(brolly_describer_allocate(describer, size + 1, 1, &copy));
  if (size) memcpy(copy, bytes, size);
  *out_copy = copy;
  return NULL;
}

static brolly_status_t copy_path(const brolly_describer_t* describer, const ORTCHAR_T* path,
                                 const char** out_copy) {
#ifdef _WIN32
  char* narrow = NULL;
  BROLLY_TRY(brolly_narrow(path, &narrow));
  brolly_status_t status = brolly_describer_copy(describer, narrow, strlen(narrow), out_copy);
  free(narrow);
  return status;
#else
  return brolly_describer_copy(describer, path, strlen(path), out_copy);
#endif
}

brolly_status_t brolly_describe_model_path(const brolly_describer_t* describer,
                                           const OrtGraph* graph, const char** out_path) {
  const ORTCHAR_T* path = NULL;
  BROLLY_TRY_ORT(describer->ort, Graph_GetModelPath(graph, &path));
  return copy_path(describer, path ? path : ORT_TSTR(""), out_path);
}

brolly_status_t brolly_list_nodes(const brolly_describer_t* describer, const OrtGraph* graph,
                                  brolly_ort_nodes_t* out_nodes) {
  READ_LIST(describer, *out_nodes, graph, Graph_GetNumNodes, Graph_GetNodes);
  return NULL;
}

brolly_status_t brolly_list_operands(const brolly_describer_t* describer, const OrtNode* node,
                                     brolly_ort_values_t* out_values) {
  const brolly_ort_t* ort = describer->ort;
  size_t inputs = 0;
  size_t captures = 0;
  BROLLY_TRY_ORT(ort, Node_GetNumInputs(node, &inputs));
  BROLLY_TRY_ORT(ort, Node_GetNumImplicitInputs(node, &captures));
  out_values->count = inputs + captures;
  BROLLY_TRY(
      brolly_describer_allocate(describer, out_values->count, sizeof(void*), &out_values->items));
  if (inputs) BROLLY_TRY_ORT(ort, Node_GetInputs(node, out_values->items, inputs));
  if (captures) {
    BROLLY_TRY_ORT(ort, Node_GetImplicitInputs(node, out_values->items + inputs, captures));
  }
  return NULL;
}

brolly_status_t brolly_list_outputs(const brolly_describer_t* describer, const OrtNode* node,
                                    brolly_ort_values_t* out_values) {
  READ_LIST(describer, *out_values, node, Node_GetNumOutputs, Node_GetOutputs);
  return NULL;
}

static brolly_status_t read_element_type(const brolly_ort_t* ort, const OrtTypeInfo* type,
                                         brolly_onnx_value_t* value) {
  const OrtTensorTypeAndShapeInfo* tensor = NULL;
  ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  BROLLY_TRY_ORT(ort, CastTypeInfoToTensorInfo(type, &tensor));
  if (tensor) BROLLY_TRY_ORT(ort, GetTensorElementType(tensor, &element));
  value->type = (int32_t)element;
  return NULL;
}

static brolly_status_t describe_sequence(const brolly_ort_t* ort, const OrtTypeInfo* type,
                                         brolly_onnx_value_t* value) {
  const OrtSequenceTypeInfo* sequence = NULL;
  OrtTypeInfo* member = NULL;
  value->is_sequence = true;
  BROLLY_TRY_ORT(ort, CastTypeInfoToSequenceTypeInfo(type, &sequence));
  BROLLY_TRY_ORT(ort, GetSequenceElementType(sequence, &member));
  brolly_status_t status = read_element_type(ort, member, value);
  ort->api->ReleaseTypeInfo(member);
  return status;
}

// A value whose type ORT could not infer, or that holds no tensors, keeps type 0 and rank -1.
static brolly_status_t describe_type(const brolly_describer_t* describer, const OrtValueInfo* info,
                                     brolly_onnx_value_t* value) {
  const brolly_ort_t* ort = describer->ort;
  const OrtTypeInfo* type = NULL;
  const OrtTensorTypeAndShapeInfo* tensor = NULL;
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  if (!brolly_ort_succeeded(ort, ort->api->GetValueInfoTypeInfo(info, &type)) || !type) return NULL;
  BROLLY_TRY_ORT(ort, GetOnnxTypeFromTypeInfo(type, &kind));
  if (kind == ONNX_TYPE_SEQUENCE) return describe_sequence(ort, type, value);
  if (kind != ONNX_TYPE_TENSOR) return NULL;
  BROLLY_TRY_ORT(ort, CastTypeInfoToTensorInfo(type, &tensor));
  BROLLY_TRY(read_element_type(ort, type, value));
  if (!ort->api->TensorTypeAndShape_HasShape(tensor)) return NULL;

  size_t rank = 0;
  int64_t* dims = NULL;
  BROLLY_TRY_ORT(ort, GetDimensionsCount(tensor, &rank));
  BROLLY_TRY(brolly_describer_allocate(describer, rank, sizeof(*dims), &dims));
  BROLLY_TRY_ORT(ort, GetDimensions(tensor, dims, rank));
  value->rank = (int32_t)rank;
  value->dims = dims;
  return NULL;
}

// Borrows the tensor's shape and bytes.
static brolly_status_t describe_tensor(const brolly_ort_t* ort, const OrtValue* tensor,
                                       brolly_onnx_value_t* value) {
  ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  size_t rank = 0;
  size_t size = 0;
  BROLLY_TRY_ORT(ort,
                 GetTensorElementTypeAndShapeDataReference(tensor, &element, &value->dims, &rank));
  value->type = (int32_t)element;
  value->rank = (int32_t)rank;
  value->is_constant = true;
  if (element == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return NULL;
  BROLLY_TRY_ORT(ort, GetTensorSizeInBytes(tensor, &size));
  BROLLY_TRY_ORT(ort, GetTensorData(tensor, &value->data));
  value->size = size;
  return NULL;
}

static brolly_status_t describe_constant(const brolly_describer_t* describer,
                                         const OrtValueInfo* info, brolly_onnx_value_t* value) {
  const brolly_ort_t* ort = describer->ort;
  OrtExternalInitializerInfo* external = NULL;
  BROLLY_TRY_ORT(ort, ValueInfo_GetExternalInitializerInfo(info, &external));
  if (!external) {
    const OrtValue* tensor = NULL;
    BROLLY_TRY_ORT(ort, ValueInfo_GetInitializerValue(info, &tensor));
    return describe_tensor(ort, tensor, value);
  }
  const ORTCHAR_T* path = ort->api->ExternalInitializerInfo_GetFilePath(external);
  brolly_status_t status = copy_path(describer, path, &value->location);
  value->offset = (uint64_t)ort->api->ExternalInitializerInfo_GetFileOffset(external);
  value->size = ort->api->ExternalInitializerInfo_GetByteSize(external);
  ort->api->ReleaseExternalInitializerInfo(external);
  return status;
}

static brolly_status_t describe_values(const brolly_describer_t* describer,
                                       brolly_ort_values_t infos,
                                       const brolly_onnx_value_t** out_values, size_t* out_count) {
  brolly_onnx_value_t* values = NULL;
  BROLLY_TRY(brolly_describer_allocate(describer, infos.count, sizeof(*values), &values));
  for (size_t i = 0; i < infos.count; ++i) {
    const OrtValueInfo* info = infos.items[i];
    brolly_onnx_value_t* value = &values[i];
    value->rank = -1;
    if (!info) continue;
    BROLLY_TRY_ORT(describer->ort, GetValueInfoName(info, &value->name));
    BROLLY_TRY(describe_type(describer, info, value));
    BROLLY_TRY_ORT(describer->ort, ValueInfo_IsConstantInitializer(info, &value->is_constant));
    if (value->is_constant) BROLLY_TRY(describe_constant(describer, info, value));
  }
  *out_values = values;
  *out_count = infos.count;
  return NULL;
}

// The bytes of a number, a list of numbers or a string, with a NUL after them.
static brolly_status_t read_attribute(const brolly_describer_t* describer, const OrtOpAttr* source,
                                      OrtOpAttrType type, void** out_bytes, size_t* out_size) {
  const brolly_ort_t* ort = describer->ort;
  // With no room this fails, and tells the size.
  brolly_ort_succeeded(ort, ort->api->ReadOpAttr(source, type, NULL, 0, out_size));
  BROLLY_TRY(brolly_describer_allocate(describer, *out_size + 1, 1, out_bytes));
  if (*out_size) BROLLY_TRY_ORT(ort, ReadOpAttr(source, type, *out_bytes, *out_size, out_size));
  return NULL;
}

static brolly_status_t copy_tensor(const brolly_describer_t* describer, const OrtValue* tensor,
                                   brolly_onnx_value_t* value) {
  const char* data = NULL;
  int64_t* dims = NULL;
  BROLLY_TRY(describe_tensor(describer->ort, tensor, value));
  BROLLY_TRY(brolly_describer_copy(describer, value->data, value->size, &data));
  BROLLY_TRY(brolly_describer_allocate(describer, (size_t)value->rank, sizeof(*dims), &dims));
  for (int32_t i = 0; i < value->rank; ++i) dims[i] = value->dims[i];
  value->data = data;
  value->dims = dims;
  return NULL;
}

static brolly_status_t describe_tensor_attribute(const brolly_describer_t* describer,
                                                 const OrtOpAttr* source,
                                                 brolly_onnx_attribute_t* attribute) {
  brolly_onnx_value_t* value = NULL;
  OrtValue* tensor = NULL;
  BROLLY_TRY(brolly_describer_allocate(describer, 1, sizeof(*value), &value));
  BROLLY_TRY_ORT(describer->ort, OpAttr_GetTensorAttributeAsOrtValue(source, &tensor));
  brolly_status_t status = copy_tensor(describer, tensor, value);
  describer->ort->api->ReleaseValue(tensor);
  attribute->kind = BROLLY_ONNX_ATTRIBUTE_TENSOR;
  attribute->tensor = value;
  return status;
}

static brolly_status_t describe_graph_attribute(const brolly_describer_t* describer,
                                                const OrtNode* node,
                                                brolly_onnx_attribute_t* attribute) {
  size_t count = 0;
  const OrtGraph** graphs = NULL;
  const char** names = NULL;
  BROLLY_TRY_ORT(describer->ort, Node_GetNumSubgraphs(node, &count));
  BROLLY_TRY(brolly_describer_allocate(describer, count, sizeof(void*), &graphs));
  BROLLY_TRY(brolly_describer_allocate(describer, count, sizeof(void*), &names));
  BROLLY_TRY_ORT(describer->ort, Node_GetSubgraphs(node, graphs, count, names));
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(names[i], attribute->name) != 0) continue;
    brolly_onnx_graph_t* graph = NULL;
    BROLLY_TRY(brolly_describer_allocate(describer, 1, sizeof(*graph), &graph));
    attribute->kind = BROLLY_ONNX_ATTRIBUTE_GRAPH;
    attribute->graph = graph;
    return describe_subgraph(describer, graphs[i], graph);
  }
  return NULL;
}

static brolly_status_t describe_attribute(const brolly_describer_t* describer, const OrtNode* node,
                                          const OrtOpAttr* source,
                                          brolly_onnx_attribute_t* attribute) {
  const brolly_ort_t* ort = describer->ort;
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  void* bytes = NULL;
  size_t size = 0;
  BROLLY_TRY_ORT(ort, OpAttr_GetName(source, &attribute->name));
  if (!brolly_ort_succeeded(ort, ort->api->OpAttr_GetType(source, &type))) return NULL;
  switch (type) {
    case ORT_OP_ATTR_INT:
    case ORT_OP_ATTR_INTS:
      BROLLY_TRY(read_attribute(describer, source, type, &bytes, &size));
      attribute->kind =
          type == ORT_OP_ATTR_INT ? BROLLY_ONNX_ATTRIBUTE_INT : BROLLY_ONNX_ATTRIBUTE_INTS;
      attribute->ints = bytes;
      attribute->count = size / sizeof(int64_t);
      return NULL;
    case ORT_OP_ATTR_FLOAT:
    case ORT_OP_ATTR_FLOATS:
      BROLLY_TRY(read_attribute(describer, source, type, &bytes, &size));
      attribute->kind =
          type == ORT_OP_ATTR_FLOAT ? BROLLY_ONNX_ATTRIBUTE_FLOAT : BROLLY_ONNX_ATTRIBUTE_FLOATS;
      attribute->floats = bytes;
      attribute->count = size / sizeof(float);
      return NULL;
    case ORT_OP_ATTR_STRING:
      BROLLY_TRY(read_attribute(describer, source, type, &bytes, &size));
      attribute->kind = BROLLY_ONNX_ATTRIBUTE_STRING;
      attribute->string = bytes;
      return NULL;
    case ORT_OP_ATTR_STRINGS:
      BROLLY_TRY(read_attribute(describer, source, type, &bytes, &size));
      attribute->kind = BROLLY_ONNX_ATTRIBUTE_STRINGS;
      attribute->string = bytes;
      for (size_t at = 0; at < size; ++at) attribute->count += attribute->string[at] == '\0';
      return NULL;
    case ORT_OP_ATTR_TENSOR:
      return describe_tensor_attribute(describer, source, attribute);
    case ORT_OP_ATTR_GRAPH:
      return describe_graph_attribute(describer, node, attribute);
    default:
      return NULL;
  }
}

static brolly_status_t describe_attributes(const brolly_describer_t* describer, const OrtNode* node,
                                           brolly_onnx_node_t* out_node) {
  struct {
    const OrtOpAttr** items;
    size_t count;
  } sources = {0};
  brolly_onnx_attribute_t* attributes = NULL;
  READ_LIST(describer, sources, node, Node_GetNumAttributes, Node_GetAttributes);
  BROLLY_TRY(brolly_describer_allocate(describer, sources.count, sizeof(*attributes), &attributes));
  for (size_t i = 0; i < sources.count; ++i) {
    BROLLY_TRY(describe_attribute(describer, node, sources.items[i], &attributes[i]));
  }
  out_node->attributes = attributes;
  out_node->attribute_count = sources.count;
  return NULL;
}

static brolly_status_t describe_ports(const brolly_describer_t* describer, const OrtNode* node,
                                      brolly_onnx_node_t* out_node) {
  brolly_ort_values_t inputs = {0};
  brolly_ort_values_t outputs = {0};
  READ_LIST(describer, inputs, node, Node_GetNumInputs, Node_GetInputs);
  BROLLY_TRY(brolly_list_outputs(describer, node, &outputs));
  BROLLY_TRY(describe_values(describer, inputs, &out_node->inputs, &out_node->input_count));
  return describe_values(describer, outputs, &out_node->outputs, &out_node->output_count);
}

brolly_status_t brolly_describe_node(const brolly_describer_t* describer, const OrtNode* node,
                                     brolly_onnx_node_t* out_node) {
  int since_version = 0;
  BROLLY_TRY_ORT(describer->ort, Node_GetName(node, &out_node->name));
  BROLLY_TRY_ORT(describer->ort, Node_GetOperatorType(node, &out_node->op_type));
  BROLLY_TRY_ORT(describer->ort, Node_GetDomain(node, &out_node->domain));
  BROLLY_TRY_ORT(describer->ort, Node_GetSinceVersion(node, &since_version));
  out_node->since_version = since_version;
  BROLLY_TRY(describe_ports(describer, node, out_node));
  return describe_attributes(describer, node, out_node);
}

static brolly_status_t describe_nodes(const brolly_describer_t* describer, const OrtGraph* graph,
                                      brolly_onnx_graph_t* out_graph) {
  brolly_ort_nodes_t sources = {0};
  brolly_onnx_node_t* nodes = NULL;
  BROLLY_TRY(brolly_list_nodes(describer, graph, &sources));
  BROLLY_TRY(brolly_describer_allocate(describer, sources.count, sizeof(*nodes), &nodes));
  for (size_t i = 0; i < sources.count; ++i) {
    BROLLY_TRY(brolly_describe_node(describer, sources.items[i], &nodes[i]));
  }
  out_graph->nodes = nodes;
  out_graph->node_count = sources.count;
  return NULL;
}

static brolly_status_t describe_subgraph(const brolly_describer_t* parent, const OrtGraph* graph,
                                         brolly_onnx_graph_t* out_graph) {
  brolly_describer_t describer = *parent;
  if (++describer.depth > BROLLY_MAX_SUBGRAPH_DEPTH) {
    return brolly_error(BROLLY_UNSUPPORTED, "its subgraphs nest more than %d deep",
                        BROLLY_MAX_SUBGRAPH_DEPTH);
  }
  brolly_ort_values_t inputs = {0};
  brolly_ort_values_t outputs = {0};
  READ_LIST(&describer, inputs, graph, Graph_GetNumInputs, Graph_GetInputs);
  READ_LIST(&describer, outputs, graph, Graph_GetNumOutputs, Graph_GetOutputs);
  BROLLY_TRY(describe_values(&describer, inputs, &out_graph->inputs, &out_graph->input_count));
  BROLLY_TRY(describe_values(&describer, outputs, &out_graph->outputs, &out_graph->output_count));
  return describe_nodes(&describer, graph, out_graph);
}

brolly_status_t brolly_describe_fused_graph(const brolly_describer_t* describer,
                                            const OrtGraph* graph, const OrtNode* fused_node,
                                            brolly_onnx_graph_t* out_graph) {
  brolly_onnx_node_t fused = {0};
  BROLLY_TRY(describe_ports(describer, fused_node, &fused));
  *out_graph = (brolly_onnx_graph_t){.inputs = fused.inputs,
                                     .input_count = fused.input_count,
                                     .outputs = fused.outputs,
                                     .output_count = fused.output_count};
  BROLLY_TRY(brolly_describe_model_path(describer, graph, &out_graph->model_path));
  return describe_nodes(describer, graph, out_graph);
}
