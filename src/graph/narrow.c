// Gives a float32 graph the 16-bit type that the user asks for. Its inputs and outputs keep theirs.
//
// This comes after fusion, so no cast can hide a pattern, and before maps are chained, so most
// casts join a map. narrow_choice.h says which values change.
#include <stdlib.h>

#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/graph/narrow_choice.h"
#include "src/graph/narrow_rules.h"
#include "src/graph/passes.h"

// A smaller constant of a map stays in the cache, and may as well keep all its bits.
#define MAX_WIDE_CONSTANT_BYTES (1 << 18)

typedef struct narrower_t {
  brolly_graph_t* graph;
  brolly_narrow_choice_t* choices;
  brolly_value_t** twins;  // by index: a value in the other type
} narrower_t;

static brolly_status_t narrow_constant(brolly_graph_t* graph, const brolly_value_t* value,
                                       brolly_value_t** out_twin) {
  BROLLY_TRY(brolly_constant_narrow(graph, value, graph->narrow_type, out_twin));
  if (!value->packing) return NULL;
  brolly_packing_t* packing = brolly_graph_allocate(graph, 1, sizeof(*packing));
  if (!packing) return brolly_out_of_host_memory();
  *packing = *value->packing;
  packing->filter.type = graph->narrow_type;
  (*out_twin)->packing = packing;
  return NULL;
}

// `reader` is NULL for an output of the graph, or for a weight.
static brolly_status_t find_twin(const narrower_t* narrower, brolly_node_t* reader,
                                 brolly_value_t* value, brolly_value_t** out_twin) {
  brolly_graph_t* graph = narrower->graph;
  brolly_value_t** twin = &narrower->twins[value->index];
  if (!*twin && value->is_constant) BROLLY_TRY(narrow_constant(graph, value, twin));
  if (!*twin) {
    brolly_narrow_choice_t choice = narrower->choices[value->index];
    brolly_type_t type = choice.is_narrow ? BROLLY_TYPE_F32 : graph->narrow_type;
    brolly_node_t cast = {
        .op = BROLLY_OP_MAP,
        .name = (reader ? reader : value->producer)->name,
        .inputs = {value},
        .params.map = !choice.is_narrow && choice.may_overflow
                          ? brolly_saturating_program(type)
                          : brolly_map_program(BROLLY_MAP_CAST, value->type, type)};
    BROLLY_TRY(brolly_graph_compute(graph, reader, cast, type, twin));
    (*twin)->name = value->name;
    (*twin)->shape = value->shape;
  }
  *out_twin = *twin;
  return NULL;
}

static brolly_status_t narrow_weight(const narrower_t* narrower, brolly_weight_t** own) {
  if (!*own) return NULL;
  brolly_weight_t weight = **own;
  brolly_type_t* types[] = {&weight.format.type, &weight.stored.scale_type,
                            &weight.stored.zero_type};
  for (size_t at = 0; at < BROLLY_COUNT_OF(types); ++at) {
    if (*types[at] == BROLLY_TYPE_F32) *types[at] = narrower->graph->narrow_type;
  }
  for (int index = 0; index < weight.part_count; ++index) {
    brolly_weight_part_t* part = &weight.parts[index];
    brolly_value_t** tensors[] = {&part->values, &part->scales, &part->zero_points};
    for (size_t at = 0; at < BROLLY_COUNT_OF(tensors); ++at) {
      if (!*tensors[at] || (*tensors[at])->type != BROLLY_TYPE_F32) continue;
      BROLLY_TRY(find_twin(narrower, NULL, *tensors[at], tensors[at]));
    }
  }
  return brolly_graph_intern_weight(narrower->graph, &weight, own);
}

static brolly_status_t narrow_node(const narrower_t* narrower, brolly_node_t* node) {
  brolly_graph_t* graph = narrower->graph;
  brolly_narrow_rule_t rule = brolly_narrow_rule(node);
  bool is_narrow = narrower->choices[node->outputs[0]->index].is_narrow;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    brolly_value_t* input = node->inputs[slot];
    if (!input) continue;
    bool has_narrow = narrower->choices[input->index].is_narrow;
    bool wants_narrow = is_narrow && rule.alike >> slot & 1;
    if (rule.any >> slot & 1) {
      wants_narrow = has_narrow || (is_narrow && input->is_constant &&
                                    input->constant.bytes > MAX_WIDE_CONSTANT_BYTES);
    }
    if (wants_narrow == has_narrow || (!has_narrow && input->type != BROLLY_TYPE_F32)) continue;
    BROLLY_TRY(find_twin(narrower, node, input, &input));
    brolly_graph_set_input(graph, node, slot, input);
  }
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    brolly_value_t* output = node->outputs[slot];
    if (output && narrower->choices[output->index].is_narrow) output->type = graph->narrow_type;
  }
  if (node->op == BROLLY_OP_MAP) brolly_retype_map(node);
  if (!is_narrow) return NULL;
  if (node->op == BROLLY_OP_CONV) node->params.conv.filter.type = graph->narrow_type;
  BROLLY_TRY(narrow_weight(narrower, &node->weight));
  return narrow_weight(narrower, &node->second_weight);
}

static brolly_status_t narrow_nodes(const narrower_t* narrower) {
  brolly_graph_t* graph = narrower->graph;
  BROLLY_FOR_NODES(node, graph) BROLLY_TRY(narrow_node(narrower, node));
  for (size_t index = 0; index < graph->output_count; ++index) {
    brolly_value_t* value = graph->outputs[index];
    if (!narrower->choices[value->index].is_narrow) continue;
    BROLLY_TRY(find_twin(narrower, NULL, value, &graph->outputs[index]));
    --value->uses;
    ++graph->outputs[index]->uses;
  }
  return NULL;
}

// What such a graph leaves in float32, its author has left so on purpose.
static bool has_16_bit_products(const brolly_graph_t* graph) {
  BROLLY_FOR_NODES(node, graph) {
    brolly_type_t type = node->outputs[0]->type;
    bool is_16_bit = type == BROLLY_TYPE_F16 || type == BROLLY_TYPE_BF16;
    if (is_16_bit && brolly_narrow_rule(node).kind == BROLLY_NARROW_PRODUCT) return true;
  }
  return false;
}

brolly_status_t brolly_narrow_floats(brolly_graph_t* graph) {
  if (!graph->narrow_type || has_16_bit_products(graph)) return NULL;
  narrower_t narrower = {graph};
  brolly_status_t status = brolly_choose_narrow_values(graph, &narrower.choices);
  narrower.twins = calloc((size_t)graph->value_count + 1, sizeof(brolly_value_t*));
  if (!status) status = narrower.twins ? narrow_nodes(&narrower) : brolly_out_of_host_memory();
  free(narrower.twins);
  free(narrower.choices);
  return status;
}
