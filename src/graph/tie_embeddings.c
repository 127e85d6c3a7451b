// Makes an embedding read the packed weight of the head, where the two are the same matrix.
//
// The graph may say so with a Transpose of the head's weight. ORT usually folds that
// into a constant of its own first, and then only the bytes can tell.
#include "src/graph/constant.h"
#include "src/graph/passes.h"

// Bounds the comparisons in a graph with very many tables or products.
#define MAX_CANDIDATES 16

static brolly_status_t match_plain_table(const brolly_node_t* gather, const brolly_weight_t* weight,
                                         bool* out_tied) {
  const brolly_value_t* table = gather->inputs[0];
  const brolly_value_t* values = weight->parts[0].values;
  if (weight->format.bits || table->type != weight->format.type) return NULL;
  if (!weight->transposed) {
    *out_tied = table == values;
    return NULL;
  }
  const brolly_node_t* transpose = brolly_producer(table, BROLLY_OP_TRANSPOSE);
  if (brolly_is_matrix_transpose(transpose)) {
    *out_tied = transpose->inputs[0] == values;
    return NULL;
  }
  if (!table->is_constant || table->shape.rank != 2) return NULL;
  return brolly_constants_transposed(table, values, out_tied);
}

static brolly_status_t match_quantised_table(const brolly_node_t* gather,
                                             const brolly_weight_t* weight, bool* out_tied) {
  const brolly_table_params_t* table = &gather->params.table;
  const brolly_weight_format_t* format = &weight->format;
  const brolly_weight_part_t* part = &weight->parts[0];
  if (table->rows != format->n || table->width != format->k || table->bits != format->bits ||
      table->block != format->block || table->default_zero != 1 << (table->bits - 1) ||
      gather->outputs[0]->type != format->type) {
    return NULL;
  }
  const brolly_value_t* pairs[][2] = {
      {gather->inputs[BROLLY_TABLE_SCALES], part->scales},
      {gather->inputs[BROLLY_TABLE_ZERO_POINTS], part->zero_points},
      {gather->inputs[BROLLY_TABLE_VALUES], part->values},
  };
  *out_tied = true;
  for (int index = 0; index < 3 && *out_tied; ++index) {
    *out_tied = !pairs[index][0] || pairs[index][0]->is_constant;
    if (*out_tied) BROLLY_TRY(brolly_constants_equal(pairs[index][0], pairs[index][1], out_tied));
  }
  return NULL;
}

static brolly_status_t tie(brolly_graph_t* graph, brolly_node_t* node, brolly_weight_t* weight) {
  bool tied = false;
  if (node->op == BROLLY_OP_GATHER && node->params.gather.axis == 0) {
    BROLLY_TRY(match_plain_table(node, weight, &tied));
  } else if (node->op == BROLLY_OP_QUANTISED_GATHER) {
    BROLLY_TRY(match_quantised_table(node, weight, &tied));
  }
  if (!tied) return NULL;
  brolly_node_t lookup = {
      .op = BROLLY_OP_LOOKUP, .name = node->name, .inputs = {node->inputs[1]}, .weight = weight};
  brolly_graph_rewrite(graph, node, lookup);
  return NULL;
}

brolly_status_t brolly_tie_embeddings(brolly_graph_t* graph) {
  // Heads come last.
  brolly_weight_t* heads[MAX_CANDIDATES];
  int head_count = 0;
  for (brolly_node_t* node = graph->last; node && head_count < MAX_CANDIDATES;
       node = node->previous) {
    if (node->op == BROLLY_OP_PRODUCT && node->weight->part_count == 1 &&
        !brolly_is_transcoded(&node->weight->stored)) {
      heads[head_count++] = node->weight;
    }
  }
  BROLLY_FOR_NODES(node, graph) {
    for (int index = 0; index < head_count; ++index) BROLLY_TRY(tie(graph, node, heads[index]));
  }
  return NULL;
}
