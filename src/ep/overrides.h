// Finds the weights that an application has replaced through AddInitializer.
//
// ORT shows a plugin the model's own values for those, and the replacements not at all.
#ifndef BROLLY_EP_OVERRIDES_H_
#define BROLLY_EP_OVERRIDES_H_

#include "src/ep/ort.h"
#include "src/onnx/description.h"

// Gives the name of such a weight that the node or its subgraphs read, or NULL.
brolly_status_t brolly_find_override(const brolly_ort_t* ort, const OrtSessionOptions* session,
                                     const brolly_onnx_node_t* node, const char** out_name);

#endif  // BROLLY_EP_OVERRIDES_H_
