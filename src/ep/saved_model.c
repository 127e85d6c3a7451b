#include "src/ep/saved_model.h"

#include <string.h>

#include "src/ep/describe.h"
#include "src/onnx/compile.h"

// ORT drops the weights of a node that we load them for, so this one must take its own as inputs.
static brolly_status_t can_be_saved(const brolly_describer_t* describer, const OrtNode* source,
                                    bool* out_answer) {
  const char* provider = NULL;
  brolly_onnx_node_t node = {0};
  brolly_onnx_value_t* inputs = NULL;
  *out_answer = false;
  BROLLY_TRY_ORT(describer->ort, Node_GetEpName(source, &provider));
  if (provider && *provider) return NULL;
  BROLLY_TRY(brolly_describe_node(describer, source, &node));
  for (size_t i = 0; i < node.attribute_count; ++i) {
    const brolly_onnx_attribute_t* attribute = &node.attributes[i];
    if (!attribute->count && !attribute->string) return NULL;
  }
  BROLLY_TRY(brolly_describer_allocate(describer, node.input_count, sizeof(*inputs), &inputs));
  for (size_t i = 0; i < node.input_count; ++i) {
    const brolly_onnx_value_t* input = &node.inputs[i];
    inputs[i] = (brolly_onnx_value_t){input->name, input->type, input->rank, input->dims};
  }
  node.inputs = inputs;
  brolly_status_t reason = brolly_onnx_check_node(&node, "");
  *out_answer = !reason;
  brolly_status_free(reason);
  return NULL;
}

static brolly_status_t claim_first(const brolly_describer_t* describer, const OrtGraph* graph,
                                   OrtEpGraphSupportInfo* claims) {
  const brolly_ort_t* ort = describer->ort;
  const OrtNode* parent = NULL;
  brolly_ort_nodes_t nodes = {0};
  BROLLY_TRY_ORT(ort, Graph_GetParentNode(graph, &parent));
  if (!parent) BROLLY_TRY(brolly_list_nodes(describer, graph, &nodes));
  for (size_t i = 0; i < nodes.count; ++i) {
    bool will_do = false;
    BROLLY_TRY(can_be_saved(describer, nodes.items[i], &will_do));
    if (!will_do) continue;
    OrtNodeFusionOptions options = {.ort_version_supported = ort->version};
    return brolly_status_from_ort(
        ort, ort->ep_api->EpGraphSupportInfo_AddNodesToFuse(claims, &nodes.items[i], 1, &options));
  }
  return NULL;
}

brolly_status_t brolly_claim_node_to_save(const brolly_ort_t* ort, const OrtGraph* graph,
                                          OrtEpGraphSupportInfo* claims) {
  brolly_arena_t arena = {0};
  brolly_status_t status = claim_first(&(brolly_describer_t){ort, &arena}, graph, claims);
  brolly_arena_clear(&arena);
  return status;
}

static brolly_status_t copy_attribute(const brolly_ort_t* ort,
                                      const brolly_onnx_attribute_t* source, OrtOpAttr** out_copy) {
  static const OrtOpAttrType types[] = {[BROLLY_ONNX_ATTRIBUTE_INT] = ORT_OP_ATTR_INT,
                                        [BROLLY_ONNX_ATTRIBUTE_INTS] = ORT_OP_ATTR_INTS,
                                        [BROLLY_ONNX_ATTRIBUTE_FLOAT] = ORT_OP_ATTR_FLOAT,
                                        [BROLLY_ONNX_ATTRIBUTE_FLOATS] = ORT_OP_ATTR_FLOATS,
                                        [BROLLY_ONNX_ATTRIBUTE_STRING] = ORT_OP_ATTR_STRING};
  const void* data = source->ints ? (const void*)source->ints : (const void*)source->floats;
  size_t count = source->string ? strlen(source->string) : source->count;
  BROLLY_TRY_ORT(ort, CreateOpAttr(source->name, source->string ? source->string : data, (int)count,
                                   types[source->kind], out_copy));
  return NULL;
}

static brolly_status_t list_names(const brolly_describer_t* describer,
                                  const brolly_onnx_value_t* values, size_t count,
                                  const char*** out_names) {
  BROLLY_TRY(brolly_describer_allocate(describer, count, sizeof(char*), (void*)out_names));
  for (size_t i = 0; i < count; ++i) (*out_names)[i] = values[i].name ? values[i].name : "";
  return NULL;
}

static brolly_status_t copy_node(const brolly_describer_t* describer, const OrtGraph* graph,
                                 const OrtNode* fused_node, OrtNode** out_copy) {
  const brolly_ort_t* ort = describer->ort;
  brolly_ort_nodes_t nodes = {0};
  brolly_onnx_node_t node = {0};
  const char **inputs = NULL, **outputs = NULL;
  OrtOpAttr** attributes = NULL;
  BROLLY_TRY(brolly_list_nodes(describer, graph, &nodes));
  BROLLY_TRY(brolly_describe_node(describer, nodes.items[0], &node));
  // ORT matches the two by name.
  BROLLY_TRY_ORT(ort, Node_GetName(fused_node, &node.name));
  BROLLY_TRY(list_names(describer, node.inputs, node.input_count, &inputs));
  BROLLY_TRY(list_names(describer, node.outputs, node.output_count, &outputs));
  BROLLY_TRY(
      brolly_describer_allocate(describer, node.attribute_count, sizeof(void*), &attributes));

  brolly_status_t status = NULL;
  for (size_t i = 0; !status && i < node.attribute_count; ++i) {
    status = copy_attribute(ort, &node.attributes[i], &attributes[i]);
  }
  if (!status) {
    status = brolly_status_from_ort(
        ort, ort->api->GetModelEditorApi()->CreateNode(node.op_type, node.domain, node.name, inputs,
                                                       node.input_count, outputs, node.output_count,
                                                       attributes, node.attribute_count, out_copy));
  }
  // CreateNode clears the entries that it takes.
  for (size_t i = 0; i < node.attribute_count; ++i) {
    if (attributes[i]) ort->api->ReleaseOpAttr(attributes[i]);
  }
  return status;
}

brolly_status_t brolly_copy_node_to_save(const brolly_ort_t* ort, const OrtGraph* graph,
                                         const OrtNode* fused_node, OrtNode** out_copy) {
  brolly_arena_t arena = {0};
  brolly_status_t status =
      copy_node(&(brolly_describer_t){ort, &arena}, graph, fused_node, out_copy);
  brolly_arena_clear(&arena);
  return status;
}
