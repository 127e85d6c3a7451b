// Keeps in fp32 the intermediate results that a 16-bit model cannot hold: the squares, sums and
// variances of a norm that it spells out, whatever the axes and the form.
//
// Maps and reductions compute in fp32 and take any float type, so a value that only they read needs
// no more than another type.
#include <stdlib.h>

#include "src/graph/passes.h"

typedef enum kind_t {
  KIND_DATA,
  KIND_STATISTIC,  // a sum or a mean, or a function of such alone
  KIND_SQUARE,     // or another power
  KIND_DIFFERENCE,
} kind_t;

typedef struct note_t {
  kind_t kind;
  int32_t takers;  // the uses that would take fp32
  bool is_summed;  // perhaps after it has been squared
} note_t;

// Any reduction whose result may outgrow its operands.
static bool is_sum(const brolly_node_t* node) {
  return node->op == BROLLY_OP_REDUCE && node->params.reduce.reduction != BROLLY_REDUCTION_MAX &&
         node->params.reduce.reduction != BROLLY_REDUCTION_MIN &&
         brolly_type_is_float(node->outputs[0]->type);
}

static bool is_view(const brolly_node_t* node) {
  return node->op == BROLLY_OP_RESHAPE || node->op == BROLLY_OP_TRANSPOSE ||
         node->op == BROLLY_OP_EXPAND;
}

static bool is_power(const brolly_node_t* node) {
  if (!brolly_is_map(node, BROLLY_MAP_MUL)) return brolly_is_map(node, BROLLY_MAP_POW);
  // An exporter may write the difference out twice.
  return node->inputs[0] == node->inputs[1] ||
         (brolly_is_map(node->inputs[0]->producer, BROLLY_MAP_SUB) &&
          brolly_is_map(node->inputs[1]->producer, BROLLY_MAP_SUB));
}

// A constant, a single number, or a count that has been turned into a float.
static bool is_parameter(const brolly_value_t* value) {
  return value->is_constant || brolly_shape_count(&value->shape) == 1 ||
         (brolly_is_map(value->producer, BROLLY_MAP_CAST) &&
          !brolly_type_is_float(value->producer->inputs[0]->type));
}

// Whether the map reads a value of this kind, and otherwise only parameters.
static bool is_function_of(const note_t* notes, const brolly_node_t* map, kind_t kind) {
  bool reads_one = false;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS && map->inputs[slot]; ++slot) {
    bool is_one = notes[map->inputs[slot]->index].kind == kind;
    if (!is_one && !is_parameter(map->inputs[slot])) return false;
    reads_one |= is_one;
  }
  return reads_one;
}

static kind_t classify(const note_t* notes, const brolly_node_t* node) {
  if (is_sum(node)) return KIND_STATISTIC;
  if (is_view(node)) return notes[node->inputs[0]->index].kind;
  // A cast that the model asks for must round.
  if (node->op != BROLLY_OP_MAP || !brolly_type_is_float(node->outputs[0]->type) ||
      brolly_is_map(node, BROLLY_MAP_CAST)) {
    return KIND_DATA;
  }
  if (is_function_of(notes, node, KIND_STATISTIC)) return KIND_STATISTIC;
  if (is_power(node) || is_function_of(notes, node, KIND_SQUARE)) return KIND_SQUARE;
  return brolly_is_map(node, BROLLY_MAP_SUB) ? KIND_DIFFERENCE : KIND_DATA;
}

// Tells the node's inputs what it takes. Its own readers have been heard.
static void hear(note_t* notes, const brolly_node_t* node) {
  const brolly_value_t* result = node->outputs[0];
  const note_t* own = &notes[result->index];
  bool takes = is_view(node)
                   ? own->takers == result->uses
                   : node->op == BROLLY_OP_MAP || node->op == BROLLY_OP_SHAPE || is_sum(node);
  bool sums = is_sum(node) || (own->is_summed && (is_view(node) || own->kind == KIND_SQUARE));
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    if (!node->inputs[slot]) continue;
    notes[node->inputs[slot]->index].takers += takes;
    notes[node->inputs[slot]->index].is_summed |= sums;
  }
}

static void retype(const note_t* notes, brolly_node_t* node) {
  brolly_value_t* result = node->outputs[0];
  const note_t* own = &notes[result->index];
  if (is_view(node)) {
    result->type = node->inputs[0]->type;
  } else if (own->takers == result->uses &&
             (own->kind == KIND_STATISTIC || (own->kind != KIND_DATA && own->is_summed))) {
    result->type = BROLLY_TYPE_F32;
  }
  if (node->op == BROLLY_OP_MAP) brolly_retype_map(node);
}

brolly_status_t brolly_widen_intermediates(brolly_graph_t* graph) {
  note_t* notes = calloc((size_t)graph->value_count + 1, sizeof(*notes));
  if (!notes) return brolly_out_of_host_memory();
  BROLLY_FOR_NODES(node, graph) notes[node->outputs[0]->index].kind = classify(notes, node);
  for (const brolly_node_t* node = graph->last; node; node = node->previous) hear(notes, node);
  BROLLY_FOR_NODES(node, graph) retype(notes, node);
  free(notes);
  return NULL;
}
