// Results in which elements are made up: padding, triangles and ranges.
#include <math.h>

#include "src/base/checked.h"
#include "src/prims/movement/units.h"

enum { PAD_X, PAD_FILL, PAD_AMOUNTS, PAD_AXES };

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  return slot <= PAD_FILL ? BROLLY_ROLE_DATA : BROLLY_ROLE_HOST;
}

static brolly_status_t read_pads(const brolly_call_t* call, int64_t* before, int64_t* after) {
  const brolly_tensor_t* amounts = call->inputs[PAD_AMOUNTS];
  const brolly_tensor_t* axes = call->inputs[PAD_AXES];
  int rank = call->inputs[PAD_X]->shape.rank;
  int64_t count = axes ? axes->count : rank;
  BROLLY_TRY(brolly_expect_shape(amounts, "pads", (brolly_shape_t){1, {2 * count}}));
  for (int64_t index = 0; index < count; ++index) {
    int axis;
    BROLLY_TRY(brolly_resolve_axis(axes ? brolly_host_integer(axes, index) : index, rank, &axis));
    before[axis] = brolly_host_size(amounts, index);
    after[axis] = brolly_host_size(amounts, count + index);
  }
  return NULL;
}

static int64_t cropped(int64_t length, int64_t before, int64_t after) {
  return length + brolly_min(before, 0) + brolly_min(after, 0);
}

static brolly_status_t infer_pad(const brolly_call_t* call) {
  int64_t before[BROLLY_MAX_RANK] = {0};
  int64_t after[BROLLY_MAX_RANK] = {0};
  BROLLY_TRY(read_pads(call, before, after));
  BROLLY_TRY(brolly_expect_one(call->inputs[PAD_FILL], "constant_value"));
  brolly_shape_t shape = call->inputs[PAD_X]->shape;
  for (int axis = 0; axis < shape.rank; ++axis) {
    int64_t kept = cropped(shape.dims[axis], before[axis], after[axis]);
    shape.dims[axis] += before[axis] + after[axis];
    if (shape.dims[axis] < 0 ||
        (kept <= 0 && shape.dims[axis] > 0 && call->node->params.pad != BROLLY_PAD_CONSTANT)) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "pads leaves nothing of axis %d of shape %s",
                          axis, BROLLY_SHAPE_TEXT(&call->inputs[PAD_X]->shape));
    }
  }
  call->outputs[0]->shape = shape;
  return NULL;
}

brolly_status_t brolly_emit_padding(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                    const int64_t* before, const int64_t* after,
                                    brolly_pad_mode_t mode, const void* fill,
                                    const brolly_tensor_t* y) {
  if (y->count == 0) return NULL;
  int64_t stride = brolly_type_size(x->type);
  brolly_pad_t pad = {
      .x = x->data, .fill = fill, .y = y->data, .mode = mode, .unit_bytes = (int32_t)stride};
  // Neighbouring axes that stay as they are become one.
  brolly_extent_t extent = {{1}, 1};
  pad.axes[0] = (brolly_padded_axis_t){.length = 1, .stride = stride};
  bool inner_stays = true;
  for (int axis = x->shape.rank - 1; axis >= 0; --axis) {
    int64_t length = x->shape.dims[axis];
    bool stays = before[axis] == 0 && after[axis] == 0 && length == y->shape.dims[axis];
    int last = (int)extent.rank - 1;
    if (stays && inner_stays) {
      pad.axes[last].length = extent.dims[last] *= length;
    } else {
      if (!inner_stays || extent.dims[last] > 1) last = (int)extent.rank++;
      extent.dims[last] = y->shape.dims[axis];
      pad.axes[last] = (brolly_padded_axis_t){brolly_max(before[axis], 0),
                                              cropped(length, before[axis], after[axis]), stride};
      pad.x = brolly_offset(pad.x, brolly_min(brolly_max(-before[axis], 0), length) * stride);
    }
    inner_stays = stays;
    stride *= length;
  }
  // The constant is one element, so only the other modes move wider units.
  int64_t run = extent.dims[0] * pad.unit_bytes;
  if (mode != BROLLY_PAD_CONSTANT && pad.axes[0].before == 0 &&
      pad.axes[0].length == extent.dims[0]) {
    int64_t sizes = run | (extent.rank > 1 ? pad.axes[1].stride : 0);
    pad.axes[0].stride = brolly_unit_bytes(emitter, (uintptr_t)pad.x | (uintptr_t)pad.y, sizes);
    pad.unit_bytes = (int32_t)pad.axes[0].stride;
    pad.axes[0].length = extent.dims[0] = run / pad.unit_bytes;
  }
  for (brolly_padded_axis_t* axis = pad.axes; axis < pad.axes + extent.rank; ++axis) {
    int64_t period = mode == BROLLY_PAD_WRAP ? axis->length : 2 * axis->length - 2;
    axis->period = brolly_long_divisor(brolly_max(period, 1));
  }
  pad.iterator = brolly_iterate(emitter, &extent, brolly_unit_lanes(emitter, pad.unit_bytes));
  return brolly_emit_iteration(emitter, &pad.iterator, BROLLY_KERNEL_cpu_pad, BROLLY_KERNEL_pad,
                               pad.unit_bytes / 8, &pad, sizeof(pad));
}

// Exports pad an image to whole windows, which most sizes already are.
static bool view_pad(const brolly_call_t* call, bool may_be_strided) {
  (void)may_be_strided;
  const brolly_tensor_t* amounts = call->inputs[PAD_AMOUNTS];
  for (int64_t index = 0; index < amounts->count; ++index) {
    if (brolly_host_integer(amounts, index)) return false;
  }
  call->outputs[0]->data = call->inputs[PAD_X]->data;
  return true;
}

static brolly_status_t emit_pad(brolly_emitter_t* emitter, const brolly_call_t* call) {
  int64_t before[BROLLY_MAX_RANK] = {0};
  int64_t after[BROLLY_MAX_RANK] = {0};
  BROLLY_TRY(read_pads(call, before, after));
  return brolly_emit_padding(emitter, call->inputs[PAD_X], before, after, call->node->params.pad,
                             call->inputs[PAD_FILL]->data, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_pad = {
    .role = role, .infer = infer_pad, .view = view_pad, .emit = emit_pad};

static brolly_status_t infer_triangle(const brolly_call_t* call) {
  if (call->inputs[0]->shape.rank < 2) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has shape %s, but must have 2 axes or more",
                        BROLLY_SHAPE_TEXT(&call->inputs[0]->shape));
  }
  BROLLY_TRY(brolly_expect_one(call->inputs[2], "k"));
  return brolly_infer_same_shape(call);
}

static brolly_status_t emit_triangle(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  int64_t diagonal = call->inputs[2] ? brolly_host_integer(call->inputs[2], 0) : 0;
  brolly_band_t band = {.x = call->inputs[0]->data,
                        .fill = call->inputs[1]->data,
                        .y = y->data,
                        .lowest = call->node->params.is_upper ? diagonal : INT64_MIN,
                        .highest = call->node->params.is_upper ? INT64_MAX : diagonal,
                        .element_bytes = brolly_type_size(y->type)};
  int64_t columns = y->shape.dims[y->shape.rank - 1];
  int64_t rows = y->shape.dims[y->shape.rank - 2];
  band.iterator =
      brolly_iterate(emitter, &(brolly_extent_t){{columns, rows, y->count / columns / rows}, 3},
                     brolly_unit_lanes(emitter, band.element_bytes));
  return brolly_emit_iteration(emitter, &band.iterator, BROLLY_KERNEL_cpu_band, BROLLY_KERNEL_band,
                               1, &band, sizeof(band));
}

const brolly_primitive_t brolly_primitive_triangle = {
    .role = role, .infer = infer_triangle, .emit = emit_triangle};

enum { START, LIMIT, DELTA };

static bool is_real(const brolly_tensor_t* tensor) {
  return tensor->type == BROLLY_TYPE_F32 || tensor->type == BROLLY_TYPE_F64;
}

static double host_real(const brolly_tensor_t* tensor) {
  return tensor->type == BROLLY_TYPE_F32 ? *(const float*)tensor->data
                                         : *(const double*)tensor->data;
}

// Negative if delta is zero.
static int64_t range_length(const brolly_tensor_t* const* inputs) {
  if (is_real(inputs[START])) {
    if (host_real(inputs[DELTA]) == 0) return -1;
    double span = host_real(inputs[LIMIT]) - host_real(inputs[START]);
    if (inputs[START]->type == BROLLY_TYPE_F32) span = (float)span;
    double length = ceil(span / host_real(inputs[DELTA]));
    return length > 0 ? (int64_t)fmin(length, 2.0 * BROLLY_MAX_ELEMENTS) : 0;
  }
  int64_t delta = brolly_host_integer(inputs[DELTA], 0);
  int64_t low = brolly_host_integer(inputs[delta > 0 ? START : LIMIT], 0);
  int64_t high = brolly_host_integer(inputs[delta > 0 ? LIMIT : START], 0);
  if (delta == 0) return -1;
  if (low >= high) return 0;
  uint64_t steps =
      ((uint64_t)high - (uint64_t)low - 1) / (delta > 0 ? (uint64_t)delta : 0 - (uint64_t)delta);
  return (steps < BROLLY_MAX_ELEMENTS ? (int64_t)steps : BROLLY_MAX_ELEMENTS) + 1;
}

static brolly_status_t infer_range(const brolly_call_t* call) {
  for (int slot = START; slot <= DELTA; ++slot) {
    BROLLY_TRY(brolly_expect_one(call->inputs[slot], "each of start, limit and delta"));
  }
  int64_t length = range_length(call->inputs);
  if (length < 0) return brolly_error(BROLLY_INVALID_ARGUMENT, "delta is zero");
  call->outputs[0]->shape = (brolly_shape_t){1, {length}};
  return NULL;
}

static brolly_status_t emit_range(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  brolly_ramp_t range = {.y = y->data, .type = y->type};
  if (is_real(y)) {
    range.start = host_real(call->inputs[START]);
    range.step = host_real(call->inputs[DELTA]);
  } else {
    range.integer_start = brolly_host_integer(call->inputs[START], 0);
    range.integer_step = brolly_host_integer(call->inputs[DELTA], 0);
  }
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_range, BROLLY_KERNEL_range, .items = y->count};
  return brolly_emit_items(emitter, kernel, &range, sizeof(range));
}

const brolly_primitive_t brolly_primitive_range = {.role = brolly_role_all_on_host,
                                                   .infer = infer_range,
                                                   .emit = emit_range,
                                                   .runs_on_host = true,
                                                   .grows = true};
