// Nodes that ONNX Runtime's CPU provider accepts, and then computes wrongly with no error.
#ifndef BROLLY_ONNX_MISREAD_H_
#define BROLLY_ONNX_MISREAD_H_

#include "src/base/status.h"
#include "src/onnx/description.h"

// Consumes `status`. If that declines such a node, the result is an error that fails the session
// instead. Any other status is passed on.
brolly_status_t brolly_forbid_misreading(const brolly_onnx_node_t* node, brolly_status_t status);

#endif  // BROLLY_ONNX_MISREAD_H_
