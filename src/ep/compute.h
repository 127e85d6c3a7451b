// A fused node: compiles its graph, and runs it on ORT's tensors.
#ifndef BROLLY_EP_COMPUTE_H_
#define BROLLY_EP_COMPUTE_H_

#include "src/ep/caller_work.h"
#include "src/ep/ort.h"
#include "src/ep/shared_device.h"

// `queue` serves the runs that ORT gives no stream. It and `ort` must outlive the result.
brolly_status_t brolly_compute_create(const brolly_ort_t* ort, brolly_shared_device_t* device,
                                      brolly_queue_t* queue, brolly_caller_stream_t caller,
                                      brolly_workspace_t* workspace, const OrtGraph* graph,
                                      const OrtNode* fused_node, OrtNodeComputeInfo** out_compute);

// Accepts NULL.
void brolly_compute_destroy(OrtNodeComputeInfo* base);

#endif  // BROLLY_EP_COMPUTE_H_
