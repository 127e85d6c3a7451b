#include "src/graph/passes.h"

#include "src/base/features.h"

static brolly_status_t apply(brolly_graph_t* graph, brolly_rule_t* rule) {
  BROLLY_FOR_NODES(node, graph) BROLLY_TRY(rule(graph, node));
  return NULL;
}

// Until maps are chained, each is one operation whose operands are inputs 0 and 1.
static brolly_status_t fuse(brolly_graph_t* graph) {
  BROLLY_TRY(apply(graph, brolly_recognise_group_norm));
  BROLLY_TRY(apply(graph, brolly_keep_channels_last));
  BROLLY_TRY(apply(graph, brolly_fold_channel_scales));
  BROLLY_TRY(apply(graph, brolly_recognise_silu));
  BROLLY_TRY(apply(graph, brolly_recognise_gelu));
  BROLLY_TRY(apply(graph, brolly_fold_into_conv));
  BROLLY_TRY(apply(graph, brolly_fold_into_integer_product));
  BROLLY_TRY(apply(graph, brolly_recognise_norm));
  BROLLY_TRY(apply(graph, brolly_recognise_rotation));
  BROLLY_TRY(apply(graph, brolly_recognise_attention));
  BROLLY_TRY(apply(graph, brolly_delay_expansion));
  BROLLY_TRY(apply(graph, brolly_shrink_indices));
  BROLLY_TRY(apply(graph, brolly_fold_into_reduction));
  BROLLY_TRY(apply(graph, brolly_fold_casts_into_norm));
  BROLLY_TRY(apply(graph, brolly_delay_norm));
  BROLLY_TRY(apply(graph, brolly_fold_into_attention));
  BROLLY_TRY(apply(graph, brolly_fold_into_stateful));
  BROLLY_TRY(apply(graph, brolly_fold_into_product));
  BROLLY_TRY(apply(graph, brolly_merge_projections));
  BROLLY_TRY(apply(graph, brolly_fold_into_code_range));
  BROLLY_TRY(apply(graph, brolly_fold_add_into_norm));
  BROLLY_TRY(apply(graph, brolly_fold_sandwich_into_product));
  return brolly_fold_norms_into_products(graph);
}

brolly_status_t brolly_graph_optimise(brolly_graph_t* graph) {
  uint32_t disabled;
  BROLLY_TRY(brolly_disabled_features(&disabled));
  bool fuses = !(disabled & BROLLY_FEATURE_FUSION);
  brolly_graph_prune(graph);
  if (fuses) BROLLY_TRY(fuse(graph));
  BROLLY_TRY(brolly_tie_embeddings(graph));
  BROLLY_TRY(brolly_narrow_floats(graph));
  BROLLY_TRY(brolly_widen_intermediates(graph));
  return fuses ? apply(graph, brolly_chain_maps) : NULL;
}
