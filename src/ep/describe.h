// Copies ONNX Runtime's graph objects into the plain descriptions that the engine reads.
//
// A description lives in the arena, and borrows names and in-memory weights from the OrtGraph.
// Weights in files are described by their place alone, so that ORT never reads them.
#ifndef BROLLY_EP_DESCRIBE_H_
#define BROLLY_EP_DESCRIBE_H_

#include "src/base/arena.h"
#include "src/ep/ort.h"
#include "src/onnx/description.h"

typedef struct brolly_describer_t {
  const brolly_ort_t* ort;
  brolly_arena_t* arena;
  int depth;  // of the subgraph being described; starts at 0
} brolly_describer_t;

typedef struct brolly_ort_nodes_t {
  const OrtNode** items;  // in topological order
  size_t count;
} brolly_ort_nodes_t;

typedef struct brolly_ort_values_t {
  const OrtValueInfo** items;  // NULL for an optional one that is left out
  size_t count;
} brolly_ort_values_t;

// Zeroed memory from the arena.
brolly_status_t brolly_describer_allocate(const brolly_describer_t* describer, size_t count,
                                          size_t size, void* out_pointer);

// A copy in the arena, with a NUL after it.
brolly_status_t brolly_describer_copy(const brolly_describer_t* describer, const void* bytes,
                                      size_t size, const char** out_copy);

// A copy in the arena, in UTF-8. Empty for a model that was loaded from memory.
brolly_status_t brolly_describe_model_path(const brolly_describer_t* describer,
                                           const OrtGraph* graph, const char** out_path);

brolly_status_t brolly_list_nodes(const brolly_describer_t* describer, const OrtGraph* graph,
                                  brolly_ort_nodes_t* out_nodes);

// The node's inputs, followed by the values that its subgraphs capture.
brolly_status_t brolly_list_operands(const brolly_describer_t* describer, const OrtNode* node,
                                     brolly_ort_values_t* out_values);

brolly_status_t brolly_list_outputs(const brolly_describer_t* describer, const OrtNode* node,
                                    brolly_ort_values_t* out_values);

brolly_status_t brolly_describe_node(const brolly_describer_t* describer, const OrtNode* node,
                                     brolly_onnx_node_t* out_node);

// Inputs and outputs are in the order of `fused_node`, which is the order of a run's tensors.
brolly_status_t brolly_describe_fused_graph(const brolly_describer_t* describer,
                                            const OrtGraph* graph, const OrtNode* fused_node,
                                            brolly_onnx_graph_t* out_graph);

#endif  // BROLLY_EP_DESCRIBE_H_
