// Serves ModelCompiler and ep.context_enable, which save a model for later sessions to open.
//
// We have nothing to cache, so the saved model should keep its nodes. But ORT writes none unless a
// provider compiles something. So we take one node, and hand back its copy as the compiled form.
#ifndef BROLLY_EP_SAVED_MODEL_H_
#define BROLLY_EP_SAVED_MODEL_H_

#include "src/ep/ort.h"

// Claims nothing if the graph has no node that will do.
brolly_status_t brolly_claim_node_to_save(const brolly_ort_t* ort, const OrtGraph* graph,
                                          OrtEpGraphSupportInfo* claims);

// `graph` holds the claimed node. ORT takes the copy.
brolly_status_t brolly_copy_node_to_save(const brolly_ort_t* ort, const OrtGraph* graph,
                                         const OrtNode* fused_node, OrtNode** out_copy);

#endif  // BROLLY_EP_SAVED_MODEL_H_
