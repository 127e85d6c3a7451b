#include "src/graph/passes.h"

static brolly_status_t apply(brolly_graph_t* graph, brolly_rule_t* rule) {
  BROLLY_FOR_NODES(node, graph) BROLLY_TRY(rule(graph, node));
  return NULL;
}

brolly_status_t brolly_graph_optimise(brolly_graph_t* graph) {
  brolly_graph_prune(graph);
  // Until maps are chained, each is one operation whose operands are inputs 0 and 1.
  BROLLY_TRY(apply(graph, brolly_recognise_group_norm));
  BROLLY_TRY(apply(graph, brolly_keep_channels_last));
  BROLLY_TRY(apply(graph, brolly_fold_channel_scales));
  BROLLY_TRY(apply(graph, brolly_recognise_silu));
  BROLLY_TRY(apply(graph, brolly_recognise_gelu));
  BROLLY_TRY(apply(graph, brolly_fold_into_conv));
  BROLLY_TRY(apply(graph, brolly_recognise_norm));
  BROLLY_TRY(apply(graph, brolly_recognise_attention));
  BROLLY_TRY(apply(graph, brolly_delay_expansion));
  BROLLY_TRY(apply(graph, brolly_fold_into_reduction));
  BROLLY_TRY(apply(graph, brolly_fold_casts_into_norm));
  BROLLY_TRY(apply(graph, brolly_delay_norm));
  BROLLY_TRY(apply(graph, brolly_fold_into_attention));
  BROLLY_TRY(apply(graph, brolly_fold_into_product));
  BROLLY_TRY(apply(graph, brolly_merge_projections));
  BROLLY_TRY(apply(graph, brolly_fold_add_into_norm));
  BROLLY_TRY(apply(graph, brolly_fold_sandwich_into_product));
  BROLLY_TRY(brolly_fold_norms_into_products(graph));
  BROLLY_TRY(apply(graph, brolly_chain_maps));
  return brolly_tie_embeddings(graph);
}
