// Rewrites that hold for every shape. Each takes time linear in the graph.
#ifndef BROLLY_GRAPH_PASSES_H_
#define BROLLY_GRAPH_PASSES_H_

#include "src/graph/graph.h"

// Runs all the passes below, in the order in which they feed each other. BROLLY_DISABLE=fusion
// leaves only those on which a model's range and memory depend: tying, narrowing and widening.
brolly_status_t brolly_graph_optimise(brolly_graph_t* graph);

// A rule looks at one node and those that produce its inputs, and rewrites them if they match.
typedef brolly_status_t brolly_rule_t(brolly_graph_t* graph, brolly_node_t* node);

// fuse_maps.c
brolly_rule_t brolly_recognise_silu;
brolly_rule_t brolly_delay_expansion;
brolly_rule_t brolly_chain_maps;
brolly_rule_t brolly_fold_into_reduction;

// fuse_formulas.c
brolly_rule_t brolly_recognise_gelu;
brolly_rule_t brolly_recognise_norm;

// fuse_rotations.c
brolly_rule_t brolly_recognise_rotation;

// shrink_indices.c
brolly_rule_t brolly_shrink_indices;

// fuse_sdpa.c
brolly_rule_t brolly_recognise_attention;

// fuse_norms.c
brolly_rule_t brolly_fold_casts_into_norm;
brolly_rule_t brolly_delay_norm;
brolly_rule_t brolly_fold_add_into_norm;
brolly_rule_t brolly_fold_sandwich_into_product;

// fuse_attention.c
brolly_rule_t brolly_fold_into_attention;

// fuse_stateful.c
brolly_rule_t brolly_fold_into_stateful;

// merge_projections.c
brolly_rule_t brolly_merge_projections;

// fuse_products.c
brolly_rule_t brolly_fold_into_product;
brolly_status_t brolly_fold_norms_into_products(brolly_graph_t* graph);

// channels_last.c
brolly_rule_t brolly_keep_channels_last;

// fuse_channel_norms.c
brolly_rule_t brolly_recognise_group_norm;
brolly_rule_t brolly_fold_channel_scales;

// fuse_convs.c
brolly_rule_t brolly_fold_into_conv;

// fuse_integers.c
brolly_rule_t brolly_fold_into_integer_product;
brolly_rule_t brolly_fold_into_code_range;

// narrow.c
brolly_status_t brolly_narrow_floats(brolly_graph_t* graph);
// widen.c
brolly_status_t brolly_widen_intermediates(brolly_graph_t* graph);

// tie_embeddings.c
brolly_status_t brolly_tie_embeddings(brolly_graph_t* graph);

// For matching.

// The producer of `value` if it is an `op`, and `value` is its first output.
static inline brolly_node_t* brolly_producer(const brolly_value_t* value, brolly_op_t op) {
  brolly_node_t* producer = value ? value->producer : NULL;
  return producer && producer->op == op && producer->outputs[0] == value ? producer : NULL;
}

// Likewise, if nothing else uses `value`.
static inline brolly_node_t* brolly_sole_producer(const brolly_value_t* value, brolly_op_t op) {
  return value && value->uses == 1 ? brolly_producer(value, op) : NULL;
}

// Whether `node`, which may be NULL, is a map of just this operation.
static inline bool brolly_is_map(const brolly_node_t* node, brolly_map_op_t op) {
  return node && node->op == BROLLY_OP_MAP && node->params.map.step_count == 2 &&
         node->params.map.steps[1].op == op;
}

// Whether `node`, which may be NULL, is a map of just brolly_select_program.
static inline bool brolly_is_select(const brolly_node_t* node) {
  return node && node->op == BROLLY_OP_MAP && node->params.map.step_count == 4 &&
         node->params.map.steps[1].op == BROLLY_MAP_TEST;
}

// Whether `node`, which is NULL or a transpose, swaps the axes of a matrix.
static inline bool brolly_is_matrix_transpose(const brolly_node_t* node) {
  return node && (node->params.transpose.rank == 0 ||
                  (node->params.transpose.rank == 2 && node->params.transpose.permutation[0] == 1));
}

// Whether `value` is a reshape or a transpose.
static inline bool brolly_is_regrouping(const brolly_value_t* value) {
  return brolly_producer(value, BROLLY_OP_RESHAPE) || brolly_producer(value, BROLLY_OP_TRANSPOSE);
}

static inline bool brolly_is_constant_vector(const brolly_value_t* value, int64_t length) {
  return value->is_constant && value->shape.rank == 1 && value->shape.dims[0] == length;
}

// Brings a map's program up to date with the types of its first operand and its result.
static inline void brolly_retype_map(brolly_node_t* map) {
  brolly_map_program_t* program = &map->params.map;
  program->steps[0].type = (uint8_t)map->inputs[program->steps[0].operand]->type;
  program->steps[program->step_count - 1].type = (uint8_t)map->outputs[0]->type;
}

// The type that a product of this type will have once the graph has been narrowed.
static inline brolly_type_t brolly_final_type(const brolly_graph_t* graph, brolly_type_t type) {
  return type == BROLLY_TYPE_F32 && graph->narrow_type ? graph->narrow_type : type;
}

// The activation that `map` is, applied after `before` to a tensor of at least that rank; none if
// the two are not one.
brolly_activation_t brolly_join_activation(brolly_activation_t before, const brolly_node_t* map,
                                           int rank);

// The factor on the sums of a product of any kind, in which 0 stands for 1.
static inline float* brolly_scale_of_product(brolly_node_t* product) {
  if (product->op == BROLLY_OP_INTEGER_MATMUL) return &product->params.integer.scale;
  return product->op == BROLLY_OP_PRODUCT ? &product->params.product.scale
                                          : &product->params.matmul.scale;
}

// Whether two products have the same input, and weights that differ at most in their rows.
bool brolly_are_sibling_products(const brolly_node_t* a, const brolly_node_t* b);

#endif  // BROLLY_GRAPH_PASSES_H_
