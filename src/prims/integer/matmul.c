// The product of two tensors of codes, by NumPy's rules.
#include <inttypes.h>

#include "src/base/checked.h"
#include "src/graph/codes.h"
#include "src/prims/core/simple.h"
#include "src/prims/gemm/shapes.h"
#include "src/prims/gemm/steps.h"
#include "src/prims/integer/epilogue.h"
#include "src/prims/integer/gemm.h"
#include "src/prims/integer/packing.h"

static brolly_status_t describe(const brolly_call_t* call, brolly_matmul_shapes_t* shapes) {
  brolly_shape_t b = call->inputs[BROLLY_INTEGER_B]->shape;
  if (call->node->params.integer.transposes_b) {
    if (b.rank != 2) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "B has shape %s, but must be a matrix",
                          BROLLY_SHAPE_TEXT(&b));
    }
    b = (brolly_shape_t){2, {b.dims[1], b.dims[0]}};
  }
  return brolly_multiply_shapes(&call->inputs[BROLLY_INTEGER_A]->shape, &b, shapes);
}

// Sets the steps for the zero points or scales in `slot`. They are one number, a vector with one
// for each line, or shaped like the operand with a k of 1.
static brolly_status_t find_steps(const brolly_call_t* call, const brolly_matmul_shapes_t* shapes,
                                  int slot, brolly_line_values_t* values) {
  const brolly_tensor_t* given = call->inputs[slot];
  if (!given || given->count == 1) return NULL;
  int side = slot % 2;
  int64_t lines = side ? shapes->n : shapes->m;
  const brolly_shape_t* shape = &given->shape;
  brolly_shape_t batch = {.rank = (int32_t)brolly_max(shape->rank - 2, 0)};
  for (int axis = 0; axis < batch.rank; ++axis) batch.dims[axis] = shape->dims[axis];
  bool has_lines = shape->rank == 1 ? given->count == lines
                                    : shape->dims[batch.rank + side] == lines &&
                                          shape->dims[batch.rank + !side] == 1;
  values->line_step = 1;
  values->matrix_step = brolly_shape_count(&batch) != 1;
  if (has_lines && (!values->matrix_step || brolly_shape_equal(&batch, &shapes->batches[side]))) {
    return NULL;
  }
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "the %s of %s has shape %s, but must be one number, or one for each of the "
                      "%" PRId64 " %s",
                      slot < BROLLY_INTEGER_A_SCALE ? "zero point" : "scale", side ? "B" : "A",
                      BROLLY_SHAPE_TEXT(shape), lines, side ? "columns" : "rows");
}

static brolly_status_t find_all_steps(const brolly_call_t* call,
                                      const brolly_matmul_shapes_t* shapes,
                                      brolly_integer_epilogue_t* codes) {
  BROLLY_TRY(find_steps(call, shapes, BROLLY_INTEGER_A_ZERO, &codes->a.zeros));
  BROLLY_TRY(find_steps(call, shapes, BROLLY_INTEGER_B_ZERO, &codes->b.zeros));
  BROLLY_TRY(find_steps(call, shapes, BROLLY_INTEGER_A_SCALE, &codes->a.scales));
  return find_steps(call, shapes, BROLLY_INTEGER_B_SCALE, &codes->b.scales);
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_matmul_shapes_t shapes;
  BROLLY_TRY(describe(call, &shapes));
  BROLLY_TRY(find_all_steps(call, &shapes, &(brolly_integer_epilogue_t){0}));
  return brolly_infer_integer_epilogue(call, &shapes.result, shapes.n);
}

static bool repeats_in_each_matrix(const brolly_line_values_t* values) {
  return values->line_step && !values->matrix_step;
}

// Batches that share b are one tall matrix, where a's zero points and scales allow it.
static brolly_status_t find_batches(const brolly_matmul_shapes_t* shapes,
                                    brolly_integer_gemm_t* p) {
  brolly_gemm_t* g = &p->gemm;
  if (brolly_shape_count(&shapes->batches[1]) == 1 && !repeats_in_each_matrix(&p->codes.a.zeros) &&
      !repeats_in_each_matrix(&p->codes.a.scales)) {
    g->m *= (int32_t)brolly_shape_count(&shapes->batch);
    g->batches.count = 1;
    return NULL;
  }
  int64_t strides[2][BROLLY_MAX_RANK] = {0};
  for (int side = 0; side < 2; ++side) {
    const brolly_shape_t* own = &shapes->batches[side];
    brolly_dense_strides(own, strides[side] + shapes->batch.rank - own->rank);
    for (int axis = 0; axis < shapes->batch.rank; ++axis) strides[side][axis] *= side ? g->n : g->m;
  }
  if (brolly_merge_batches(&shapes->batch, strides[0], strides[1], &g->batches)) return NULL;
  return brolly_error(BROLLY_OUT_OF_RANGE,
                      "a product of integers may broadcast along at most %d runs of batch axes; "
                      "expand one operand first",
                      BROLLY_GEMM_BATCH_AXES);
}

// A GPU needs whole pieces, so it gets a copy in which each row is the channels of a pixel.
static brolly_status_t bind_a(brolly_emitter_t* emitter, const brolly_tensor_t* a,
                              brolly_integer_gemm_t* p) {
  p->gemm.a.data = a->data;
  if (brolly_emits_for_cpu(emitter) || !a->count ||
      brolly_has_code_pieces(emitter, a->data, p->terms)) {
    return NULL;
  }
  const brolly_stencil_axis_t point = {1, 1, 1, 1, 1};
  brolly_unfold_codes_t unfold = {.x = a->data, .stencil = {{point, point, point}, p->terms}};
  BROLLY_TRY(brolly_emit_unfold_codes(emitter, a->count / p->terms, 1, &unfold));
  p->gemm.a.data = unfold.y;
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_matmul_shapes_t shapes;
  BROLLY_TRY(describe(call, &shapes));
  if (brolly_max(brolly_shape_count(&shapes.batch) * shapes.m, brolly_max(shapes.n, shapes.k)) >
      BROLLY_MAX_GEMM_EXTENT) {
    return brolly_product_too_large();
  }
  const brolly_tensor_t* b = call->inputs[BROLLY_INTEGER_B];
  brolly_filter_t matrices =
      brolly_code_matrices(&b->shape, b->type, call->node->params.integer.transposes_b);
  brolly_pack_codes_t packed;
  BROLLY_TRY(brolly_bind_packed_codes(emitter, call, &matrices, &packed));
  bool is_weight = call->node->inputs[BROLLY_INTEGER_B]->packing != NULL;
  brolly_integer_gemm_t p = {.gemm = {.b = {packed.y, .is_weight = is_weight},
                                      .m = (int32_t)shapes.m,
                                      .n = (int32_t)shapes.n,
                                      .k = packed.depth / 2},
                             .terms = (int32_t)shapes.k};
  BROLLY_TRY(brolly_begin_integer_epilogue(emitter, call, &shapes.result, p.gemm.n, &p));
  p.codes.b_sums = packed.sums;
  BROLLY_TRY(find_all_steps(call, &shapes, &p.codes));
  BROLLY_TRY(find_batches(&shapes, &p));
  BROLLY_TRY(bind_a(emitter, call->inputs[BROLLY_INTEGER_A], &p));
  BROLLY_TRY(brolly_emit_integer_gemm(emitter, p));
  return brolly_end_integer_epilogue(emitter, call, &shapes.result, &p);
}

const brolly_primitive_t brolly_primitive_integer_matmul = {.infer = infer, .emit = emit};
