// From ONNX nodes to a model on a device.
#ifndef BROLLY_ONNX_COMPILE_H_
#define BROLLY_ONNX_COMPILE_H_

#include "src/base/arena.h"
#include "src/onnx/description.h"
#include "src/plan/model.h"

// What messages call the node: "Add node 'sum'". NULL if memory has run out.
const char* brolly_onnx_label(brolly_arena_t* arena, const brolly_onnx_node_t* node);

// Lowers the node alone, so the answer cannot differ from that of compiling it. It is the same for
// every device. `model_path` is as in brolly_onnx_graph_t; weights are not read.
//
// NULL: brolly takes the node. BROLLY_UNSUPPORTED: it declines, and the message says why. Any other
// code: the node is malformed, and compiling it gives the same error with the node's name.
brolly_status_t brolly_onnx_check_node(const brolly_onnx_node_t* node, const char* model_path);

// Loads the weights and returns once they are on the device. The model retains the device and the
// workspace, which may be NULL for one of its own.
brolly_status_t brolly_onnx_compile(const brolly_onnx_graph_t* graph, brolly_device_t* device,
                                    brolly_workspace_t* workspace, brolly_model_t** out_model);

#endif  // BROLLY_ONNX_COMPILE_H_
