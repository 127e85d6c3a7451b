// Recognises x * cos + concat(-x[cut:], x[:cut]) * sin, and the casts around it.
#include "src/graph/constant.h"
#include "src/graph/dims.h"
#include "src/graph/match.h"

enum { SLICE_STARTS = 1, SLICE_ENDS, SLICE_AXES, SLICE_STEPS };

static bool is_last_axis(int64_t axis, const brolly_value_t* x) {
  return axis == -1 || (axis >= 0 && axis == brolly_known_rank(x) - 1);
}

static bool equals(const brolly_value_t* value, int64_t wanted) {
  int64_t number;
  return brolly_constant_integers(value, 1, &number) && number == wanted;
}

// The node that takes `part` from the last axis of `x`, with a step of one; or NULL.
static const brolly_node_t* find_slice(const brolly_value_t* part, const brolly_value_t* x) {
  const brolly_node_t* slice = brolly_producer(part, BROLLY_OP_SLICE);
  int64_t axis;
  bool fits = slice && slice->inputs[0] == x &&
              brolly_constant_integers(slice->inputs[SLICE_AXES], 1, &axis) &&
              is_last_axis(axis, x) &&
              (!slice->inputs[SLICE_STEPS] || equals(slice->inputs[SLICE_STEPS], 1));
  return fits ? slice : NULL;
}

// Where two slices meet that together make up x, or NULL.
static brolly_value_t* find_slices_cut(const brolly_value_t* low, const brolly_value_t* high,
                                       const brolly_value_t* x) {
  const brolly_node_t* first = find_slice(low, x);
  const brolly_node_t* second = find_slice(high, x);
  int64_t end;
  if (!first || !second || !equals(first->inputs[SLICE_STARTS], 0) ||
      !brolly_constant_integers(second->inputs[SLICE_ENDS], 1, &end)) {
    return NULL;
  }
  int64_t length = x->shape.rank > 0 ? brolly_shape_last(&x->shape) : BROLLY_UNKNOWN;
  if (end < (length < 0 ? BROLLY_MAX_ELEMENTS : length)) return NULL;
  brolly_value_t* cut = first->inputs[SLICE_ENDS];
  const brolly_value_t* start = second->inputs[SLICE_STARTS];
  int64_t number;
  bool meet = cut == start || (brolly_constant_integers(cut, 1, &number) && equals(start, number));
  return meet ? cut : NULL;
}

// Whether `part` is that half of the last axis of `x`, whose length is known to be even.
static bool is_half(const brolly_value_t* part, const brolly_value_t* x, int piece) {
  const brolly_node_t* split = brolly_producer(part, BROLLY_OP_SPLIT);
  int64_t length = x->shape.rank > 0 ? brolly_shape_last(&x->shape) : BROLLY_UNKNOWN;
  if (!split || split->inputs[0] != x || length < 0 || length % 2) return false;
  const brolly_split_params_t* params = &split->params.split;
  int64_t sizes[2] = {length / 2, length / 2};
  return params->pieces == 2 && params->piece == piece && is_last_axis(params->axis, x) &&
         (!split->inputs[1] || brolly_constant_integers(split->inputs[1], 2, sizes)) &&
         sizes[0] == length / 2 && sizes[1] == length / 2;
}

// Leaves `out_cut` NULL unless `turned` is concat(-x[cut:], x[:cut]).
static brolly_status_t find_cut(brolly_graph_t* graph, const brolly_value_t* turned,
                                const brolly_value_t* x, brolly_value_t** out_cut) {
  const brolly_node_t* concat = brolly_sole_producer(turned, BROLLY_OP_CONCAT);
  if (!concat || !concat->inputs[1] || concat->inputs[2] || !is_last_axis(concat->params.axis, x))
    return NULL;
  const brolly_node_t* negation = brolly_map_producer(concat->inputs[0], BROLLY_MAP_NEG);
  if (!negation) return NULL;
  if (is_half(concat->inputs[1], x, 0) && is_half(negation->inputs[0], x, 1)) {
    int64_t half = brolly_shape_last(&x->shape) / 2;
    return brolly_constant_from_integers(graph, &half, 1, out_cut);
  }
  *out_cut = find_slices_cut(concat->inputs[1], negation->inputs[0], x);
  return NULL;
}

// The kernel widens what it loads.
static brolly_value_t* before_widening(brolly_value_t* value) {
  const brolly_node_t* cast = brolly_map_producer(value, BROLLY_MAP_CAST);
  bool widens =
      cast && value->type == BROLLY_TYPE_F32 && brolly_type_is_float(cast->inputs[0]->type);
  return widens ? cast->inputs[0] : value;
}

static brolly_status_t match_sum(brolly_graph_t* graph, brolly_node_t* add) {
  // The sum and its two products may each have their operands either way round.
  for (int order = 0; order < 8; ++order) {
    const brolly_node_t* kept = brolly_sole_producer(add->inputs[order & 1], BROLLY_OP_MAP);
    const brolly_node_t* turned = brolly_sole_producer(add->inputs[~order & 1], BROLLY_OP_MAP);
    if (!brolly_is_map(kept, BROLLY_MAP_MUL) || !brolly_is_map(turned, BROLLY_MAP_MUL)) break;
    int x_side = order >> 1 & 1;
    int turned_side = order >> 2;
    brolly_value_t* cut = NULL;
    BROLLY_TRY(find_cut(graph, turned->inputs[turned_side], kept->inputs[x_side], &cut));
    if (!cut) continue;
    brolly_node_t rotation = {
        .op = BROLLY_OP_HALF_ROTATION,
        .name = add->name,
        .inputs = {before_widening(kept->inputs[x_side]), before_widening(kept->inputs[!x_side]),
                   before_widening(turned->inputs[!turned_side]), cut}};
    brolly_graph_rewrite(graph, add, rotation);
    break;
  }
  return NULL;
}

brolly_status_t brolly_recognise_rotation(brolly_graph_t* graph, brolly_node_t* node) {
  if (!brolly_type_is_float(node->outputs[0]->type)) return NULL;
  if (brolly_is_map(node, BROLLY_MAP_ADD)) return match_sum(graph, node);
  brolly_node_t* rotation = brolly_sole_producer(node->inputs[0], BROLLY_OP_HALF_ROTATION);
  if (rotation && brolly_is_map(node, BROLLY_MAP_CAST) && node->inputs[0]->type == BROLLY_TYPE_F32)
    brolly_graph_hand_over(graph, node, rotation, 0);
  return NULL;
}
