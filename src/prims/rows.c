// Primitives that work along an axis and keep the shape: softmax, layer norm and running sums.
#include "src/base/checked.h"
#include "src/prims/simple.h"

enum { WEIGHT = 1, BIAS };
enum { MEANS = 1, FACTORS };
// Keeps a grid of a wave for each row within every device's limits.
enum { MAX_HELD_ROWS = 1 << 25 };

// The width and stride of the rows along `axis`, or along all the axes from it on.
static brolly_rows_t find_rows(const brolly_call_t* call, int64_t axis, bool joins_axes) {
  const brolly_tensor_t* x = call->inputs[0];
  int first = brolly_wrap_axis(axis, x->shape.rank);
  int end = joins_axes ? x->shape.rank : first + 1;
  return (brolly_rows_t){.x = x->data,
                         .y = call->outputs[0]->data,
                         .width = brolly_shape_span(&x->shape, first, end),
                         .stride = brolly_shape_span(&x->shape, end, x->shape.rank),
                         .type = x->type};
}

static bool fits_a_wave(const brolly_emitter_t* emitter, const brolly_rows_t* rows, int64_t count) {
  return !brolly_emits_for_cpu(emitter) && rows->type != BROLLY_TYPE_BF16 && rows->stride == 1 &&
         rows->width <= BROLLY_HELD_ROW_WIDTH && count <= MAX_HELD_ROWS;
}

static brolly_status_t emit_held(brolly_emitter_t* emitter, brolly_kernel_id_t for_f16,
                                 brolly_kernel_id_t for_f32, brolly_rows_t rows, int64_t count) {
  rows.work = (brolly_work_t){count, BROLLY_HELD_ROW_THREADS / emitter->target->wave_size};
  brolly_grid_t grid = {.x = brolly_ceil_div(count, rows.work.per_block),
                        .threads = BROLLY_HELD_ROW_THREADS};
  return brolly_emit(emitter, rows.type == BROLLY_TYPE_F16 ? for_f16 : for_f32, grid, &rows,
                     sizeof(rows));
}

static brolly_status_t infer_along(const brolly_call_t* call, int64_t axis) {
  int resolved;
  BROLLY_TRY(brolly_resolve_axis(axis, call->inputs[0]->shape.rank, &resolved));
  return brolly_infer_same_shape(call);
}

static brolly_status_t infer_softmax(const brolly_call_t* call) {
  return infer_along(call, call->node->params.rows.axis);
}

static brolly_status_t emit_softmax(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_rows_params_t* params = &call->node->params.rows;
  brolly_rows_t rows = find_rows(call, params->axis, params->joins_axes);
  rows.is_log = params->is_log;
  int64_t count = call->inputs[0]->count / rows.width;
  if (fits_a_wave(emitter, &rows, count) && !rows.is_log) {
    return emit_held(emitter, BROLLY_KERNEL_softmax_held_f16, BROLLY_KERNEL_softmax_held_f32, rows,
                     count);
  }
  brolly_item_kernel_t kernel =
      brolly_row_kernel(emitter, BROLLY_KERNEL_cpu_softmax, BROLLY_KERNEL_softmax_by_wave,
                        BROLLY_KERNEL_softmax_by_block, count, rows.width);
  // Neighbouring threads then read neighbouring elements.
  if (rows.stride > 1 && kernel.gpu == BROLLY_KERNEL_softmax_by_wave) {
    kernel.gpu = BROLLY_KERNEL_softmax_by_thread;
    kernel.gpu_threads = 1;
  }
  return brolly_emit_items(emitter, kernel, &rows, sizeof(rows));
}

const brolly_primitive_t brolly_primitive_softmax = {.infer = infer_softmax, .emit = emit_softmax};

static brolly_status_t infer_layer_norm(const brolly_call_t* call) {
  BROLLY_TRY(infer_along(call, call->node->params.rows.axis));
  brolly_shape_t statistics = call->inputs[0]->shape;
  brolly_shape_t row = {0};
  for (int axis = brolly_wrap_axis(call->node->params.rows.axis, statistics.rank);
       axis < statistics.rank; ++axis) {
    row.dims[row.rank++] = statistics.dims[axis];
    statistics.dims[axis] = 1;
  }
  call->outputs[MEANS]->shape = call->outputs[FACTORS]->shape = statistics;
  BROLLY_TRY(brolly_expect_shape(call->inputs[WEIGHT], "the scale", row));
  return brolly_expect_shape(call->inputs[BIAS], "the bias", row);
}

static bool is_constant_or_absent(const brolly_value_t* value) {
  return !value || value->is_constant;
}

static brolly_status_t emit_layer_norm(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_rows_params_t* params = &call->node->params.rows;
  brolly_rows_t rows = find_rows(call, params->axis, true);
  rows.weight = brolly_input_data(call, WEIGHT);
  rows.bias = brolly_input_data(call, BIAS);
  rows.means = call->outputs[MEANS]->data;
  rows.factors = call->outputs[FACTORS]->data;
  rows.is_centred = params->is_centred;
  rows.epsilon = params->epsilon;
  int64_t count = call->outputs[MEANS]->count;
  uintptr_t addresses =
      (uintptr_t)rows.x | (uintptr_t)rows.y | (uintptr_t)rows.weight | (uintptr_t)rows.bias;
  if (fits_a_wave(emitter, &rows, count) && rows.width % BROLLY_GPU_LANES == 0 &&
      addresses % 16 == 0 && is_constant_or_absent(call->node->inputs[WEIGHT]) &&
      is_constant_or_absent(call->node->inputs[BIAS])) {
    return emit_held(emitter, BROLLY_KERNEL_layer_norm_held_f16, BROLLY_KERNEL_layer_norm_held_f32,
                     rows, count);
  }
  brolly_item_kernel_t kernel =
      brolly_row_kernel(emitter, BROLLY_KERNEL_cpu_layer_norm, BROLLY_KERNEL_layer_norm_by_wave,
                        BROLLY_KERNEL_layer_norm_by_block, count, rows.width);
  return brolly_emit_items(emitter, kernel, &rows, sizeof(rows));
}

const brolly_primitive_t brolly_primitive_layer_norm = {.infer = infer_layer_norm,
                                                        .emit = emit_layer_norm};

static brolly_status_t infer_scan(const brolly_call_t* call) {
  BROLLY_TRY(brolly_expect_one(call->inputs[1], "axis"));
  return infer_along(call, brolly_host_integer(call->inputs[1], 0));
}

static brolly_status_t emit_scan(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_rows_t rows = find_rows(call, brolly_host_integer(call->inputs[1], 0), false);
  brolly_scan_t scan = {.x = rows.x,
                        .y = rows.y,
                        .width = rows.width,
                        .stride = rows.stride,
                        .type = rows.type,
                        .is_exclusive = call->node->params.scan.is_exclusive,
                        .is_reversed = call->node->params.scan.is_reversed};
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_scan, BROLLY_KERNEL_scan,
                                 .items = call->inputs[0]->count / rows.width,
                                 .elements = rows.width};
  return brolly_emit_items(emitter, kernel, &scan, sizeof(scan));
}

const brolly_primitive_t brolly_primitive_scan = {
    .role = brolly_role_rest_on_host, .infer = infer_scan, .emit = emit_scan, .runs_on_host = true};
