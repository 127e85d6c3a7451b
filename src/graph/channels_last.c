#include "src/graph/channels_last.h"

#include <string.h>

#include "kernels/reduce/args.h"
#include "src/graph/constant.h"
#include "src/graph/passes.h"

// Where an axis of a channels-first image lies once the channels are last.
static int32_t moved_axis(int64_t axis, int rank) {
  int32_t wrapped = brolly_wrap_axis(axis, rank);
  return wrapped == 1 ? rank - 1 : wrapped - (wrapped > 1);
}

static bool is_axis(int64_t axis, int rank) {
  return axis >= -rank && axis < rank;
}

brolly_node_t brolly_move_channels(brolly_value_t* image, int rank, bool to_last) {
  brolly_node_t node = {.op = BROLLY_OP_TRANSPOSE,
                        .inputs = {image},
                        .params.transpose = {.rank = rank, .restores_layout = !to_last}};
  for (int axis = 0; axis < rank; ++axis) {
    int32_t moved = moved_axis(axis, rank);
    node.params.transpose.permutation[to_last ? moved : axis] = to_last ? axis : moved;
  }
  return node;
}

brolly_shape_t brolly_transposed_shape(const brolly_node_t* transpose) {
  const brolly_transpose_params_t* params = &transpose->params.transpose;
  const brolly_shape_t* from = &transpose->inputs[0]->shape;
  brolly_shape_t shape = {.rank = params->rank};
  for (int axis = 0; axis < shape.rank; ++axis) {
    shape.dims[axis] =
        from->rank == shape.rank ? from->dims[params->permutation[axis]] : BROLLY_UNKNOWN;
  }
  return shape;
}

brolly_value_t* brolly_channels_last_source(const brolly_value_t* value) {
  const brolly_node_t* transpose = brolly_producer(value, BROLLY_OP_TRANSPOSE);
  return transpose && transpose->params.transpose.restores_layout ? transpose->inputs[0] : NULL;
}

// A node on its way to channels-last.
typedef struct move_t {
  brolly_graph_t* graph;
  brolly_node_t* node;
  brolly_node_t moved;
  int rank;
} move_t;

static brolly_status_t compute(const move_t* move, brolly_node_t node, brolly_type_t type,
                               brolly_value_t** out_value) {
  node.name = move->node->name;
  return brolly_graph_compute(move->graph, move->node, node, type, out_value);
}

// Computes the moved node, and turns the old one into the transposition of that.
static brolly_status_t finish(const move_t* move) {
  brolly_value_t* result = move->node->outputs[0];
  brolly_value_t* image;
  BROLLY_TRY(compute(move, move->moved, result->type, &image));
  brolly_node_t forth = brolly_move_channels(result, move->rank, true);
  image->shape = brolly_transposed_shape(&forth);
  brolly_node_t back = brolly_move_channels(image, move->rank, false);
  back.name = move->node->name;
  brolly_graph_rewrite(move->graph, move->node, back);
  move->node->origin = NULL;
  return NULL;
}

// A constant that varies along at most one axis needs only another shape.
static brolly_status_t move_vector(const move_t* move, const brolly_value_t* vector, int axis,
                                   brolly_value_t** out_value) {
  BROLLY_TRY(brolly_constant_alias(move->graph, vector, out_value));
  brolly_shape_t* shape = &(*out_value)->shape;
  shape->rank = move->rank;
  for (int other = 0; other < move->rank; ++other) shape->dims[other] = 1;
  shape->dims[moved_axis(axis - vector->shape.rank, move->rank)] = vector->shape.dims[axis];
  return NULL;
}

static int rank_of(const brolly_value_t* value) {
  return brolly_channels_last_source(value) ? value->producer->params.transpose.rank
                                            : value->shape.rank;
}

// Gives a broadcast operand, of a rank that is known and not above the image's, that layout.
static brolly_status_t move_operand(const move_t* move, brolly_value_t** operand) {
  brolly_value_t* value = *operand;
  if (brolly_channels_last_source(value) && value->producer->params.transpose.rank == move->rank) {
    *operand = brolly_channels_last_source(value);
    return NULL;
  }
  int64_t count = brolly_shape_count(&value->shape);
  if (count == 1) return NULL;
  for (int axis = 0; value->is_constant && count && axis < value->shape.rank; ++axis) {
    if (value->shape.dims[axis] == count) return move_vector(move, value, axis, operand);
  }
  if (rank_of(value) < move->rank) {
    static const int64_t leading[BROLLY_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    brolly_node_t widen = {
        .op = BROLLY_OP_RESHAPE, .inputs = {value}, .params.reshape = BROLLY_RESHAPE_UNSQUEEZE};
    BROLLY_TRY(brolly_constant_from_integers(
        move->graph, leading, (size_t)(move->rank - rank_of(value)), &widen.inputs[1]));
    BROLLY_TRY(compute(move, widen, value->type, &value));
  }
  brolly_node_t forth = brolly_move_channels(value, move->rank, true);
  BROLLY_TRY(compute(move, forth, value->type, operand));
  (*operand)->shape = brolly_transposed_shape(&forth);
  return NULL;
}

static brolly_status_t move_all_operands(move_t* move, int lowest_rank) {
  brolly_value_t** inputs = move->moved.inputs;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS && inputs[slot]; ++slot) {
    if (rank_of(inputs[slot]) < lowest_rank || rank_of(inputs[slot]) > move->rank) return NULL;
  }
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS && inputs[slot]; ++slot) {
    BROLLY_TRY(move_operand(move, &inputs[slot]));
  }
  return finish(move);
}

static brolly_status_t move_along(move_t* move, int64_t* axis) {
  if (!is_axis(*axis, move->rank)) return NULL;
  // Counted from the end, since -1 tells a concatenation that its inputs may be strided.
  *axis = moved_axis(*axis, move->rank) - move->rank;
  return move->node->op == BROLLY_OP_CONCAT ? move_all_operands(move, move->rank) : finish(move);
}

// Replaces a constant list of axes, or the first `implied` axes if there is none. Sets the bits of
// the new axes, or none if the list cannot be moved.
static brolly_status_t move_axes(move_t* move, int slot, int64_t implied, uint32_t* out_mask) {
  *out_mask = 0;
  brolly_value_t** list = &move->moved.inputs[slot];
  int64_t axes[BROLLY_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
  int64_t count = *list ? brolly_shape_count(&(*list)->shape) : implied;
  if (count < 1 || count > move->rank) return NULL;
  if (*list && !brolly_constant_integers(*list, count, axes)) return NULL;
  uint32_t mask = 0;
  for (int64_t index = 0; index < count; ++index) {
    if (!is_axis(axes[index], move->rank)) return NULL;
    axes[index] = moved_axis(axes[index], move->rank);
    mask |= 1u << axes[index];
  }
  *out_mask = mask;
  return brolly_constant_from_integers(move->graph, axes, (size_t)count, list);
}

static brolly_status_t move_with_axes(move_t* move, int slot, int64_t implied) {
  uint32_t mask;
  BROLLY_TRY(move_axes(move, slot, implied, &mask));
  return mask ? finish(move) : NULL;
}

static brolly_status_t move_reduction(move_t* move) {
  uint32_t mask;
  BROLLY_TRY(move_axes(move, 1, 0, &mask));
  if (!mask) return NULL;
  // An index into several axes would count them in another order, but there is only ever one.
  if (move->node->params.reduce.keep_dims) return finish(move);
  // With the channels or all the pixels gone, the axes that are left are in the model's order.
  uint32_t channels = 1u << (move->rank - 1);
  if (mask & channels || (mask | 1) == channels - 1) {
    brolly_graph_rewrite(move->graph, move->node, move->moved);
  }
  return NULL;
}

static brolly_status_t move_resize(move_t* move) {
  brolly_resize_params_t* params = &move->moved.params.resize;
  int count = params->axis_count ? params->axis_count : move->rank;
  for (int index = 0; index < count; ++index) {
    int32_t axis = params->axis_count ? params->axes[index] : index;
    if (!is_axis(axis, move->rank)) return NULL;
    params->axes[index] = moved_axis(axis, move->rank);
  }
  params->axis_count = count;
  return finish(move);
}

// Only one that is likely to leave the batch and the channels alone gains by moving.
static brolly_status_t move_reshape(move_t* move) {
  brolly_reshape_mode_t mode = move->node->params.reshape;
  if (mode != BROLLY_RESHAPE_ZERO_COPIES && mode != BROLLY_RESHAPE_ZERO_IS_ZERO) return NULL;
  const brolly_value_t* list = move->node->inputs[1];
  const brolly_shape_t* result = &move->node->outputs[0]->shape;
  int64_t rank = result->rank < 0 ? brolly_shape_count(&list->shape) : result->rank;
  if (rank < 3 || rank > BROLLY_MAX_RANK) return NULL;
  int64_t channels = brolly_shape_last(&move->moved.inputs[0]->shape);
  int64_t dims[BROLLY_MAX_RANK];
  if (!brolly_constant_integers(list, rank, dims))
    dims[1] = result->rank < 0 ? BROLLY_UNKNOWN : result->dims[1];
  bool is_likely = dims[1] > 0 ? dims[1] == channels : rank <= move->rank;
  if (!is_likely) return NULL;
  move->moved.op = BROLLY_OP_RESHAPE_IMAGE;
  move->rank = (int)rank;
  return finish(move);
}

// Otherwise the transposition would run for the sake of its shape alone.
static brolly_status_t move_shape(move_t* move) {
  brolly_shape_params_t range = move->node->params.shape;
  int64_t axes[BROLLY_MAX_RANK];
  size_t count = 0;
  for (int axis = 0; axis < move->rank; ++axis) {
    bool is_wanted = (range.start < 0 ? axis - move->rank : axis) >= range.start &&
                     (range.end < 0 ? axis - move->rank : axis) < range.end;
    if (is_wanted) axes[count++] = moved_axis(axis, move->rank);
  }
  brolly_node_t gather = {.op = BROLLY_OP_GATHER, .name = move->node->name};
  move->moved.params.shape = (brolly_shape_params_t){0, move->rank};
  BROLLY_TRY(compute(move, move->moved, BROLLY_TYPE_I64, &gather.inputs[0]));
  BROLLY_TRY(brolly_constant_from_integers(move->graph, axes, count, &gather.inputs[1]));
  brolly_graph_rewrite(move->graph, move->node, gather);
  return NULL;
}

// The two become one, which is a view if they cancel. Its readers then go around it.
static brolly_status_t join_transpositions(move_t* move) {
  brolly_transpose_params_t* params = &move->moved.params.transpose;
  if (params->rank != move->rank) return NULL;
  bool cancels = true;
  for (int axis = 0; axis < move->rank; ++axis) {
    params->permutation[axis] = moved_axis(params->permutation[axis], move->rank);
    cancels &= params->permutation[axis] == axis;
  }
  params->restores_layout = false;
  if (cancels) {
    move->node->origin = NULL;
    move->moved.op = BROLLY_OP_RESHAPE;
    move->moved.params.reshape = BROLLY_RESHAPE_IDENTITY;
  }
  brolly_graph_rewrite(move->graph, move->node, move->moved);
  return NULL;
}

static void skip_identities(brolly_graph_t* graph, brolly_node_t* node) {
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    const brolly_node_t* view = brolly_producer(node->inputs[slot], BROLLY_OP_RESHAPE);
    if (!view || view->params.reshape != BROLLY_RESHAPE_IDENTITY) continue;
    brolly_graph_set_input(graph, node, slot, view->inputs[0]);
  }
}

static bool moves_channels(const brolly_node_t* transpose, int rank, bool to_last) {
  const brolly_transpose_params_t* actual = &transpose->params.transpose;
  brolly_transpose_params_t wanted = brolly_move_channels(NULL, rank, to_last).params.transpose;
  return actual->rank == rank &&
         memcmp(actual->permutation, wanted.permutation, sizeof(wanted.permutation)) == 0;
}

// A model may itself bring an image back from channels-last, after a norm or a product. With three
// axes that is as likely to be any other matrix.
static void note_own_restoration(brolly_node_t* node) {
  if (node->op != BROLLY_OP_TRANSPOSE || brolly_channels_last_source(node->inputs[0])) return;
  brolly_transpose_params_t* params = &node->params.transpose;
  params->restores_layout |= params->rank > 3 && moves_channels(node, params->rank, false);
}

// im2col reads any layout, so it can stand in for the transposition before it.
static void fold_into_im2col(brolly_graph_t* graph, brolly_node_t* conv) {
  brolly_conv_params_t* params = &conv->params.conv;
  const brolly_node_t* transpose = brolly_producer(conv->inputs[0], BROLLY_OP_TRANSPOSE);
  if (!transpose || brolly_filter_reads_in_place(&params->filter)) return;
  if (!moves_channels(transpose, params->stencil.rank + 2, true)) return;
  params->reads_channels_first = true;
  brolly_graph_set_input(graph, conv, BROLLY_CONV_X, transpose->inputs[0]);
}

brolly_status_t brolly_keep_channels_last(brolly_graph_t* graph, brolly_node_t* node) {
  skip_identities(graph, node);
  // This transposition is no part of the work that the model asked for.
  if (brolly_channels_last_source(node->outputs[0])) node->origin = NULL;
  note_own_restoration(node);
  if (node->op == BROLLY_OP_CONV) fold_into_im2col(graph, node);
  move_t move = {graph, node, *node};
  bool takes_many = node->op == BROLLY_OP_MAP || node->op == BROLLY_OP_CONCAT;
  for (int slot = 0; slot < (takes_many ? BROLLY_MAX_NODE_INPUTS : 1) && !move.rank; ++slot) {
    if (brolly_channels_last_source(node->inputs[slot])) move.rank = rank_of(node->inputs[slot]);
  }
  if (!move.rank) return NULL;
  if (!takes_many) move.moved.inputs[0] = brolly_channels_last_source(node->inputs[0]);
  brolly_params_t* params = &move.moved.params;
  switch (node->op) {
    case BROLLY_OP_MAP:
      return move_all_operands(&move, 0);
    case BROLLY_OP_CONCAT:
      return move_along(&move, &params->axis);
    case BROLLY_OP_SPLIT:
      return move_along(&move, &params->split.axis);
    case BROLLY_OP_SOFTMAX:
      return params->rows.joins_axes ? NULL : move_along(&move, &params->rows.axis);
    case BROLLY_OP_QUANTISE:
      return params->quantise.block ? NULL : move_along(&move, &params->quantise.axis);
    case BROLLY_OP_CODE_RANGE:
      brolly_graph_set_input(graph, node, 0, move.moved.inputs[0]);
      return NULL;
    case BROLLY_OP_SLICE:
      return move_with_axes(&move, 3, brolly_shape_count(&node->inputs[1]->shape));
    case BROLLY_OP_PAD:
      return move_with_axes(&move, 3, move.rank);
    case BROLLY_OP_REDUCE:
      return move_reduction(&move);
    case BROLLY_OP_POOL:
      if (!params->pool.channels_are_first) return NULL;
      params->pool.channels_are_first = false;
      return finish(&move);
    case BROLLY_OP_BLOCKS:
      if (!params->blocks.channels_are_first) return NULL;
      params->blocks.channels_are_first = false;
      return finish(&move);
    case BROLLY_OP_RESIZE:
      return move_resize(&move);
    case BROLLY_OP_CHANNEL_NORM:
      params->channel_norm.channels_are_last = true;
      return finish(&move);
    case BROLLY_OP_RESHAPE:
      return move_reshape(&move);
    case BROLLY_OP_SHAPE:
      return move_shape(&move);
    case BROLLY_OP_TRANSPOSE:
      return join_transpositions(&move);
    default:
      return NULL;
  }
}
