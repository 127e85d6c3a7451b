// Decides which of a graph's nodes the engine takes, and in which groups.
#ifndef BROLLY_EP_CAPABILITY_H_
#define BROLLY_EP_CAPABILITY_H_

#include "src/ep/ort.h"

typedef struct brolly_claim_policy_t {
  bool strict;         // a node that would be left to another provider is an error
  bool decoders_only;  // a graph with none of a decoder's own operators is left whole
  bool weighs_copies;  // nodes too few to pay for copies between devices are left
  // ORT's CPU provider will see a weight that AddInitializer replaced, so its nodes can be left.
  // Beside a GPU, the replacement may lie in the wrong memory for that, and the session is refused.
  bool leaves_overrides;
  const OrtSessionOptions* session;
} brolly_claim_policy_t;

// What a session has left to other providers. ORT offers the subgraphs one by one and the model's
// own graph last, and this adds them up for a single warning. A zeroed one is empty.
typedef struct brolly_fallback_t {
  size_t node_count;
  size_t left_count;
  char first_reason[512];
  bool is_complete;
  bool has_warned;
} brolly_fallback_t;

// Logs the reason for each node that it declines. Claims nothing when it fails.
brolly_status_t brolly_claim_supported_nodes(const brolly_ort_t* ort, const OrtLogger* logger,
                                             brolly_claim_policy_t policy, const OrtGraph* graph,
                                             OrtEpGraphSupportInfo* claims,
                                             brolly_fallback_t* fallback);

// If nodes were left: the error of strict mode, or else the warning, once the model's own graph has
// been offered. Call it from Compile: ORT may first ask about a graph whose functions it has yet to
// inline.
brolly_status_t brolly_report_fallback(const brolly_ort_t* ort, const OrtLogger* logger,
                                       bool strict, brolly_fallback_t* fallback);

// Claims one node, whatever it is, so that ORT goes on to call Compile.
brolly_status_t brolly_claim_any_node(const brolly_ort_t* ort, const OrtGraph* graph,
                                      OrtEpGraphSupportInfo* claims);

#endif  // BROLLY_EP_CAPABILITY_H_
