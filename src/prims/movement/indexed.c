// Gathers with an index for each element, or a tuple of indices for each slice.
#include "src/prims/core/layout.h"
#include "src/prims/movement/units.h"

enum { TABLE, INDICES };

typedef struct layout_t {
  brolly_shape_t result;
  brolly_extent_t extent;
  brolly_gather_t gather;
  int64_t index_strides[BROLLY_MAX_RANK];  // of single indices, along their own axes
} layout_t;

static brolly_status_t misfit(const brolly_call_t* call) {
  return brolly_error(BROLLY_INVALID_ARGUMENT, "indices of shape %s do not fit data of shape %s",
                      BROLLY_SHAPE_TEXT(&call->inputs[INDICES]->shape),
                      BROLLY_SHAPE_TEXT(&call->inputs[TABLE]->shape));
}

// The bytes of the table's axes from `first` on.
static int64_t table_bytes(const brolly_call_t* call, int first) {
  const brolly_tensor_t* table = call->inputs[TABLE];
  return brolly_shape_span(&table->shape, first, table->shape.rank) * brolly_type_size(table->type);
}

static void extend(layout_t* layout, int64_t dim, int64_t stride, int64_t index_stride) {
  int64_t* strides[] = {layout->gather.strides, layout->gather.index_strides};
  brolly_extend(&layout->extent, dim, 2, strides, (int64_t[]){stride, index_stride});
}

static brolly_status_t lay_out_elements(const brolly_call_t* call, layout_t* layout) {
  const brolly_shape_t* table = &call->inputs[TABLE]->shape;
  const brolly_shape_t* indices = &call->inputs[INDICES]->shape;
  int indexed;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.indexed.axis, table->rank, &indexed));
  if (indices->rank != table->rank) return misfit(call);
  layout->result = *indices;
  layout->gather.depth = 1;
  layout->gather.axes[0] =
      (brolly_indexed_axis_t){table->dims[indexed], table_bytes(call, indexed + 1)};
  for (int axis = table->rank - 1; axis >= 0; --axis) {
    if (axis != indexed && indices->dims[axis] > table->dims[axis]) return misfit(call);
    extend(layout, indices->dims[axis], axis == indexed ? 0 : table_bytes(call, axis + 1),
           layout->index_strides[axis]);
  }
  return NULL;
}

static brolly_status_t lay_out_tuples(const brolly_call_t* call, layout_t* layout) {
  const brolly_shape_t* table = &call->inputs[TABLE]->shape;
  brolly_shape_t* result = &layout->result;
  *result = call->inputs[INDICES]->shape;
  int64_t batch_axes = call->node->params.indexed.axis;
  int64_t depth = brolly_shape_last(result);
  if (batch_axes < 0 || batch_axes >= result->rank || depth > table->rank - batch_axes) {
    return misfit(call);
  }
  int first = (int)batch_axes;
  int end = first + (int)depth;
  for (int axis = 0; axis < first; ++axis) {
    if (result->dims[axis] != table->dims[axis]) return misfit(call);
  }
  layout->gather.depth = (int16_t)depth;
  for (int axis = first; axis < end; ++axis) {
    layout->gather.axes[axis - first] =
        (brolly_indexed_axis_t){table->dims[axis], table_bytes(call, axis + 1)};
  }
  --result->rank;
  int64_t tuples = brolly_shape_span(result, first, result->rank);
  extend(layout, brolly_shape_span(table, end, table->rank), table_bytes(call, table->rank), 0);
  extend(layout, tuples, 0, depth);
  extend(layout, brolly_shape_span(result, 0, first), table_bytes(call, first), tuples * depth);
  int rank = result->rank + table->rank - end;
  if (rank > BROLLY_MAX_RANK) return brolly_rank_error(rank);
  for (int axis = end; axis < table->rank; ++axis) result->dims[result->rank++] = table->dims[axis];
  return NULL;
}

static brolly_status_t lay_out(const brolly_call_t* call, layout_t* layout) {
  return call->node->params.indexed.by_tuples ? lay_out_tuples(call, layout)
                                              : lay_out_elements(call, layout);
}

static brolly_status_t infer(const brolly_call_t* call) {
  layout_t layout = {0};
  BROLLY_TRY(lay_out(call, &layout));
  if (call->inputs[TABLE]->count == 0 && brolly_shape_count(&layout.result)) return misfit(call);
  call->outputs[0]->shape = layout.result;
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  layout_t layout = {0};
  brolly_tensor_t indices = *call->inputs[INDICES];
  BROLLY_TRY(brolly_make_strided(emitter, &indices, layout.index_strides));
  BROLLY_TRY(lay_out(call, &layout));
  brolly_gather_t* gather = &layout.gather;
  gather->x = call->inputs[TABLE]->data;
  gather->indices = indices.data;
  gather->y = call->outputs[0]->data;
  gather->fault = call->fault;
  gather->unit_bytes = brolly_type_size(call->outputs[0]->type);
  gather->index_type = (int16_t)call->inputs[INDICES]->type;
  return brolly_emit_gather(emitter, *gather, layout.extent);
}

// Exports expand the indices to the shape of the result, which they then outweigh.
static brolly_role_t role(const brolly_node_t* node, int slot) {
  return slot == INDICES && !node->params.indexed.by_tuples ? BROLLY_ROLE_STRIDED
                                                            : BROLLY_ROLE_DATA;
}

const brolly_primitive_t brolly_primitive_indexed = {.role = role, .infer = infer, .emit = emit};
