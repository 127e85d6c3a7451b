// Attention over plain keys and values, with the broadcasting of the products that it stands for.
#include <math.h>

#include "kernels/args/dot_attention.h"
#include "kernels/args/portable.h"
#include "kernels/cpu/heavy.h"
#include "kernels/cpu/scalar.h"
#include "src/prims/layout.h"
#include "src/prims/simple.h"
#include "src/prims/vector_cpu.h"

// Far above BROLLY_MAX_HEAD_SIZE, since a product of undeclared size may have been taken for
// attention.
#define MAX_CHANNELS 65536

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  if (slot <= BROLLY_DOT_MASK) return BROLLY_ROLE_STRIDED;
  if (slot == BROLLY_DOT_PAST) return BROLLY_ROLE_SHAPE;
  return slot == BROLLY_DOT_LENGTHS ? BROLLY_ROLE_DATA : BROLLY_ROLE_HOST;
}

// Counting from the last axis, which is 1. Missing axes have a length of one.
static int64_t dim_from_back(const brolly_shape_t* shape, int back) {
  return back <= shape->rank ? shape->dims[shape->rank - back] : 1;
}

static brolly_status_t mismatch(const brolly_call_t* call) {
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "queries of shape %s, transposed keys of shape %s and values of shape %s "
                      "do not fit together",
                      BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_DOT_QUERY]->shape),
                      BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_DOT_KEY]->shape),
                      BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_DOT_VALUE]->shape));
}

// How many query heads share each head of the keys or values, other than by broadcasting.
static int64_t declared_group(const brolly_call_t* call, int slot) {
  int64_t heads = dim_from_back(&call->inputs[BROLLY_DOT_QUERY]->shape, 3);
  int64_t own = dim_from_back(&call->inputs[slot]->shape, 3);
  bool may_group = call->node->params.dot_attention.groups_heads && slot != BROLLY_DOT_MASK;
  return may_group && own > 1 && heads > own && heads % own == 0 ? heads / own : 1;
}

// Broadcasts `shape` with an input, whose last two dimensions count as given.
static brolly_status_t include(const brolly_call_t* call, int slot, int64_t rows, int64_t columns,
                               brolly_shape_t* shape) {
  brolly_shape_t own = call->inputs[slot]->shape;
  if (own.rank > 2) own.dims[own.rank - 3] *= declared_group(call, slot);
  if (own.rank > 1) own.dims[own.rank - 2] = rows;
  if (own.rank > 0) own.dims[own.rank - 1] = columns;
  return brolly_shape_broadcast(shape, &own, shape);
}

static brolly_status_t check_extras(const brolly_call_t* call, const brolly_shape_t* y) {
  const brolly_tensor_t* lengths = call->inputs[BROLLY_DOT_LENGTHS];
  const brolly_tensor_t* past = call->inputs[BROLLY_DOT_PAST];
  for (int index = 0; index < BROLLY_DOT_MAX_FACTORS; ++index) {
    BROLLY_TRY(brolly_expect_one(call->inputs[BROLLY_DOT_FACTORS + index], "the scale"));
  }
  if (past && dim_from_back(&past->shape, 2) > BROLLY_MAX_SEQUENCE_LENGTH) return mismatch(call);
  if (!lengths) return NULL;
  int64_t batch = brolly_shape_span(y, 0, (int)brolly_max(y->rank - 3, 0));
  bool has_more = lengths->type == BROLLY_TYPE_I32 &&
                  (lengths->count == 2 * batch || lengths->count == 3 * batch + 2);
  if (lengths->count == batch || has_more) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "the lengths of the keys have shape %s, which does not fit the batch of %s",
                      BROLLY_SHAPE_TEXT(&lengths->shape), BROLLY_SHAPE_TEXT(y));
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_shape_t* query = &call->inputs[BROLLY_DOT_QUERY]->shape;
  const brolly_shape_t* key = &call->inputs[BROLLY_DOT_KEY]->shape;
  const brolly_shape_t* value = &call->inputs[BROLLY_DOT_VALUE]->shape;
  const brolly_tensor_t* mask = call->inputs[BROLLY_DOT_MASK];
  int64_t head_size = brolly_shape_last(query);
  if (query->rank < 2 || key->rank < 2 || value->rank < 2 || dim_from_back(key, 2) != head_size) {
    return mismatch(call);
  }
  brolly_shape_t shape = *query;
  int64_t keys = shape.dims[shape.rank - 1] = brolly_shape_last(key);
  BROLLY_TRY(include(call, BROLLY_DOT_KEY, 1, 1, &shape));
  if (mask) {
    int64_t columns = dim_from_back(&mask->shape, 1);
    if (call->node->params.dot_attention.mask_may_be_short) columns = brolly_max(columns, keys);
    BROLLY_TRY(brolly_status_prefix(
        include(call, BROLLY_DOT_MASK, dim_from_back(&mask->shape, 2), columns, &shape),
        "the mask does not fit the scores"));
  }
  int32_t rank = call->node->params.dot_attention.score_rank;
  if (rank && shape.rank != rank) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the masked scores have shape %s, but must have %d axes; declare the "
                        "rank of the mask",
                        BROLLY_SHAPE_TEXT(&shape), rank);
  }
  keys = brolly_shape_last(&shape);
  if (dim_from_back(value, 2) != keys) return mismatch(call);
  BROLLY_TRY(include(call, BROLLY_DOT_VALUE, 1, 1, &shape));
  shape.dims[shape.rank - 1] = brolly_shape_last(value);
  if (brolly_shape_count(&shape) < 0 || keys > BROLLY_MAX_SEQUENCE_LENGTH ||
      brolly_shape_span(&shape, 0, shape.rank - 1) > BROLLY_MAX_SEQUENCE_LENGTH ||
      brolly_max(head_size, brolly_shape_last(value)) > MAX_CHANNELS) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "attention of shape %s is too large: the limits are %d keys, as many "
                        "queries over all heads, and %d channels",
                        BROLLY_SHAPE_TEXT(&shape), BROLLY_MAX_SEQUENCE_LENGTH, MAX_CHANNELS);
  }
  call->outputs[0]->shape = shape;
  return check_extras(call, &shape);
}

// Models go on to put tokens before heads, which is then a dense view.
static void arrange(const brolly_call_t* call) {
  brolly_tensor_t* y = call->outputs[0];
  const int64_t* dims = y->shape.dims;
  if (y->shape.rank != 4) return;
  int64_t row = dims[1] * dims[3];
  y->layout = brolly_layout_from_strides(&y->shape, (int64_t[]){dims[2] * row, dims[3], row, 1});
}

// An input as matrices with the result's batch axes, which may repeat by strides of zero.
typedef struct operand_t {
  brolly_tensor_t x;
  int64_t strides[BROLLY_MAX_RANK];
  int64_t group;
} operand_t;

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
static bool describe_heads(const operand_t* operand, const brolly_shape_t* y, bool is_mask,
                           brolly_heads_t* out_heads) {
  int rank = y->rank;
  const int64_t* strides = operand->strides;
  brolly_extent_t batch = {0};
  int64_t batch_strides[BROLLY_MAX_RANK] = {0};
  for (int axis = rank - 4; axis >= 0; --axis) {
    brolly_extend(&batch, y->dims[axis], 1, (int64_t*[]){batch_strides}, &strides[axis]);
  }
  bool has_columns = operand->x.shape.dims[rank - 1] > 1;
  *out_heads = (brolly_heads_t){.data = operand->x.data,
                                .batch_stride = batch_strides[0],
                                .head_stride = rank > 2 ? strides[rank - 3] : 0,
                                .row_stride = strides[rank - 2],
                                .group = (int32_t)operand->group,
                                .column_stride = strides[rank - 1] != 0};
  if (is_mask) return batch.rank <= 1 && (strides[rank - 1] == 0 || strides[rank - 1] == 1);
  return batch.rank <= 1 && (!has_columns || strides[rank - 1] == 1) && strides[rank - 2] >= 0 &&
         strides[rank - 2] <= BROLLY_MAX_ROW_STRIDE;
}

static brolly_status_t bind_heads(brolly_emitter_t* emitter, const brolly_call_t* call, int slot,
                                  brolly_heads_t* out_heads) {
  const brolly_shape_t* y = &call->outputs[0]->shape;
  operand_t operand = {*call->inputs[slot], .group = declared_group(call, slot)};
  brolly_tensor_t* x = &operand.x;
  if (!brolly_axis_strides(x, operand.strides) && !find_repeated_heads(&operand)) {
    BROLLY_TRY(brolly_make_strided(emitter, x, operand.strides));
  }
  raise_rank(&operand, y->rank);
  if (slot == BROLLY_DOT_KEY) {
    swap_last_two(x->shape.dims, y->rank);
    swap_last_two(operand.strides, y->rank);
  }
  if (describe_heads(&operand, y, slot == BROLLY_DOT_MASK, out_heads)) return NULL;

  // Several batch axes become one only if none of them repeats.
  for (int axis = 0; y->rank > 4 && axis < y->rank - 3; ++axis) x->shape.dims[axis] = y->dims[axis];
  const void* source = x->data;
  x->count = brolly_shape_count(&x->shape);
  BROLLY_TRY(brolly_emitter_scratch(emitter, x->count, brolly_type_size(x->type), &x->data));
  BROLLY_TRY(brolly_emit_strided_copy(emitter, source, operand.strides, &x->shape, x));
  brolly_dense_strides(&x->shape, operand.strides);
  (void)describe_heads(&operand, y, slot == BROLLY_DOT_MASK, out_heads);
  return NULL;
}

static float find_scale(const brolly_call_t* call, int32_t head_size) {
  const brolly_dot_attention_params_t* params = &call->node->params.dot_attention;
  float scale = params->scale != 0 ? params->scale : 1.0f / sqrtf((float)brolly_max(head_size, 1));
  for (int index = 0; index < BROLLY_DOT_MAX_FACTORS; ++index) {
    const brolly_tensor_t* factor = call->inputs[BROLLY_DOT_FACTORS + index];
    if (!factor) continue;
    float number = brolly_load_float(factor->data, 0, factor->type);
    scale = params->divides[index] ? scale / number : scale * number;
  }
  return scale;
}

static void bind_lengths(const brolly_tensor_t* lengths, brolly_dot_attention_t* a) {
  if (!lengths) return;
  if (lengths->type == BROLLY_TYPE_I64) {
    a->filled = lengths->data;
    return;
  }
  a->ends = lengths->data;
  if (lengths->count == 2 * (int64_t)a->batch) a->starts = a->ends + a->batch;
}

// Whether every row is whole pieces, aligned to 16 bytes.
static bool is_aligned(const brolly_dot_attention_t* a) {
  const brolly_heads_t* all[] = {&a->query, &a->key, &a->value, &a->output};
  bool aligned = a->head_size > 0 && (a->head_size | a->value_size) % BROLLY_PIECE == 0;
  for (size_t index = 0; index < BROLLY_COUNT_OF(all); ++index) {
    const brolly_heads_t* x = all[index];
    aligned &= (uintptr_t)x->data % 16 == 0 &&
               (x->batch_stride | x->head_stride | x->row_stride) % BROLLY_PIECE == 0;
  }
  return aligned;
}

static brolly_status_t launch(brolly_emitter_t* emitter, const brolly_dot_attention_t* a) {
  const brolly_target_t* target = emitter->target;
  int64_t heads = (int64_t)a->batch * a->heads;
  int32_t widest = (int32_t)brolly_max(a->head_size, a->value_size);
  bool is_half = a->type == BROLLY_TYPE_F16;
  if (brolly_emits_for_cpu(emitter)) {
    brolly_grid_t grid = {
        .x = heads * brolly_ceil_div(a->queries, BROLLY_PANEL_LANES),
        .shared_bytes = (int32_t)(brolly_attention_scratch_floats(widest) * sizeof(float))};
    return brolly_emit(emitter, brolly_vector_kernel(target, BROLLY_VECTOR_DOT_ATTENTION), grid, a,
                       sizeof(*a));
  }

  int32_t channels = widest > 64 ? 128 : 64;
  if (brolly_target_has(target, BROLLY_KERNEL_mma_dot_attention_64) && is_half && is_aligned(a) &&
      widest <= channels && a->softcap == 0) {
    brolly_grid_t grid = {
        .x = heads * brolly_ceil_div(a->queries, BROLLY_DOT_QUERIES),
        .threads = 2 * BROLLY_DOT_QUERIES,
        .shared_bytes = (BROLLY_DOT_QUERIES + 4 * BROLLY_DOT_KEYS(channels)) * channels * 2};
    return brolly_emit(
        emitter,
        channels == 64 ? BROLLY_KERNEL_mma_dot_attention_64 : BROLLY_KERNEL_mma_dot_attention_128,
        grid, a, sizeof(*a));
  }

  brolly_kernel_id_t kernel = BROLLY_KERNEL_amd_dot_attention_f32;
  if (is_half) {
    kernel =
        channels == 64 ? BROLLY_KERNEL_amd_dot_attention_64 : BROLLY_KERNEL_amd_dot_attention_128;
  }
  if (!brolly_target_has(target, kernel) || !is_aligned(a)) {
    kernel = is_half ? BROLLY_KERNEL_dot_attention_f16 : BROLLY_KERNEL_dot_attention_f32;
  }
  if (kernel != BROLLY_KERNEL_amd_dot_attention_128) channels = 64;
  brolly_grid_t grid = {.x = heads * brolly_ceil_div(a->queries, BROLLY_TILE_QUERIES),
                        .y = brolly_ceil_div(a->value_size, channels),
                        .threads = BROLLY_PORTABLE_THREADS};
  return brolly_emit(emitter, kernel, grid, a, sizeof(*a));
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_dot_attention_params_t* params = &call->node->params.dot_attention;
  const brolly_tensor_t* mask = call->inputs[BROLLY_DOT_MASK];
  const brolly_tensor_t* past = call->inputs[BROLLY_DOT_PAST];
  const brolly_tensor_t* y = call->outputs[0];
  brolly_dot_attention_t a = {
      .mask.group = 1,
      .type = y->type,
      .batch = (int32_t)brolly_shape_span(&y->shape, 0, (int)brolly_max(y->shape.rank - 3, 0)),
      .heads = (int32_t)dim_from_back(&y->shape, 3),
      .queries = (int32_t)dim_from_back(&y->shape, 2),
      .value_size = (int32_t)brolly_shape_last(&y->shape),
      .head_size = (int32_t)brolly_shape_last(&call->inputs[BROLLY_DOT_QUERY]->shape),
      .keys = (int32_t)dim_from_back(&call->inputs[BROLLY_DOT_VALUE]->shape, 2),
      .past = past ? (int32_t)dim_from_back(&past->shape, 2) : 0,
      .before = params->before < 0 ? BROLLY_UNBOUNDED : params->before,
      .after = params->after < 0 ? BROLLY_UNBOUNDED : params->after,
      .softcap = params->softcap,
  };
  a.scale = find_scale(call, a.head_size);
  if (mask && params->mask_may_be_short && mask->shape.rank > 0) {
    a.keys = (int32_t)brolly_min(a.keys, brolly_shape_last(&mask->shape));
  }
  bind_lengths(call->inputs[BROLLY_DOT_LENGTHS], &a);
  BROLLY_TRY(bind_heads(emitter, call, BROLLY_DOT_QUERY, &a.query));
  BROLLY_TRY(bind_heads(emitter, call, BROLLY_DOT_KEY, &a.key));
  BROLLY_TRY(bind_heads(emitter, call, BROLLY_DOT_VALUE, &a.value));
  if (mask) BROLLY_TRY(bind_heads(emitter, call, BROLLY_DOT_MASK, &a.mask));
  operand_t output = {*y, .group = 1};
  (void)brolly_axis_strides(y, output.strides);
  (void)describe_heads(&output, &y->shape, false, &a.output);
  return launch(emitter, &a);
}

const brolly_primitive_t brolly_primitive_dot_attention = {
    .role = role, .infer = infer, .emit = emit, .arrange = arrange};
