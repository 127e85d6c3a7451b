#include "src/prims/gemm/shapes.h"

#include "src/base/checked.h"

static brolly_shape_t batch_of(brolly_shape_t shape) {
  shape.rank = (int32_t)brolly_max(shape.rank - 2, 0);
  return shape;
}

brolly_status_t brolly_multiply_shapes(const brolly_shape_t* a, const brolly_shape_t* b,
                                       brolly_matmul_shapes_t* out_shapes) {
  brolly_matmul_shapes_t* shapes = out_shapes;
  *shapes = (brolly_matmul_shapes_t){.batches = {batch_of(*a), batch_of(*b)},
                                     .m = a->rank > 1 ? a->dims[a->rank - 2] : 1,
                                     .n = b->rank > 1 ? brolly_shape_last(b) : 1,
                                     .k = brolly_shape_last(a)};
  if (a->rank == 0 || b->rank == 0 || b->dims[shapes->batches[1].rank] != shapes->k) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "cannot multiply shape %s by shape %s: K differs",
                        BROLLY_SHAPE_TEXT(a), BROLLY_SHAPE_TEXT(b));
  }
  BROLLY_TRY(brolly_shape_broadcast(&shapes->batches[0], &shapes->batches[1], &shapes->batch));
  shapes->result = shapes->batch;
  if (a->rank > 1) shapes->result.dims[shapes->result.rank++] = shapes->m;
  if (b->rank > 1) shapes->result.dims[shapes->result.rank++] = shapes->n;
  return NULL;
}

bool brolly_merge_batches(const brolly_shape_t* batch, const int64_t* a_strides,
                          const int64_t* b_strides, brolly_batches_t* out_batches) {
  const int64_t* strides[] = {a_strides, b_strides};
  brolly_batches_t* all = out_batches;
  *all = (brolly_batches_t){.count = (int32_t)brolly_shape_count(batch)};
  for (int axis = batch->rank - 1; axis >= 0; --axis) {
    int32_t dim = (int32_t)batch->dims[axis];
    if (dim == 1) continue;
    int last = all->rank - 1;
    bool continues = last >= 0;
    for (int i = 0; continues && i < 2; ++i) {
      continues = strides[i][axis] == all->strides[i][last] * all->dims[last].value;
    }
    if (continues) {
      all->dims[last] = brolly_divisor(all->dims[last].value * dim);
      continue;
    }
    if (all->rank == BROLLY_GEMM_BATCH_AXES) return false;
    for (int i = 0; i < 2; ++i) all->strides[i][all->rank] = strides[i][axis];
    all->dims[all->rank++] = brolly_divisor(dim);
  }
  return true;
}
