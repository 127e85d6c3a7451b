// Products of two tensors of which neither is a packed weight, by NumPy's rules.
#include "kernels/gemm/cpu_matmul_args.h"
#include "src/base/checked.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/gemm/gemm.h"
#include "src/prims/gemm/shapes.h"
#include "src/prims/gemm/steps.h"

typedef brolly_matmul_shapes_t operands_t;

static brolly_status_t describe(const brolly_call_t* call, operands_t* operands) {
  return brolly_multiply_shapes(&call->inputs[0]->shape, &call->inputs[1]->shape, operands);
}

static brolly_status_t infer(const brolly_call_t* call) {
  operands_t operands;
  BROLLY_TRY(describe(call, &operands));
  call->outputs[0]->shape = operands.result;
  return NULL;
}

// An operand as matrices of [lines, k], whose batch axes are the result's.
typedef struct factor_t {
  const void* data;
  int64_t lines;
  int64_t line_stride;
  int64_t k_stride;
  int64_t batch_strides[BROLLY_MAX_RANK];  // zero where it is broadcast
} factor_t;

// Fails if no axis of the matrices runs along memory.
static bool view_factor(const brolly_tensor_t* x, const operands_t* operands, int operand,
                        factor_t* out_factor) {
  int rank = x->shape.rank;
  int64_t strides[BROLLY_MAX_RANK];
  if (!brolly_axis_strides(x, strides)) return false;
  bool k_is_last = !operand || rank == 1;
  *out_factor = (factor_t){.data = x->data,
                           .lines = operand ? operands->n : operands->m,
                           .line_stride = rank > 1 ? strides[rank - 1 - k_is_last] : 0,
                           .k_stride = strides[rank - 2 + k_is_last]};
  for (int axis = 0; axis < rank - 2; ++axis) {
    out_factor->batch_strides[operands->batch.rank - (rank - 2) + axis] = strides[axis];
  }
  // The stride of an axis of length one is free.
  if (operands->k == 0) out_factor->line_stride = 0;
  if (operands->k <= 1) out_factor->k_stride = out_factor->line_stride != 1;
  if (out_factor->lines == 1) out_factor->line_stride = out_factor->k_stride != 1;
  return (out_factor->k_stride == 1 || out_factor->line_stride == 1) &&
         (uint64_t)(out_factor->line_stride | out_factor->k_stride) <= INT32_MAX;
}

static brolly_status_t bind_factor(brolly_emitter_t* emitter, brolly_tensor_t x,
                                   const operands_t* operands, int operand, bool must_be_dense,
                                   factor_t* out_factor) {
  if (!must_be_dense && view_factor(&x, operands, operand, out_factor)) return NULL;
  BROLLY_TRY(brolly_make_dense(emitter, &x));
  return view_factor(&x, operands, operand, out_factor) ? NULL : brolly_product_too_large();
}

static bool merge_batches(const brolly_shape_t* batch, const factor_t* factors,
                          brolly_batches_t* out_batches) {
  return brolly_merge_batches(batch, factors[0].batch_strides, factors[1].batch_strides,
                              out_batches);
}

// Gives every batch a copy of its own, so that all batch axes merge.
static brolly_status_t expand_factor(brolly_emitter_t* emitter, const operands_t* operands,
                                     brolly_type_t type, int operand, factor_t* factor) {
  int rank = operands->batch.rank;
  brolly_tensor_t copy = {.type = type, .shape = operands->batch};
  int64_t* strides = factor->batch_strides;
  int line_axis = rank + operand;
  int k_axis = rank + !operand;
  copy.shape.rank += 2;
  copy.shape.dims[line_axis] = factor->lines;
  copy.shape.dims[k_axis] = operands->k;
  strides[line_axis] = factor->line_stride;
  strides[k_axis] = factor->k_stride;
  copy.count = brolly_shape_count(&copy.shape);
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, copy.count, (size_t)brolly_type_size(type), &copy.data));
  if (copy.count) {
    BROLLY_TRY(brolly_emit_strided_copy(emitter, factor->data, strides, &copy.shape, &copy));
  }
  return bind_factor(emitter, copy, operands, operand, true, factor);
}

static brolly_matrix_t matrix_of(const factor_t* factor) {
  bool is_transposed = factor->k_stride != 1;
  return (brolly_matrix_t){factor->data,
                           (int32_t)(is_transposed ? factor->k_stride : factor->line_stride),
                           is_transposed};
}

// Batches that share b, and whose a follow each other, are one tall matrix.
static void stack_batches(brolly_gemm_t* g) {
  brolly_batches_t* batches = &g->batches;
  if (batches->rank != 1 || batches->strides[1][0] || g->a.is_transposed) return;
  int64_t stride = g->m == 1 ? batches->strides[0][0] : g->a.stride;
  if (batches->strides[0][0] != g->m * stride || (uint64_t)stride > INT32_MAX ||
      g->m > BROLLY_MAX_GEMM_EXTENT / batches->count) {
    return;
  }
  g->a.stride = (int32_t)stride;
  g->m *= batches->count;
  *batches = (brolly_batches_t){.count = 1};
}

// Vectors and tiny matrices would leave a tile of the CPU's almost empty.
static bool is_small_for_cpu(const brolly_call_t* call, const operands_t* operands) {
  return call->inputs[0]->shape.rank == 1 || call->inputs[1]->shape.rank == 1 ||
         operands->k < BROLLY_PIECE ||
         brolly_max(operands->m, brolly_max(operands->n, operands->k)) <= 2L * BROLLY_PIECE;
}

static brolly_status_t emit_small_for_cpu(brolly_emitter_t* emitter, const brolly_gemm_t* g) {
  brolly_small_matmul_t matmul = {.gemm = *g};
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_small_matmul,
                                 .items = g->batches.count *
                                          brolly_ceil_div(g->m, BROLLY_SMALL_MATMUL_ROWS) *
                                          brolly_ceil_div(g->n, BROLLY_CPU_LANES),
                                 .elements = brolly_min(g->n, BROLLY_CPU_LANES) * g->k};
  return brolly_emit_items(emitter, kernel, &matmul, sizeof(matmul));
}

static brolly_status_t emit_tiles_for_cpu(brolly_emitter_t* emitter, const brolly_gemm_t* g) {
  brolly_grid_t grid = {.x = g->batches.count * brolly_ceil_div(g->m, BROLLY_MATMUL_CPU_ROWS) *
                             brolly_ceil_div(g->n, BROLLY_MATMUL_CPU_COLUMNS),
                        .shared_bytes = sizeof(brolly_matmul_scratch_t)};
  return brolly_emit(emitter,
                     brolly_simd_kernel(emitter->target, BROLLY_KERNEL_cpu_matmul_portable), grid,
                     g, sizeof(*g));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  operands_t operands;
  BROLLY_TRY(describe(call, &operands));
  if (brolly_max(brolly_max(operands.m, operands.n),
                 brolly_max(operands.k, brolly_shape_count(&operands.batch))) >
      BROLLY_MAX_GEMM_EXTENT) {
    return brolly_product_too_large();
  }
  const brolly_tensor_t* y = call->outputs[0];
  float scale = call->node->params.matmul.scale;
  brolly_gemm_t gemm = {.m = (int32_t)operands.m,
                        .n = (int32_t)operands.n,
                        .k = (int32_t)operands.k,
                        .epilogue = {.y = y->data,
                                     .scale = scale != 0 ? scale : 1,
                                     .columns = (int32_t)operands.n,
                                     .type = y->type}};
  bool is_small = brolly_emits_for_cpu(emitter) && is_small_for_cpu(call, &operands);
  factor_t factors[2];
  for (int i = 0; i < 2; ++i) {
    BROLLY_TRY(bind_factor(emitter, *call->inputs[i], &operands, i, is_small && i, &factors[i]));
  }
  if (!merge_batches(&operands.batch, factors, &gemm.batches)) {
    for (int i = 0; i < 2; ++i)
      BROLLY_TRY(expand_factor(emitter, &operands, y->type, i, &factors[i]));
    merge_batches(&operands.batch, factors, &gemm.batches);
  }
  gemm.a = matrix_of(&factors[0]);
  gemm.b = matrix_of(&factors[1]);
  stack_batches(&gemm);
  if (!brolly_emits_for_cpu(emitter)) return brolly_emit_strided_product(emitter, &gemm);
  return is_small ? emit_small_for_cpu(emitter, &gemm) : emit_tiles_for_cpu(emitter, &gemm);
}

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node, (void)slot;
  return BROLLY_ROLE_STRIDED;
}

const brolly_primitive_t brolly_primitive_matmul = {.role = role, .infer = infer, .emit = emit};
