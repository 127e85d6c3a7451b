// Decides which of a graph's nodes the engine takes, and in which groups.
#ifndef BROLLY_EP_CAPABILITY_H_
#define BROLLY_EP_CAPABILITY_H_

#include "src/ep/ort.h"

typedef struct brolly_claim_policy_t {
  bool strict;         // a node that would be left to another provider is an error
  bool decoders_only;  // a graph with none of a decoder's own operators is left whole
} brolly_claim_policy_t;

// Logs the reason for each node that it declines. Claims nothing when it fails.
brolly_status_t brolly_claim_supported_nodes(const brolly_ort_t* ort, const OrtLogger* logger,
                                             brolly_claim_policy_t policy, const OrtGraph* graph,
                                             OrtEpGraphSupportInfo* claims);

// Claims one node, whatever it is, so that ORT goes on to call Compile.
brolly_status_t brolly_claim_any_node(const brolly_ort_t* ort, const OrtGraph* graph,
                                      OrtEpGraphSupportInfo* claims);

#endif  // BROLLY_EP_CAPABILITY_H_
