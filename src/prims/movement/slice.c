// Results that a strided copy makes from one tensor or several: Slice, Expand, Tile and Concat.
#include "src/base/checked.h"
#include "src/prims/core/layout.h"
#include "src/prims/movement/units.h"

// Where the elements of the result lie in the input.
typedef struct selection_t {
  brolly_shape_t shape;
  int64_t strides[BROLLY_MAX_RANK];
  int64_t offset;
} selection_t;

static int64_t clamp_index(int64_t index, int64_t length, int64_t lowest, int64_t highest) {
  return brolly_min(brolly_max(index < 0 ? index + length : index, lowest), highest);
}

static void slice_axis(selection_t* slice, int axis, int64_t start, int64_t end, int64_t step) {
  int64_t length = slice->shape.dims[axis];
  // A longer step selects no more than this one.
  step = brolly_min(brolly_max(step, -length - 1), length + 1);
  int64_t highest = step > 0 ? length : length - 1;
  start = clamp_index(start, length, 0, highest);
  end = clamp_index(end, length, step > 0 ? 0 : -1, highest);
  int64_t distance = brolly_max(step > 0 ? end - start : start - end, 0);
  slice->shape.dims[axis] = brolly_ceil_div(distance, step > 0 ? step : -step);
  slice->offset += start * slice->strides[axis];
  slice->strides[axis] *= step;
}

static brolly_status_t select_slice(const brolly_call_t* call, selection_t* slice) {
  const brolly_tensor_t* starts = call->inputs[1];
  const brolly_tensor_t* axes = call->inputs[3];
  const brolly_tensor_t* steps = call->inputs[4];
  *slice = (selection_t){.shape = call->inputs[0]->shape};
  brolly_dense_strides(&slice->shape, slice->strides);
  for (int slot = 2; slot <= 4; ++slot) {
    BROLLY_TRY(
        brolly_expect_shape(call->inputs[slot], "each of ends, axes and steps", starts->shape));
  }
  uint32_t seen = 0;
  for (int64_t index = 0; index < starts->count; ++index) {
    int axis;
    BROLLY_TRY(brolly_resolve_axis(axes ? brolly_host_integer(axes, index) : index,
                                   slice->shape.rank, &axis));
    int64_t step = steps ? brolly_host_integer(steps, index) : 1;
    if (step == 0 || seen >> axis & 1) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "axis %d has a step of 0, or is listed twice",
                          axis);
    }
    seen |= 1u << axis;
    slice_axis(slice, axis, brolly_host_integer(starts, index),
               brolly_host_integer(call->inputs[2], index), step);
  }
  return NULL;
}

static brolly_status_t select_expansion(const brolly_call_t* call, selection_t* expansion) {
  const brolly_shape_t* from = &call->inputs[0]->shape;
  *expansion = (selection_t){0};
  BROLLY_TRY(brolly_host_shape(call->inputs[1], &expansion->shape));
  BROLLY_TRY(brolly_shape_broadcast(from, &expansion->shape, &expansion->shape));
  brolly_dense_strides(from, expansion->strides + expansion->shape.rank - from->rank);
  return NULL;
}

static brolly_status_t select_elements(const brolly_call_t* call, selection_t* selection) {
  return call->node->op == BROLLY_OP_SLICE ? select_slice(call, selection)
                                           : select_expansion(call, selection);
}

static brolly_status_t infer_selection(const brolly_call_t* call) {
  selection_t selection;
  BROLLY_TRY(select_elements(call, &selection));
  call->outputs[0]->shape = selection.shape;
  return NULL;
}

static void* first_selected(const brolly_tensor_t* x, const selection_t* selection) {
  return brolly_offset(x->data, selection->offset * brolly_type_size(x->type));
}

static bool view_selection(const brolly_call_t* call, bool may_be_strided) {
  selection_t selection;
  brolly_status_free(select_elements(call, &selection));
  return brolly_view_as(first_selected(call->inputs[0], &selection),
                        brolly_layout_from_strides(&selection.shape, selection.strides),
                        may_be_strided, call->outputs[0]);
}

static brolly_status_t emit_selection(brolly_emitter_t* emitter, const brolly_call_t* call) {
  selection_t selection;
  BROLLY_TRY(select_elements(call, &selection));
  return brolly_emit_strided_copy(emitter, first_selected(call->inputs[0], &selection),
                                  selection.strides, &selection.shape, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_slice = {brolly_role_rest_on_host, infer_selection,
                                                   view_selection, emit_selection,
                                                   .runs_on_host = true};
const brolly_primitive_t brolly_primitive_expand = {brolly_role_rest_on_host, infer_selection,
                                                    view_selection,           emit_selection,
                                                    .runs_on_host = true,     .grows = true};

static brolly_status_t infer_tile(const brolly_call_t* call) {
  const brolly_shape_t* from = &call->inputs[0]->shape;
  brolly_shape_t* shape = &call->outputs[0]->shape;
  BROLLY_TRY(brolly_expect_shape(call->inputs[1], "repeats", (brolly_shape_t){1, {from->rank}}));
  BROLLY_TRY(brolly_host_shape(call->inputs[1], shape));
  for (int axis = 0; axis < from->rank; ++axis) {
    if (__builtin_mul_overflow(shape->dims[axis], from->dims[axis], &shape->dims[axis])) {
      shape->dims[axis] = INT64_MAX;
    }
  }
  return NULL;
}

// Each repetition is an axis of stride zero. If that makes too many, tiling is padding that wraps.
static brolly_status_t emit_tile(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[0];
  const brolly_tensor_t* y = call->outputs[0];
  brolly_layout_t layout = {0};
  int64_t* strides = layout.strides;
  int64_t stride = 1;
  for (int axis = x->shape.rank - 1; axis >= 0; --axis) {
    if (layout.extent.rank + 2 > BROLLY_MAX_RANK) {
      const int64_t none[BROLLY_MAX_RANK] = {0};
      return brolly_emit_padding(emitter, x, none, none, BROLLY_PAD_WRAP, NULL, y);
    }
    int64_t length = x->shape.dims[axis];
    brolly_extend(&layout.extent, length, 1, &strides, &stride);
    brolly_extend(&layout.extent, y->shape.dims[axis] / length, 1, &strides, &(int64_t){0});
    stride *= length;
  }
  return brolly_emit_layout_copy(emitter, x->data, &layout, y);
}

const brolly_primitive_t brolly_primitive_tile = {.role = brolly_role_rest_on_host,
                                                  .infer = infer_tile,
                                                  .emit = emit_tile,
                                                  .runs_on_host = true,
                                                  .grows = true};

static brolly_status_t infer_concat(const brolly_call_t* call) {
  brolly_shape_t shape = call->inputs[0]->shape;
  int axis;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.axis, shape.rank, &axis));
  int64_t total = 0;
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS && call->inputs[slot]; ++slot) {
    const brolly_shape_t* own = &call->inputs[slot]->shape;
    if (own->rank == shape.rank) shape.dims[axis] = own->dims[axis];
    BROLLY_TRY(brolly_expect_shape(call->inputs[slot], "an input", shape));
    total += shape.dims[axis];
  }
  shape.dims[axis] = total;
  call->outputs[0]->shape = shape;
  return NULL;
}

// A part of a tensor is most likely cut along the same axis, as in a roll.
static brolly_role_t concat_role(const brolly_node_t* node, int slot) {
  const brolly_node_t* producer = node->inputs[slot]->producer;
  bool is_part = producer && (producer->op == BROLLY_OP_SLICE || producer->op == BROLLY_OP_SPLIT);
  return is_part || node->params.axis == -1 ? BROLLY_ROLE_STRIDED : BROLLY_ROLE_DATA;
}

// Exports join expanded columns into the indices of a scatter. Unlike a GEMM, a concatenation can
// read a row that is repeated, or a column whose elements lie apart. `stride` starts as a row's
// width.
static brolly_status_t find_rows(brolly_emitter_t* emitter, brolly_tensor_t* x, int64_t* stride) {
  const brolly_layout_t* layout = &x->layout;
  if (brolly_is_dense(layout)) return NULL;
  int64_t width = *stride;
  int axis = width > 1;
  bool has_rows = layout->extent.rank == axis + 1 && layout->strides[axis] >= 0 &&
                  (width == 1 || (layout->extent.dims[0] == width && layout->strides[0] == 1));
  if (!has_rows) return brolly_make_dense(emitter, x);
  *stride = layout->strides[axis];
  return NULL;
}

static brolly_status_t emit_concat(brolly_emitter_t* emitter, const brolly_call_t* call) {
  _Static_assert(BROLLY_CONCAT_PARTS <= BROLLY_MAX_NODE_INPUTS, "a node holds a launch's parts");
  const brolly_tensor_t* y = call->outputs[0];
  int64_t rows =
      brolly_shape_span(&y->shape, 0, brolly_wrap_axis(call->node->params.axis, y->shape.rank));
  brolly_concat_t concat = {.y = y->data};
  uintptr_t addresses = (uintptr_t)y->data;
  int64_t sizes = 0;
  int64_t end = 0;
  for (int slot = 0; slot < BROLLY_CONCAT_PARTS && call->inputs[slot]; ++slot) {
    brolly_tensor_t x = *call->inputs[slot];
    int64_t row_bytes = brolly_tensor_bytes(&x) / rows;
    int64_t stride = x.count / rows;
    BROLLY_TRY(find_rows(emitter, &x, &stride));
    stride *= brolly_type_size(x.type);
    end += row_bytes;
    concat.parts[slot] = (brolly_concat_part_t){x.data, stride, end};
    addresses |= (uintptr_t)x.data;
    sizes |= row_bytes | stride;
  }
  concat.unit_bytes = brolly_unit_bytes(emitter, addresses, sizes);
  for (int slot = 0; slot < BROLLY_CONCAT_PARTS; ++slot)
    concat.parts[slot].end /= concat.unit_bytes;
  concat.iterator = brolly_iterate(emitter, &(brolly_extent_t){{end / concat.unit_bytes, rows}, 2},
                                   brolly_unit_lanes(emitter, concat.unit_bytes));
  return brolly_emit_iteration(emitter, &concat.iterator, BROLLY_KERNEL_cpu_concat,
                               BROLLY_KERNEL_concat, concat.unit_bytes / 8, &concat,
                               sizeof(concat));
}

const brolly_primitive_t brolly_primitive_concat = {
    .role = concat_role, .infer = infer_concat, .emit = emit_concat, .runs_on_host = true};
