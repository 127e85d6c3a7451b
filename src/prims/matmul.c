// Products of two tensors of which neither is a packed weight, by NumPy's rules.
#include "src/base/checked.h"
#include "src/prims/simple.h"

typedef struct operands_t {
  brolly_shape_t a_batch;
  brolly_shape_t b_batch;
  brolly_shape_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
} operands_t;

static brolly_shape_t batch_of(brolly_shape_t shape) {
  shape.rank = (int32_t)brolly_max(shape.rank - 2, 0);
  return shape;
}

static brolly_status_t describe(const brolly_call_t* call, operands_t* operands) {
  const brolly_shape_t* a = &call->inputs[0]->shape;
  const brolly_shape_t* b = &call->inputs[1]->shape;
  *operands = (operands_t){.a_batch = batch_of(*a),
                           .b_batch = batch_of(*b),
                           .m = a->rank > 1 ? a->dims[a->rank - 2] : 1,
                           .n = b->rank > 1 ? brolly_shape_last(b) : 1,
                           .k = brolly_shape_last(a)};
  if (a->rank == 0 || b->rank == 0 || b->dims[operands->b_batch.rank] != operands->k) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "cannot multiply shape %s by shape %s: K differs",
                        BROLLY_SHAPE_TEXT(a), BROLLY_SHAPE_TEXT(b));
  }
  return brolly_shape_broadcast(&operands->a_batch, &operands->b_batch, &operands->batch);
}

static brolly_status_t infer(const brolly_call_t* call) {
  operands_t operands;
  BROLLY_TRY(describe(call, &operands));
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = operands.batch;
  if (call->inputs[0]->shape.rank > 1) shape->dims[shape->rank++] = operands.m;
  if (call->inputs[1]->shape.rank > 1) shape->dims[shape->rank++] = operands.n;
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  operands_t operands;
  BROLLY_TRY(describe(call, &operands));
  const brolly_tensor_t* y = call->outputs[0];
  brolly_matmul_t matmul = {.a = call->inputs[0]->data,
                            .b = call->inputs[1]->data,
                            .y = y->data,
                            .batches.rank = operands.batch.rank,
                            .m = operands.m,
                            .n = operands.n,
                            .k = operands.k,
                            .type = y->type};
  int64_t a_strides[BROLLY_MAX_RANK];
  int64_t b_strides[BROLLY_MAX_RANK];
  brolly_dense_strides(&operands.a_batch, a_strides);
  brolly_dense_strides(&operands.b_batch, b_strides);
  for (int back = 1; back <= operands.batch.rank; ++back) {
    matmul.batches.dims[back - 1] = operands.batch.dims[operands.batch.rank - back];
    if (back <= operands.a_batch.rank)
      matmul.a_strides[back - 1] = a_strides[operands.a_batch.rank - back];
    if (back <= operands.b_batch.rank)
      matmul.b_strides[back - 1] = b_strides[operands.b_batch.rank - back];
  }
  int64_t lanes = brolly_lanes(emitter);
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_matmul, BROLLY_KERNEL_matmul,
                                 .items = brolly_shape_count(&operands.batch) *
                                          brolly_ceil_div(matmul.m, BROLLY_MATMUL_ROWS) *
                                          brolly_ceil_div(matmul.n, lanes),
                                 .elements = brolly_min(matmul.n, lanes) * matmul.k};
  return brolly_emit_items(emitter, kernel, &matmul, sizeof(matmul));
}

const brolly_primitive_t brolly_primitive_matmul = {.infer = infer, .emit = emit};
