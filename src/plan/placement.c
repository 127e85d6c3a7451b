#include "src/plan/placement.h"

#include <stdlib.h>

#include "src/graph/constant.h"
#include "src/prims/core/primitive.h"

// The longest constant that counts as an operand of shape arithmetic.
#define MAX_HOST_CONSTANT 64

typedef struct placer_t {
  brolly_graph_t* graph;
  brolly_value_t** twins;  // by index: a value's copy on the other side
} placer_t;

static bool is_data(brolly_role_t role) {
  return role == BROLLY_ROLE_DATA || role == BROLLY_ROLE_STRIDED;
}

static bool is_known_to_host(const brolly_value_t* value) {
  return value->on_host || (value->is_constant && value->shape.rank <= 1 &&
                            brolly_shape_count(&value->shape) <= MAX_HOST_CONSTANT);
}

static bool belongs_on_host(const brolly_node_t* node) {
  const brolly_primitive_t* primitive = brolly_primitive(node->op);
  int64_t count = brolly_shape_count(&node->outputs[0]->shape);
  if (!primitive->runs_on_host) return false;
  if (primitive->grows && (count < 0 || count > MAX_HOST_CONSTANT)) return false;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    const brolly_value_t* input = node->inputs[slot];
    if (input && is_data(brolly_input_role(node, slot)) && !is_known_to_host(input)) return false;
  }
  return true;
}

static brolly_status_t copy_constant_to_host(brolly_graph_t* graph, const brolly_value_t* value,
                                             brolly_value_t** out_twin) {
  void* data;
  int64_t count = brolly_shape_count(&value->shape);
  BROLLY_TRY(brolly_constant_create(graph, value->type, count, out_twin, &data));
  (*out_twin)->shape = value->shape;
  return brolly_constant_read(value, 0, value->constant.bytes, data);
}

static brolly_status_t move_input(placer_t* placer, brolly_node_t* node, int slot) {
  brolly_value_t* value = node->inputs[slot];
  brolly_value_t** twin = &placer->twins[value->index];
  if (!*twin) {
    brolly_node_t carrier = {.op = value->on_host ? BROLLY_OP_UPLOAD : BROLLY_OP_FETCH,
                             .name = node->name,
                             .inputs = {value}};
    BROLLY_TRY(value->is_constant
                   ? copy_constant_to_host(placer->graph, value, twin)
                   : brolly_graph_compute(placer->graph, node, carrier, value->type, twin));
    (*twin)->name = value->name;
    (*twin)->on_host = !value->on_host;
  }
  brolly_graph_set_input(placer->graph, node, slot, *twin);
  return NULL;
}

static brolly_status_t place_nodes(placer_t* placer) {
  BROLLY_FOR_NODES(node, placer->graph) {
    bool on_host = belongs_on_host(node);
    node->outputs[0]->on_host = on_host;
    for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
      if (!node->inputs[slot]) continue;
      brolly_role_t role = brolly_input_role(node, slot);
      if (role != BROLLY_ROLE_SHAPE && node->inputs[slot]->on_host != (on_host || !is_data(role))) {
        BROLLY_TRY(move_input(placer, node, slot));
      }
    }
  }
  return NULL;
}

static brolly_status_t place_outputs(brolly_graph_t* graph) {
  for (size_t index = 0; index < graph->output_count; ++index) {
    brolly_value_t* value = graph->outputs[index];
    if (!value->producer || value->on_host || value->is_output) {
      brolly_node_t copy = {.op = value->on_host ? BROLLY_OP_UPLOAD : BROLLY_OP_RESHAPE,
                            .name = value->name,
                            .inputs = {value},
                            .params.reshape = BROLLY_RESHAPE_IDENTITY};
      BROLLY_TRY(brolly_graph_compute(graph, NULL, copy, value->type, &graph->outputs[index]));
      --value->uses;
      ++graph->outputs[index]->uses;
    }
    graph->outputs[index]->is_output = true;
  }
  return NULL;
}

brolly_status_t brolly_place(brolly_graph_t* graph) {
  placer_t placer = {graph, calloc((size_t)graph->value_count + 1, sizeof(brolly_value_t*))};
  if (!placer.twins) return brolly_out_of_host_memory();
  brolly_status_t status = place_nodes(&placer);
  free(placer.twins);
  return status ? status : place_outputs(graph);
}
