#include "src/plan/folding.h"

#include <stdlib.h>

#include "src/graph/constant.h"
#include "src/prims/core/simple.h"

// A result may have more elements than its operands only up to here,
#define MAX_GROWN_ELEMENTS (1 << 16)
// and more than twice their bytes only up to here.
#define MAX_GROWN_BYTES (INT64_C(16) << 20)
// The host holds all results until the model is loaded.
#define MAX_FOLDED_BYTES (INT64_C(1) << 30)

typedef struct evaluation_t {
  brolly_call_t call;
  brolly_tensor_t inputs[BROLLY_MAX_NODE_INPUTS];
  brolly_tensor_t result;
  brolly_fault_t fault;
  brolly_arena_t memory;
  brolly_launch_list_t launches;
} evaluation_t;

static bool is_quantised_matrix(const brolly_node_t* node) {
  return node->op == BROLLY_OP_QUANTISE && !brolly_type_is_float(node->inputs[0]->type) &&
         (node->inputs[0]->shape.rank == 2 || node->params.quantise.nibble_rank == 2);
}

static bool dequantises_filter(const brolly_node_t* node) {
  return node->op == BROLLY_OP_QUANTISE && brolly_type_size(node->inputs[0]->type) == 1 &&
         node->inputs[0]->shape.rank > 2;
}

static bool transposes_large_matrix(const brolly_node_t* node) {
  const brolly_shape_t* shape = &node->inputs[0]->shape;
  return node->op == BROLLY_OP_TRANSPOSE && shape->rank == 2 &&
         brolly_shape_count(shape) > MAX_GROWN_ELEMENTS;
}

static bool can_fold(const brolly_node_t* node, brolly_folding_t folding) {
  // A run finds the branches of an If by its selections.
  if (node->op == BROLLY_OP_SELECT || node->outputs[1]) return false;
  if (node->op == BROLLY_OP_DRAW) return false;
  if (!brolly_primitive(node->op)->runs_on_host && node->op != BROLLY_OP_QUANTISE) return false;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    if (node->inputs[slot] && !node->inputs[slot]->is_constant) return false;
  }
  // Such matrices are most of a model, which must stay as small as its author made it.
  if (is_quantised_matrix(node)) return false;
  return folding == BROLLY_FOLD_ALL || !(transposes_large_matrix(node) || dequantises_filter(node));
}

// Copies either the inputs that kernels read, or those on which the shape depends.
static brolly_status_t read_inputs(evaluation_t* evaluation, bool for_kernels) {
  const brolly_node_t* node = evaluation->call.node;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    const brolly_value_t* value = node->inputs[slot];
    if (!value) continue;
    brolly_role_t role = brolly_input_role(node, slot);
    bool is_data = role == BROLLY_ROLE_DATA || role == BROLLY_ROLE_STRIDED;
    if (role == BROLLY_ROLE_SHAPE || is_data != for_kernels) continue;
    void* data = brolly_arena_allocate(&evaluation->memory, value->constant.bytes, 1);
    if (!data) return brolly_out_of_host_memory();
    evaluation->inputs[slot].data = data;
    BROLLY_TRY(brolly_constant_read(value, 0, value->constant.bytes, data));
  }
  return NULL;
}

static bool is_small_enough(const brolly_graph_t* graph, const evaluation_t* evaluation) {
  int64_t count = 0;
  int64_t bytes = 0;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    if (!evaluation->call.inputs[slot]) continue;
    count += evaluation->inputs[slot].count;
    bytes += brolly_tensor_bytes(&evaluation->inputs[slot]);
  }
  int64_t needed = brolly_tensor_bytes(&evaluation->result);
  return (evaluation->result.count <= MAX_GROWN_ELEMENTS || evaluation->result.count <= count) &&
         (needed <= MAX_GROWN_BYTES || needed <= 2 * bytes) &&
         needed <= MAX_FOLDED_BYTES - graph->folded_bytes;
}

static bool succeeded(brolly_status_t status) {
  bool is_success = status == NULL;
  brolly_status_free(status);
  return is_success;
}

static brolly_status_t compute(brolly_graph_t* graph, brolly_node_t* node,
                               evaluation_t* evaluation) {
  brolly_tensor_t* result = &evaluation->result;
  size_t bytes = (size_t)brolly_tensor_bytes(result);
  result->data = brolly_arena_allocate(&graph->until_loaded, bytes, 1);
  if (!result->data) return brolly_out_of_host_memory();
  graph->folded_bytes += (int64_t)bytes;
  if (bytes) {
    BROLLY_TRY(read_inputs(evaluation, true));
    brolly_emitter_t emitter = {.target = &brolly_host_target, .list = &evaluation->launches};
    if (!succeeded(brolly_primitive(node->op)->emit(&emitter, &evaluation->call)) ||
        emitter.scratch_bytes) {
      return NULL;
    }
    brolly_run_on_host(&evaluation->launches);
    if (evaluation->fault.kind != BROLLY_FAULT_NONE) return NULL;
  }
  brolly_graph_make_constant(graph, node, &result->shape,
                             (brolly_constant_t){result->data, .bytes = bytes});
  return NULL;
}

static brolly_status_t fold(brolly_graph_t* graph, brolly_node_t* node, evaluation_t* evaluation) {
  brolly_tensor_t* result = &evaluation->result;
  result->type = node->outputs[0]->type;
  evaluation->call = (brolly_call_t){node, {result}, .fault = {&evaluation->fault}};
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    const brolly_value_t* value = node->inputs[slot];
    if (!value) continue;
    evaluation->inputs[slot] = (brolly_tensor_t){
        .count = brolly_shape_count(&value->shape), .type = value->type, .shape = value->shape};
    evaluation->call.inputs[slot] = &evaluation->inputs[slot];
  }
  BROLLY_TRY(read_inputs(evaluation, false));
  if (!succeeded(brolly_primitive(node->op)->infer(&evaluation->call))) return NULL;
  result->count = brolly_shape_count(&result->shape);
  if (result->count < 0) return NULL;
  if (node->op == BROLLY_OP_RESHAPE) {
    // The bytes stay where they are, also in a file.
    brolly_graph_make_constant(graph, node, &result->shape, node->inputs[0]->constant);
    return NULL;
  }
  return is_small_enough(graph, evaluation) ? compute(graph, node, evaluation) : NULL;
}

static brolly_status_t fold_node(brolly_graph_t* graph, brolly_node_t* node,
                                 brolly_folding_t folding) {
  if (!can_fold(node, folding)) return NULL;
  evaluation_t evaluation = {0};
  brolly_status_t status = fold(graph, node, &evaluation);
  brolly_arena_clear(&evaluation.memory);
  free(evaluation.launches.launches);
  return status;
}

brolly_status_t brolly_fold_constants(brolly_graph_t* graph, const brolly_node_t* after,
                                      brolly_folding_t folding) {
  for (brolly_node_t* node = after ? after->next : graph->first; node; node = node->next) {
    BROLLY_TRY(fold_node(graph, node, folding));
  }
  return NULL;
}

brolly_status_t brolly_fold_dequantised(brolly_graph_t* graph, const brolly_value_t* value) {
  brolly_node_t* node = value->producer;
  return node && dequantises_filter(node) ? fold_node(graph, node, BROLLY_FOLD_ALL) : NULL;
}
