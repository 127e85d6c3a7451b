#include "src/ep/overrides.h"

typedef struct probe_t {
  const brolly_ort_t* ort;
  const OrtSessionOptions* session;
  OrtValue* tensor;  // any tensor will do
  const char* found;
} probe_t;

// No call lists the replacements, but AddInitializer refuses a name that it already has.
static brolly_status_t probe_values(probe_t* probe, const brolly_onnx_value_t* values,
                                    size_t count) {
  const brolly_ort_t* ort = probe->ort;
  for (size_t i = 0; i < count && !probe->found; ++i) {
    if (!values[i].is_constant) continue;
    OrtSessionOptions* copy = NULL;
    BROLLY_TRY_ORT(ort, CloneSessionOptions(probe->session, &copy));
    if (!brolly_ort_succeeded(ort, ort->api->AddInitializer(copy, values[i].name, probe->tensor))) {
      probe->found = values[i].name;
    }
    ort->api->ReleaseSessionOptions(copy);
  }
  return NULL;
}

static brolly_status_t probe_node(probe_t* probe, const brolly_onnx_node_t* node) {
  BROLLY_TRY(probe_values(probe, node->inputs, node->input_count));
  for (size_t i = 0; i < node->attribute_count; ++i) {
    const brolly_onnx_graph_t* graph = node->attributes[i].graph;
    if (!graph) continue;
    BROLLY_TRY(probe_values(probe, graph->outputs, graph->output_count));
    for (size_t k = 0; k < graph->node_count; ++k) BROLLY_TRY(probe_node(probe, &graph->nodes[k]));
  }
  return NULL;
}

brolly_status_t brolly_find_override(const brolly_ort_t* ort, const OrtSessionOptions* session,
                                     const brolly_onnx_node_t* node, const char** out_name) {
  probe_t probe = {ort, session};
  OrtMemoryInfo* host = NULL;
  float scalar = 0;
  BROLLY_TRY_ORT(ort, CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
  brolly_status_t status = brolly_status_from_ort(
      ort,
      ort->api->CreateTensorWithDataAsOrtValue(host, &scalar, sizeof(scalar), NULL, 0,
                                               ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &probe.tensor));
  if (!status) status = probe_node(&probe, node);
  if (probe.tensor) ort->api->ReleaseValue(probe.tensor);
  ort->api->ReleaseMemoryInfo(host);
  *out_name = probe.found;
  return status;
}
