// From a description to the IR.
#ifndef BROLLY_ONNX_IMPORT_H_
#define BROLLY_ONNX_IMPORT_H_

#include "src/graph/graph.h"
#include "src/onnx/description.h"

// The graph borrows the bytes of constants that are in memory. It is not yet optimised.
brolly_status_t brolly_onnx_import(const brolly_onnx_graph_t* description,
                                   brolly_graph_t** out_graph);

#endif  // BROLLY_ONNX_IMPORT_H_
