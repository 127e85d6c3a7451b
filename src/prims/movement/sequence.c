// From a tensor to the elements of a sequence of its pieces, and back.
//
// Seen from the axis, the tensor is rows, and each piece has a run of elements in every row.
#include <inttypes.h>

#include "src/base/checked.h"
#include "src/prims/core/simple.h"

static int64_t count_rows(const brolly_call_t* call, const brolly_shape_t* whole) {
  return brolly_shape_span(whole, 0, brolly_wrap_axis(call->node->params.pieces.axis, whole->rank));
}

static bool view_one_row(const brolly_call_t* call, const brolly_shape_t* whole) {
  if (count_rows(call, whole) != 1) return false;
  call->outputs[0]->data = call->inputs[0]->data;
  return true;
}

// Swaps the first two axes of [outer, inner, run].
static brolly_status_t emit_swap(brolly_emitter_t* emitter, const brolly_call_t* call,
                                 int64_t outer, int64_t inner) {
  int64_t run = call->outputs[0]->count / outer / inner;
  return brolly_emit_strided_copy(emitter, call->inputs[0]->data, (int64_t[]){run, inner * run, 1},
                                  &(brolly_shape_t){3, {inner, outer, run}}, call->outputs[0]);
}

static brolly_status_t infer_cut(const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[0];
  int axis;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.pieces.axis, x->shape.rank, &axis));
  int64_t left = x->shape.dims[axis];
  for (int64_t piece = 0; piece < call->inputs[1]->count && left >= 0; ++piece) {
    int64_t length = brolly_host_size(call->inputs[1], piece);
    left = length < 0 ? -1 : left - length;
  }
  if (left != 0) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the lengths of the pieces do not add up to axis %d of shape %s", axis,
                        BROLLY_SHAPE_TEXT(&x->shape));
  }
  call->outputs[0]->shape = (brolly_shape_t){1, {x->count}};
  return NULL;
}

static bool view_cut(const brolly_call_t* call, bool may_be_strided) {
  (void)may_be_strided;
  return view_one_row(call, &call->inputs[0]->shape);
}

static brolly_status_t emit_cut(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[0];
  const brolly_tensor_t* lengths = call->inputs[1];
  bool are_alike = true;
  for (int64_t piece = 1; piece < lengths->count; ++piece) {
    are_alike &= brolly_host_integer(lengths, piece) == brolly_host_integer(lengths, 0);
  }
  if (are_alike) return emit_swap(emitter, call, count_rows(call, &x->shape), lengths->count);

  brolly_window_t window = {brolly_wrap_axis(call->node->params.pieces.axis, x->shape.rank)};
  brolly_tensor_t y = {.data = call->outputs[0]->data, .type = x->type, .shape = x->shape};
  for (int64_t piece = 0; piece < lengths->count; ++piece, window.first += window.length) {
    y.shape.dims[window.axis] = window.length = brolly_host_integer(lengths, piece);
    y.count = brolly_shape_count(&y.shape);
    if (y.count) BROLLY_TRY(brolly_emit_window(emitter, x, window, &y));
    y.data = brolly_offset(y.data, brolly_tensor_bytes(&y));
  }
  return NULL;
}

const brolly_primitive_t brolly_primitive_cut = {
    .role = brolly_role_rest_on_host, .infer = infer_cut, .view = view_cut, .emit = emit_cut};

static int64_t count_pieces(const brolly_call_t* call) {
  return call->inputs[1]->count / BROLLY_MAX_RANK;
}

static brolly_shape_t shape_of_piece(const brolly_call_t* call, int64_t piece) {
  const int64_t* dims = (const int64_t*)call->inputs[1]->data + piece * BROLLY_MAX_RANK;
  brolly_shape_t shape = {0};
  for (; shape.rank < BROLLY_MAX_RANK && dims[shape.rank] >= 0; ++shape.rank) {
    shape.dims[shape.rank] = dims[shape.rank];
  }
  return shape;
}

static brolly_status_t infer_join(const brolly_call_t* call) {
  const brolly_pieces_params_t* params = &call->node->params.pieces;
  if (count_pieces(call) == 0) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the sequence is empty");
  }
  const brolly_shape_t first = shape_of_piece(call, 0);
  brolly_shape_t* whole = &call->outputs[0]->shape;
  int rank = first.rank + params->axis_is_new;
  int axis;
  if (rank > BROLLY_MAX_RANK) return brolly_rank_error(rank);
  BROLLY_TRY(brolly_resolve_axis(params->axis, rank, &axis));
  whole->rank = rank;
  for (int at = 0; at < rank; ++at) {
    whole->dims[at] = at == axis ? 0 : first.dims[at - (params->axis_is_new && at > axis)];
  }
  for (int64_t piece = 0; piece < count_pieces(call); ++piece) {
    const brolly_shape_t shape = shape_of_piece(call, piece);
    brolly_shape_t wanted = first;
    if (!params->axis_is_new) wanted.dims[axis] = shape.dims[axis];
    if (!brolly_shape_equal(&shape, &wanted)) {
      return brolly_error(BROLLY_INVALID_ARGUMENT,
                          "tensor %" PRId64 " has shape %s, which does not join the first one's %s",
                          piece, BROLLY_SHAPE_TEXT(&shape), BROLLY_SHAPE_TEXT(&first));
    }
    int64_t length = params->axis_is_new ? 1 : shape.dims[axis];
    whole->dims[axis] = brolly_min(whole->dims[axis] + length, 2 * BROLLY_MAX_ELEMENTS);
  }
  return NULL;
}

static bool view_join(const brolly_call_t* call, bool may_be_strided) {
  (void)may_be_strided;
  return view_one_row(call, &call->outputs[0]->shape);
}

static int64_t count_elements(const brolly_call_t* call, int64_t first, int64_t end) {
  int64_t count = 0;
  for (int64_t piece = first; piece < end; ++piece) {
    brolly_shape_t shape = shape_of_piece(call, piece);
    count += brolly_shape_count(&shape);
  }
  return count;
}

// Concatenates pieces [first, end), which start at `elements`, into the rows of `y`. More than one
// concatenation can take go through scratch memory, in groups.
// NOLINTNEXTLINE(misc-no-recursion): the depth is logarithmic.
static brolly_status_t emit_tree(brolly_emitter_t* emitter, const brolly_call_t* call,
                                 int64_t first, int64_t end, void* elements, brolly_tensor_t* y) {
  const brolly_node_t node = {.op = BROLLY_OP_CONCAT, .params.axis = 1};
  brolly_call_t concat = {.node = &node, .outputs = {y}};
  brolly_tensor_t parts[BROLLY_CONCAT_PARTS];
  int64_t rows = y->shape.dims[0];
  int64_t group = 1;
  while (group * BROLLY_CONCAT_PARTS < end - first) group *= BROLLY_CONCAT_PARTS;
  for (int slot = 0; first < end; first += group) {
    int64_t last = brolly_min(first + group, end);
    int64_t count = count_elements(call, first, last);
    if (count == 0) continue;
    brolly_tensor_t* part = &parts[slot];
    *part = (brolly_tensor_t){elements, count, y->type, {2, {rows, count / rows}}};
    if (last - first > 1) {
      BROLLY_TRY(brolly_emitter_scratch(emitter, count, brolly_type_size(y->type), &part->data));
      BROLLY_TRY(emit_tree(emitter, call, first, last, elements, part));
    }
    concat.inputs[slot++] = part;
    elements = brolly_offset(elements, brolly_tensor_bytes(part));
  }
  return brolly_primitive(BROLLY_OP_CONCAT)->emit(emitter, &concat);
}

static brolly_status_t emit_join(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_tensor_t y = *call->outputs[0];
  int64_t rows = count_rows(call, &y.shape);
  int64_t pieces = count_pieces(call);
  bool are_alike = true;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    are_alike &= count_elements(call, piece, piece + 1) == count_elements(call, 0, 1);
  }
  if (are_alike) return emit_swap(emitter, call, pieces, rows);
  y.shape = (brolly_shape_t){2, {rows, y.count / rows}};
  return emit_tree(emitter, call, 0, pieces, call->inputs[0]->data, &y);
}

const brolly_primitive_t brolly_primitive_join = {
    .role = brolly_role_rest_on_host, .infer = infer_join, .view = view_join, .emit = emit_join};
