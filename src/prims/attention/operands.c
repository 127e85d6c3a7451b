#include "src/prims/attention/operands.h"

#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

// An input as matrices with the result's batch axes, which may repeat by strides of zero.
typedef struct operand_t {
  brolly_tensor_t x;
  int64_t strides[BROLLY_MAX_RANK];
  int64_t group;  // 0 if each head of the result must have its own
  bool is_transposed;
  bool is_mask;
} operand_t;

brolly_status_t brolly_misshapen(const brolly_tensor_t* tensor, const char* name,
                                 const char* expectation) {
  return brolly_error(BROLLY_INVALID_ARGUMENT, "%s has shape %s, but must be %s", name,
                      BROLLY_SHAPE_TEXT(&tensor->shape), expectation);
}

brolly_status_t brolly_check_packed_batch(const brolly_tensor_t* offsets, int64_t batch,
                                          int64_t heads) {
  if (batch > BROLLY_MAX_PACKED_SEQUENCES || batch * heads > BROLLY_MAX_SEQUENCE_LENGTH) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "the batch has more than %d sequences, or %d heads over all of them",
                        BROLLY_MAX_PACKED_SEQUENCES, BROLLY_MAX_SEQUENCE_LENGTH);
  }
  return brolly_expect_shape(offsets, "cumulative_sequence_length",
                             (brolly_shape_t){1, {batch + 1}});
}

int64_t brolly_inner_batch(const brolly_tensor_t* x) {
  int64_t matrix = x->shape.dims[1] * x->shape.dims[2];
  int64_t span = 1;
  for (int part = 0; matrix && part < x->layout.extent.rank - 1; ++part) {
    span *= x->layout.extent.dims[part];
    if (span > matrix && span % matrix == 0) return span / matrix;
  }
  return 1;
}

// Exports share key heads among query heads by expanding them, which leaves a stride of zero within
// the axis of the heads.
static bool find_repeated_heads(operand_t* operand) {
  const brolly_layout_t* layout = &operand->x.layout;
  const int64_t* dims = operand->x.shape.dims;
  for (int part = 0; operand->x.shape.rank == 4 && part < layout->extent.rank; ++part) {
    int64_t group = layout->extent.dims[part];
    if (layout->strides[part] != 0 || dims[1] % group != 0) continue;
    brolly_tensor_t split = operand->x;
    split.shape = (brolly_shape_t){5, {dims[0], dims[1] / group, group, dims[2], dims[3]}};
    int64_t strides[BROLLY_MAX_RANK];
    if (!brolly_axis_strides(&split, strides) || strides[2] != 0) continue;
    for (int axis = 0; axis < 4; ++axis) operand->strides[axis] = strides[axis + (axis > 1)];
    operand->x.shape.dims[1] /= group;
    operand->group *= group;
    return true;
  }
  return false;
}

static void swap_last_two(int64_t* values, int rank) {
  int64_t last = values[rank - 1];
  values[rank - 1] = values[rank - 2];
  values[rank - 2] = last;
}

static void raise_rank(operand_t* operand, int rank) {
  brolly_shape_t* shape = &operand->x.shape;
  for (int axis = rank - 1, from = shape->rank - 1; axis >= 0; --axis, --from) {
    operand->strides[axis] = from >= 0 ? operand->strides[from] : 0;
    shape->dims[axis] = from >= 0 ? shape->dims[from] : 1;
  }
  shape->rank = rank;
}

// Fails unless the kernels can read the operand where it is.
static bool describe_heads(const operand_t* operand, const brolly_shape_t* y,
                           brolly_heads_t* out_heads) {
  int rank = y->rank;
  const int64_t* strides = operand->strides;
  brolly_extent_t batch = {0};
  int64_t batch_strides[BROLLY_MAX_RANK] = {0};
  for (int axis = rank - 4; axis >= 0; --axis) {
    brolly_extend(&batch, y->dims[axis], 1, (int64_t*[]){batch_strides}, &strides[axis]);
  }
  *out_heads = (brolly_heads_t){operand->x.data, batch_strides[0], rank > 2 ? strides[rank - 3] : 0,
                                strides[rank - 2]};
  if (batch.rank > 1) return false;
  if (operand->is_mask) return strides[rank - 1] == 0 || strides[rank - 1] == 1;
  bool has_columns = operand->x.shape.dims[rank - 1] > 1;
  return (!has_columns || strides[rank - 1] == 1) && strides[rank - 2] >= 0 &&
         strides[rank - 2] <= BROLLY_MAX_KV_ROW_STRIDE;
}

static brolly_status_t bind_heads(brolly_emitter_t* emitter, operand_t* operand,
                                  const brolly_shape_t* y, brolly_heads_t* out_heads) {
  brolly_tensor_t* x = &operand->x;
  if (!brolly_axis_strides(x, operand->strides) &&
      !(operand->group && find_repeated_heads(operand))) {
    BROLLY_TRY(brolly_make_strided(emitter, x, operand->strides));
  }
  raise_rank(operand, y->rank);
  if (operand->is_transposed) {
    swap_last_two(x->shape.dims, y->rank);
    swap_last_two(operand->strides, y->rank);
  }
  if (describe_heads(operand, y, out_heads)) return NULL;

  // Several batch axes become one only if none of them repeats.
  for (int axis = 0; y->rank > 4 && axis < y->rank - 3; ++axis) x->shape.dims[axis] = y->dims[axis];
  const void* source = x->data;
  x->count = brolly_shape_count(&x->shape);
  BROLLY_TRY(brolly_emitter_scratch(emitter, x->count, brolly_type_size(x->type), &x->data));
  BROLLY_TRY(brolly_emit_strided_copy(emitter, source, operand->strides, &x->shape, x));
  brolly_dense_strides(&x->shape, operand->strides);
  (void)describe_heads(operand, y, out_heads);
  return NULL;
}

brolly_status_t brolly_bind_queries(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                    const brolly_shape_t* y, brolly_heads_t* out_heads) {
  return bind_heads(emitter, &(operand_t){*x}, y, out_heads);
}

brolly_status_t brolly_bind_kv(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                               bool is_transposed, int64_t group, const brolly_shape_t* y,
                               brolly_kv_view_t* out_view) {
  operand_t operand = {*x, .group = group, .is_transposed = is_transposed};
  brolly_heads_t heads;
  BROLLY_TRY(bind_heads(emitter, &operand, y, &heads));
  if (heads.head_stride == 0 && y->rank > 2) operand.group = y->dims[y->rank - 3];
  *out_view = (brolly_kv_view_t){heads.data, heads.batch_stride, heads.head_stride,
                                 (int32_t)heads.row_stride, brolly_divisor((int32_t)operand.group)};
  return NULL;
}

brolly_status_t brolly_bind_mask(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                 const brolly_shape_t* y, brolly_mask_t* mask) {
  operand_t operand = {*x, .is_mask = true};
  BROLLY_TRY(bind_heads(emitter, &operand, y, &mask->rows));
  mask->key_stride = operand.strides[y->rank - 1] != 0;
  return NULL;
}

brolly_mask_t brolly_dense_bias(const brolly_tensor_t* bias) {
  if (!bias) return (brolly_mask_t){0};
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(&bias->shape, strides);
  return (brolly_mask_t){{bias->data, strides[0], strides[1], bias->shape.dims[3]},
                         .key_stride = 1};
}

brolly_heads_t brolly_result_heads(const brolly_tensor_t* y) {
  operand_t operand = {*y};
  brolly_heads_t heads;
  (void)brolly_axis_strides(y, operand.strides);
  (void)describe_heads(&operand, &y->shape, &heads);
  return heads;
}
