// The k largest or smallest elements along an axis, in order, and their indices.
#include <inttypes.h>

#include "kernels/args/top_k.h"
#include "src/base/checked.h"
#include "src/prims/simple.h"

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_shape_t shape = call->inputs[0]->shape;
  int axis;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.top_k.axis, shape.rank, &axis));
  BROLLY_TRY(brolly_expect_one(call->inputs[1], "k"));
  int64_t k = brolly_host_integer(call->inputs[1], 0);
  if (k < 0 || k > shape.dims[axis]) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "k is %" PRId64 ", but axis %d of shape %s has %" PRId64 " elements", k,
                        axis, BROLLY_SHAPE_TEXT(&shape), shape.dims[axis]);
  }
  if (shape.dims[axis] > INT32_MAX) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "the axis is above brolly's limit of %d", INT32_MAX);
  }
  shape.dims[axis] = k;
  call->outputs[0]->shape = call->outputs[1]->shape = shape;
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[0];
  int axis = brolly_wrap_axis(call->node->params.top_k.axis, x->shape.rank);
  brolly_merge_t merge = {.x = x->data,
                          .values = call->outputs[0]->data,
                          .indices = call->outputs[1]->data,
                          .width = x->shape.dims[axis],
                          .stride = brolly_shape_span(&x->shape, axis + 1, x->shape.rank),
                          .k = call->outputs[0]->shape.dims[axis],
                          .type = x->type,
                          .largest_first = call->node->params.top_k.largest_first};
  int64_t rows = x->count / merge.width;
  // A row's last run, with all its slots, reaches at most k past the row's end.
  void* lists[2] = {0};
  for (size_t index = 0; index < BROLLY_COUNT_OF(lists); ++index) {
    BROLLY_TRY(brolly_emitter_scratch(emitter, rows * (merge.width + merge.k), sizeof(int32_t),
                                      &lists[index]));
  }
  merge.span = 1;
  for (int pass = 0; pass == 0 || merge.from; ++pass, merge.span *= BROLLY_MERGE_WAYS) {
    merge.runs = brolly_ceil_div(merge.width, merge.span);
    merge.to = merge.runs > BROLLY_MERGE_WAYS ? lists[pass % 2] : NULL;
    brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_merge_runs, BROLLY_KERNEL_merge_runs,
                                   .items = rows * merge.runs * brolly_min(merge.span, merge.k),
                                   .elements = BROLLY_MERGE_WAYS};
    BROLLY_TRY(brolly_emit_items(emitter, kernel, &merge, sizeof(merge)));
    merge.from = merge.to;
  }
  return NULL;
}

const brolly_primitive_t brolly_primitive_top_k = {
    .role = brolly_role_rest_on_host, .infer = infer, .emit = emit};
