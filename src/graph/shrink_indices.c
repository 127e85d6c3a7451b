// ONNX Runtime folds the expansion of constant indices over a batch. This undoes that, so that a
// gather reads one copy of them from the cache.
#include "src/graph/constant.h"
#include "src/graph/passes.h"

// Fewer stay in the cache anyway.
#define MIN_SHRUNK_BYTES (1 << 20)

static brolly_value_t bytes_of(const brolly_value_t* constant, size_t first, size_t bytes) {
  brolly_value_t part = *constant;
  if (part.constant.file) {
    part.constant.offset += first;
  } else {
    part.constant.data = (const char*)part.constant.data + first;
  }
  part.constant.bytes = bytes;
  return part;
}

brolly_status_t brolly_shrink_indices(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op != BROLLY_OP_INDEXED || node->params.indexed.by_tuples) return NULL;
  const brolly_value_t* indices = node->inputs[1];
  const brolly_shape_t* shape = &indices->shape;
  size_t bytes = indices->constant.bytes;
  if (!indices->is_constant || bytes < MIN_SHRUNK_BYTES || shape->dims[0] == 1) return NULL;
  size_t slice_bytes = bytes / (size_t)shape->dims[0];
  brolly_value_t earlier = bytes_of(indices, 0, bytes - slice_bytes);
  brolly_value_t later = bytes_of(indices, slice_bytes, bytes - slice_bytes);
  bool repeats;
  BROLLY_TRY(brolly_constants_equal(&earlier, &later, &repeats));
  if (!repeats) return NULL;

  brolly_node_t expand = {.op = BROLLY_OP_EXPAND, .name = node->name};
  BROLLY_TRY(brolly_constant_alias(graph, indices, &expand.inputs[0]));
  expand.inputs[0]->shape.dims[0] = 1;
  expand.inputs[0]->constant.bytes = slice_bytes;
  BROLLY_TRY(
      brolly_constant_from_integers(graph, shape->dims, (size_t)shape->rank, &expand.inputs[1]));
  brolly_value_t* expanded;
  BROLLY_TRY(brolly_graph_compute(graph, node, expand, indices->type, &expanded));
  brolly_graph_set_input(graph, node, 1, expanded);
  return NULL;
}
