// Gathers and scatters with an index for each element, or a tuple of indices for each slice.
#include "src/prims/simple.h"

enum { TABLE, INDICES, UPDATES };

static brolly_status_t misfit(const brolly_call_t* call) {
  return brolly_error(BROLLY_INVALID_ARGUMENT, "indices of shape %s do not fit data of shape %s",
                      BROLLY_SHAPE_TEXT(&call->inputs[INDICES]->shape),
                      BROLLY_SHAPE_TEXT(&call->inputs[TABLE]->shape));
}

static brolly_status_t lay_out_elements(const brolly_call_t* call, brolly_indexed_t* layout,
                                        brolly_shape_t* dense) {
  const brolly_shape_t* table = &call->inputs[TABLE]->shape;
  *dense = call->inputs[INDICES]->shape;
  int indexed_axis;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.indexed.axis, table->rank, &indexed_axis));
  if (dense->rank != table->rank) return misfit(call);
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(table, strides);
  layout->run = layout->depth = 1;
  layout->axis_lengths[0] = table->dims[indexed_axis];
  layout->axis_strides[0] = strides[indexed_axis];
  strides[indexed_axis] = 0;
  int64_t* merged = layout->strides;
  for (int axis = table->rank - 1; axis >= 0; --axis) {
    if (axis != indexed_axis && dense->dims[axis] > table->dims[axis]) return misfit(call);
    brolly_extend(&layout->extent, dense->dims[axis], 1, &merged, &strides[axis]);
  }
  return NULL;
}

static brolly_status_t lay_out_tuples(const brolly_call_t* call, brolly_indexed_t* layout,
                                      brolly_shape_t* dense) {
  const brolly_shape_t* table = &call->inputs[TABLE]->shape;
  *dense = call->inputs[INDICES]->shape;
  int64_t batch_axes = call->node->params.indexed.axis;
  layout->depth = brolly_shape_last(dense);
  if (batch_axes < 0 || batch_axes >= dense->rank || layout->depth > table->rank - batch_axes)
    return misfit(call);
  int first = (int)batch_axes;
  int end = first + (int)layout->depth;
  for (int axis = 0; axis < first; ++axis) {
    if (dense->dims[axis] != table->dims[axis]) return misfit(call);
  }
  for (int axis = first; axis < end; ++axis) {
    layout->axis_lengths[axis - first] = table->dims[axis];
    layout->axis_strides[axis - first] = brolly_shape_span(table, axis + 1, table->rank);
  }
  --dense->rank;
  layout->run = brolly_shape_span(table, end, table->rank);
  layout->extent = (brolly_extent_t){{layout->run, brolly_shape_span(dense, first, dense->rank),
                                      brolly_shape_span(dense, 0, first)},
                                     3};
  layout->strides[0] = 1;
  layout->strides[2] = brolly_shape_span(table, first, table->rank);
  if (dense->rank + table->rank - end > BROLLY_MAX_RANK)
    return brolly_rank_error(dense->rank + table->rank - end);
  for (int axis = end; axis < table->rank; ++axis) dense->dims[dense->rank++] = table->dims[axis];
  return NULL;
}

static brolly_status_t lay_out(const brolly_call_t* call, brolly_indexed_t* layout,
                               brolly_shape_t* dense) {
  *layout = (brolly_indexed_t){0};
  return call->node->params.indexed.by_tuples ? lay_out_tuples(call, layout, dense)
                                              : lay_out_elements(call, layout, dense);
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_indexed_t layout;
  brolly_shape_t dense;
  BROLLY_TRY(lay_out(call, &layout, &dense));
  if (call->inputs[TABLE]->count == 0 && brolly_shape_count(&dense) != 0) return misfit(call);
  call->outputs[0]->shape = call->inputs[UPDATES] ? call->inputs[TABLE]->shape : dense;
  return brolly_expect_shape(call->inputs[UPDATES], "updates", dense);
}

static brolly_status_t emit_combination(brolly_emitter_t* emitter, const brolly_call_t* call,
                                        const brolly_indexed_t* scatter) {
  const brolly_indexed_params_t* params = &call->node->params.indexed;
  const brolly_tensor_t* updates = call->inputs[UPDATES];
  if (updates->count == 0) return NULL;
  brolly_combine_t combine = {.scatter = *scatter,
                              .count = updates->count / scatter->run,
                              .stride = scatter->run,
                              .reduction = params->reduction,
                              .type = updates->type};
  if (!params->by_tuples) {
    int axis = brolly_wrap_axis(params->axis, updates->shape.rank);
    combine.count = updates->shape.dims[axis];
    combine.stride = brolly_shape_span(&updates->shape, axis + 1, updates->shape.rank);
  }
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_combine, BROLLY_KERNEL_combine,
                                 .items = updates->count / combine.count,
                                 .elements = combine.count};
  return brolly_emit_items(emitter, kernel, &combine, sizeof(combine));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* updates = call->inputs[UPDATES];
  const brolly_tensor_t* y = call->outputs[0];
  brolly_indexed_t indexed;
  brolly_shape_t dense;
  BROLLY_TRY(lay_out(call, &indexed, &dense));
  if (updates) BROLLY_TRY(brolly_emit_copy(emitter, call->inputs[TABLE]->data, y));
  indexed.table = updates ? y->data : call->inputs[TABLE]->data;
  indexed.dense = updates ? updates->data : y->data;
  indexed.indices = call->inputs[INDICES]->data;
  indexed.index_type = call->inputs[INDICES]->type;
  indexed.fault = call->fault;
  indexed.element_bytes = brolly_type_size(y->type);
  indexed.writes_table = updates != NULL;
  if (updates && call->node->params.indexed.combines)
    return emit_combination(emitter, call, &indexed);
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_indexed, BROLLY_KERNEL_indexed,
                                 .items = brolly_shape_count(&dense)};
  return brolly_emit_items(emitter, kernel, &indexed, sizeof(indexed));
}

const brolly_primitive_t brolly_primitive_indexed = {.infer = infer, .emit = emit};
