// Products of two tensors of which neither is a packed weight, by NumPy's rules.
#include "kernels/args/matmul.h"
#include "kernels/args/portable.h"
#include "src/base/checked.h"
#include "src/prims/layout.h"
#include "src/prims/simple.h"
#include "src/prims/vector_cpu.h"

// Tiled kernels count rows and columns in 32 bits.
#define MAX_TILED_EXTENT (1 << 30)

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

static brolly_status_t emit_plain(brolly_emitter_t* emitter, const brolly_call_t* call,
                                  operands_t operands) {
  brolly_tensor_t a = *call->inputs[0];
  brolly_tensor_t b = *call->inputs[1];
  BROLLY_TRY(brolly_make_dense(emitter, &a));
  BROLLY_TRY(brolly_make_dense(emitter, &b));
  const brolly_tensor_t* y = call->outputs[0];
  brolly_matmul_t matmul = {.a = a.data,
                            .b = b.data,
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

// The summed axis is the last, or else the one before it.
static brolly_status_t bind_factor(brolly_emitter_t* emitter, brolly_tensor_t x, bool sums_last,
                                   int batch_rank, brolly_factor_t* out_factor) {
  int rank = x.shape.rank;
  int64_t strides[BROLLY_MAX_RANK];
  if (!brolly_axis_strides(&x, strides) || (strides[rank - 1] != 1 && strides[rank - 2] != 1)) {
    BROLLY_TRY(brolly_make_dense(emitter, &x));
    brolly_dense_strides(&x.shape, strides);
    strides[rank - 1] = 1;
  }
  *out_factor = (brolly_factor_t){.data = x.data,
                                  .line_stride = strides[rank - 1 - sums_last],
                                  .depth_stride = strides[rank - 2 + sums_last]};
  for (int back = 0; back < brolly_min(batch_rank, rank - 2); ++back) {
    out_factor->batch_strides[back] = strides[rank - 3 - back];
  }
  return NULL;
}

typedef struct tiled_kernel_t {
  brolly_kernel_id_t id;
  brolly_type_t type;
  int32_t rows;
} tiled_kernel_t;

// The first that the device has is taken.
static const tiled_kernel_t gpu_kernels[] = {
    {BROLLY_KERNEL_mma_matmul, BROLLY_TYPE_F16, 128},
    {BROLLY_KERNEL_amd_matmul_f16, BROLLY_TYPE_F16, 64},
    {BROLLY_KERNEL_amd_matmul_f32, BROLLY_TYPE_F32, 64},
    {BROLLY_KERNEL_matmul_tiled_f16, BROLLY_TYPE_F16, 64},
    {BROLLY_KERNEL_matmul_tiled_f32, BROLLY_TYPE_F32, 64},
};

static brolly_status_t launch_tiled(brolly_emitter_t* emitter, const brolly_tiled_matmul_t* p,
                                    int64_t batches) {
  if (brolly_emits_for_cpu(emitter)) {
    brolly_grid_t grid = {.x = batches * brolly_ceil_div(p->m, BROLLY_MATMUL_CPU_ROWS) *
                               brolly_ceil_div(p->n, BROLLY_MATMUL_CPU_COLUMNS),
                          .shared_bytes = sizeof(brolly_matmul_scratch_t)};
    return brolly_emit(emitter, brolly_vector_kernel(emitter->target, BROLLY_VECTOR_MATMUL), grid,
                       p, sizeof(*p));
  }
  const tiled_kernel_t* kernel = gpu_kernels;
  while (kernel < gpu_kernels + BROLLY_COUNT_OF(gpu_kernels) - 1 &&
         (kernel->type != p->type || !brolly_target_has(emitter->target, kernel->id))) {
    ++kernel;
  }
  brolly_grid_t grid = {.x = batches * brolly_ceil_div(p->m, kernel->rows) *
                             brolly_ceil_div(p->n, BROLLY_MATMUL_GPU_COLUMNS),
                        .threads = BROLLY_PORTABLE_THREADS};
  return brolly_emit(emitter, kernel->id, grid, p, sizeof(*p));
}

// Vectors and tiny matrices would leave a tile almost empty.
static bool is_worth_tiles(const brolly_call_t* call, const operands_t* operands) {
  return call->outputs[0]->type != BROLLY_TYPE_BF16 && call->inputs[0]->shape.rank > 1 &&
         call->inputs[1]->shape.rank > 1 && operands->k >= BROLLY_PIECE &&
         brolly_max(operands->m, brolly_max(operands->n, operands->k)) > 2L * BROLLY_PIECE &&
         brolly_max(operands->m, brolly_max(operands->n, operands->k)) <= MAX_TILED_EXTENT;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  operands_t operands;
  BROLLY_TRY(describe(call, &operands));
  if (!is_worth_tiles(call, &operands)) return emit_plain(emitter, call, operands);
  int rank = operands.batch.rank;
  brolly_tiled_matmul_t matmul = {.y = call->outputs[0]->data,
                                  .batches.rank = rank,
                                  .m = (int32_t)operands.m,
                                  .n = (int32_t)operands.n,
                                  .k = (int32_t)operands.k,
                                  .type = call->outputs[0]->type};
  for (int back = 0; back < rank; ++back) {
    matmul.batches.dims[back] = operands.batch.dims[rank - 1 - back];
  }
  BROLLY_TRY(bind_factor(emitter, *call->inputs[0], true, rank, &matmul.a));
  BROLLY_TRY(bind_factor(emitter, *call->inputs[1], false, rank, &matmul.b));
  return launch_tiled(emitter, &matmul, brolly_shape_count(&operands.batch));
}

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node, (void)slot;
  return BROLLY_ROLE_STRIDED;
}

const brolly_primitive_t brolly_primitive_matmul = {.role = role, .infer = infer, .emit = emit};
