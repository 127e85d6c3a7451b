// Slices by index: of a tensor, of a quantised table, or of a packed weight.
#include <inttypes.h>

#include "src/base/checked.h"
#include "src/prims/core/layout.h"
#include "src/prims/gemm/product_family.h"
#include "src/prims/movement/units.h"

// Where one tuple of indices serves a contiguous run, its elements move as wider units.
static void widen_units(const brolly_emitter_t* emitter, brolly_gather_t* gather,
                        brolly_extent_t* extent) {
  if (gather->index_strides[0] != 0 || gather->strides[0] != gather->unit_bytes) return;
  int64_t run = extent->dims[0] * gather->unit_bytes;
  int64_t sizes = run;
  for (int axis = 1; axis < extent->rank; ++axis) sizes |= gather->strides[axis];
  for (int axis = 0; axis < gather->depth; ++axis) sizes |= gather->axes[axis].stride;
  gather->strides[0] =
      brolly_unit_bytes(emitter, (uintptr_t)gather->x | (uintptr_t)gather->y, sizes);
  gather->unit_bytes = (int32_t)gather->strides[0];
  extent->dims[0] = run / gather->unit_bytes;
}

brolly_status_t brolly_emit_gather(brolly_emitter_t* emitter, brolly_gather_t gather,
                                   brolly_extent_t extent) {
  widen_units(emitter, &gather, &extent);
  gather.iterator = brolly_iterate(emitter, &extent, brolly_unit_lanes(emitter, gather.unit_bytes));
  return brolly_emit_iteration(emitter, &gather.iterator, BROLLY_KERNEL_cpu_gather,
                               BROLLY_KERNEL_gather, gather.unit_bytes / 8, &gather,
                               sizeof(gather));
}

// The table's shape, with that of the indices in place of `axis`.
static brolly_status_t gathered_shape(const brolly_shape_t* table, int axis,
                                      const brolly_shape_t* indices, brolly_shape_t* shape) {
  int rank = table->rank - 1 + indices->rank;
  if (rank > BROLLY_MAX_RANK) return brolly_rank_error(rank);
  shape->rank = 0;
  for (int from = 0; from < axis; ++from) shape->dims[shape->rank++] = table->dims[from];
  for (int from = 0; from < indices->rank; ++from) shape->dims[shape->rank++] = indices->dims[from];
  for (int from = axis + 1; from < table->rank; ++from)
    shape->dims[shape->rank++] = table->dims[from];
  return NULL;
}

static brolly_role_t role(const brolly_node_t* node, int slot) {
  return node->params.gather.picks_one ? brolly_role_strided_then_host(node, slot)
                                       : BROLLY_ROLE_DATA;
}

static int gather_axis(const brolly_call_t* call) {
  return brolly_wrap_axis(call->node->params.gather.axis, call->inputs[0]->shape.rank);
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_shape_t* table = &call->inputs[0]->shape;
  const brolly_tensor_t* indices = call->inputs[1];
  int axis;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.gather.axis, table->rank, &axis));
  int64_t length = table->dims[axis];
  int64_t index = call->node->params.gather.picks_one ? brolly_host_integer(indices, 0) : 0;
  if (indices->count && (index < -length || index >= length)) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "index %" PRId64 " is out of range for axis %d of shape %s", index, axis,
                        BROLLY_SHAPE_TEXT(table));
  }
  return gathered_shape(table, axis, &indices->shape, &call->outputs[0]->shape);
}

static brolly_window_t picked_window(const brolly_call_t* call) {
  int axis = gather_axis(call);
  int64_t index = brolly_host_integer(call->inputs[1], 0);
  return (brolly_window_t){axis, index < 0 ? index + call->inputs[0]->shape.dims[axis] : index, 1};
}

static bool view(const brolly_call_t* call, bool may_be_strided) {
  return call->node->params.gather.picks_one &&
         brolly_view_window(call->inputs[0], picked_window(call), may_be_strided, call->outputs[0]);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[0];
  const brolly_tensor_t* indices = call->inputs[1];
  const brolly_tensor_t* y = call->outputs[0];
  if (call->node->params.gather.picks_one) {
    return brolly_emit_window(emitter, x, picked_window(call), y);
  }
  int axis = gather_axis(call);
  int64_t slice = brolly_shape_span(&x->shape, axis + 1, x->shape.rank);
  int64_t size = brolly_type_size(x->type);
  int64_t length = x->shape.dims[axis];
  brolly_gather_t gather = {.x = x->data,
                            .indices = indices->data,
                            .y = y->data,
                            .fault = call->fault,
                            .unit_bytes = (int32_t)size,
                            .index_type = (int16_t)indices->type,
                            .depth = 1,
                            .strides = {size, 0, length * slice * size},
                            .index_strides = {0, 1, 0},
                            .axes = {{length, slice * size}}};
  brolly_extent_t extent = {{slice, indices->count, brolly_shape_span(&x->shape, 0, axis)}, 3};
  return brolly_emit_gather(emitter, gather, extent);
}

const brolly_primitive_t brolly_primitive_gather = {role, infer, view, emit, .runs_on_host = true};

static brolly_status_t infer_quantised(const brolly_call_t* call) {
  const brolly_table_params_t* table = &call->node->params.table;
  const brolly_tensor_t* values = call->inputs[BROLLY_TABLE_VALUES];
  if (values->count != brolly_ceil_div(table->rows * table->width * table->bits, 8)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "data has shape %s, which is not the one declared",
                        BROLLY_SHAPE_TEXT(&values->shape));
  }
  return gathered_shape(&(brolly_shape_t){2, {table->rows, table->width}}, 0,
                        &call->inputs[BROLLY_TABLE_INDICES]->shape, &call->outputs[0]->shape);
}

static brolly_status_t emit_quantised(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_table_params_t* table = &call->node->params.table;
  const brolly_tensor_t* zero_points = call->inputs[BROLLY_TABLE_ZERO_POINTS];
  const brolly_tensor_t* y = call->outputs[0];
  brolly_quantised_gather_t gather = {.values = call->inputs[BROLLY_TABLE_VALUES]->data,
                                      .scales = call->inputs[BROLLY_TABLE_SCALES]->data,
                                      .zero_points = zero_points ? zero_points->data : NULL,
                                      .indices = call->inputs[BROLLY_TABLE_INDICES]->data,
                                      .y = y->data,
                                      .fault = call->fault,
                                      .rows = table->rows,
                                      .width = table->width,
                                      .blocks = brolly_ceil_div(table->width, table->block),
                                      .zero_stride = table->zero_stride,
                                      .block = table->block,
                                      .bits = table->bits,
                                      .is_signed = table->is_signed,
                                      .default_zero = table->default_zero,
                                      .type = y->type,
                                      .index_type = call->inputs[BROLLY_TABLE_INDICES]->type};
  brolly_lane_rule_t rule = {
      .most = brolly_min(brolly_lanes(emitter), gather.block & -gather.block),
      .axes = 1,
      .are_adjacent = true};
  gather.iterator =
      brolly_iterate(emitter, &(brolly_extent_t){{gather.width, y->count / gather.width}, 2}, rule);
  return brolly_emit_iteration(emitter, &gather.iterator, BROLLY_KERNEL_cpu_quantised_gather,
                               BROLLY_KERNEL_quantised_gather, 1, &gather, sizeof(gather));
}

const brolly_primitive_t brolly_primitive_quantised_gather = {.infer = infer_quantised,
                                                              .emit = emit_quantised};

static brolly_status_t infer_lookup(const brolly_call_t* call) {
  const brolly_weight_format_t* format = &call->node->weight->format;
  return gathered_shape(&(brolly_shape_t){2, {format->n, format->k}}, 0, &call->inputs[0]->shape,
                        &call->outputs[0]->shape);
}

static brolly_status_t emit_lookup(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_weight_t* weight = call->node->weight;
  brolly_lookup_t lookup = {.format = weight->format,
                            .packed = weight->packed,
                            .indices = call->inputs[0]->data,
                            .y = call->outputs[0]->data,
                            .fault = call->fault,
                            .count = call->inputs[0]->count,
                            .index_type = call->inputs[0]->type};
  return weight->family->emit_lookup(emitter, &lookup);
}

const brolly_primitive_t brolly_primitive_lookup = {.infer = infer_lookup, .emit = emit_lookup};
