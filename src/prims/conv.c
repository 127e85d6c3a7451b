// Convolution of a channels-last image, with its bias, residual and activation.
#include "src/base/checked.h"
#include "src/prims/conv_tiles.h"
#include "src/prims/filter.h"
#include "src/prims/layout.h"
#include "src/prims/slide.h"
#include "src/prims/stencil.h"

// A convolution whose shapes have been checked.
typedef struct problem_t {
  const brolly_conv_params_t* params;
  const brolly_tensor_t* x;
  brolly_shape_t image;   // x's shape with the channels last
  brolly_shape_t result;  // before the residual broadcasts it
  brolly_stencil_t stencil;
  int64_t pixel_stride;
  const void* filter;
  bool filter_is_constant;
} problem_t;

static brolly_role_t role(const brolly_node_t* node, int slot) {
  bool takes_stride = slot == BROLLY_CONV_X && !node->params.conv.reads_channels_first;
  return takes_stride ? BROLLY_ROLE_STRIDED : BROLLY_ROLE_DATA;
}

static int64_t count_pixels(const brolly_shape_t* image) {
  brolly_shape_t pixels = *image;
  --pixels.rank;
  int64_t count = brolly_shape_count(&pixels);
  return count < 0 ? INT64_MAX : count;
}

static brolly_status_t too_large(void) {
  return brolly_error(BROLLY_OUT_OF_RANGE,
                      "the images are too large for a convolution; use a smaller batch or tiles");
}

static brolly_status_t pose(const brolly_call_t* call, problem_t* p) {
  const brolly_conv_params_t* params = &call->node->params.conv;
  const brolly_filter_t* filter = &params->filter;
  const brolly_tensor_t* x = call->inputs[BROLLY_CONV_X];
  *p = (problem_t){.params = params, .x = x, .image = x->shape};
  for (int axis = 1; params->reads_channels_first && axis < x->shape.rank; ++axis) {
    p->image.dims[axis] = x->shape.dims[axis + 1 < x->shape.rank ? axis + 1 : 1];
  }
  BROLLY_TRY(brolly_fit_stencil(&params->stencil, &p->image, &p->stencil));
  if (p->stencil.channels != filter->groups * filter->inputs) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has %d channels, but the filter takes %d", p->stencil.channels,
                        filter->groups * filter->inputs);
  }
  p->result =
      brolly_stencil_result(&p->stencil, &p->image, (int64_t)filter->groups * filter->outputs);
  bool fits = count_pixels(&p->image) <= BROLLY_MAX_CONV_PIXELS &&
              count_pixels(&p->result) <= BROLLY_MAX_CONV_PIXELS;
  return fits ? NULL : too_large();
}

static brolly_status_t infer(const brolly_call_t* call) {
  problem_t p;
  BROLLY_TRY(pose(call, &p));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_CONV_FILTER], "the filter",
                                 call->node->inputs[BROLLY_CONV_FILTER]->shape));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_CONV_BIAS], "the bias",
                                 (brolly_shape_t){1, {brolly_shape_last(&p.result)}}));
  const brolly_tensor_t* residual = call->inputs[BROLLY_CONV_RESIDUAL];
  return brolly_shape_broadcast(&p.result, residual ? &residual->shape : &p.result,
                                &call->outputs[0]->shape);
}

static brolly_status_t emit_depthwise(brolly_emitter_t* emitter, brolly_depthwise_t depthwise,
                                      int64_t count) {
  const brolly_stencil_axis_t* axes = depthwise.stencil.axes;
  brolly_item_kernel_t kernel =
      brolly_lane_kernel(emitter, BROLLY_KERNEL_cpu_depthwise, BROLLY_KERNEL_depthwise, count,
                         depthwise.stencil.channels, (int64_t)axes[1].size * axes[2].size);
  return brolly_emit_items(emitter, kernel, &depthwise, sizeof(depthwise));
}

// Points `conv` at an unfolded copy of the input.
static brolly_status_t emit_unfold(brolly_emitter_t* emitter, const problem_t* p,
                                   brolly_conv_t* conv) {
  const brolly_filter_t* filter = &p->params->filter;
  const brolly_stencil_axis_t* axes = p->stencil.axes;
  int32_t pieces = brolly_filter_run(filter) / BROLLY_CONV_PIECE;
  brolly_shape_t unfolded = {
      6, {p->image.dims[0], axes[0].output, axes[1].input, axes[2].output, filter->groups, pieces}};
  int64_t items = brolly_shape_count(&unfolded);
  int64_t stride = (int64_t)filter->groups * pieces * BROLLY_CONV_PIECE;
  if (items < 0 || items > INT32_MAX || stride > INT32_MAX || p->pixel_stride > INT32_MAX) {
    return too_large();
  }
  int64_t pixels = brolly_shape_span(&p->image, 1, p->image.rank - 1);
  bool is_planar = p->params->reads_channels_first;
  brolly_unfold_t unfold = {
      .x = p->x->data,
      .image_stride = pixels * p->pixel_stride,
      .pixel_stride = is_planar ? 1 : (uint32_t)p->pixel_stride,
      .channel_stride = is_planar ? (uint32_t)pixels : 1,
      .stencil = p->stencil,
      .pieces = brolly_divisor(pieces),
      .groups = conv->groups,
      .dims = {brolly_divisor(axes[0].output), brolly_divisor(axes[1].input), conv->output_columns},
      .channels = brolly_divisor(filter->inputs),
      .last_size = conv->row_taps,
      .type = filter->type};
  BROLLY_TRY(brolly_emitter_scratch(emitter, items * BROLLY_CONV_PIECE,
                                    (size_t)brolly_type_size(filter->type), &unfold.y));
  conv->x = unfold.y;
  conv->columns = (brolly_stencil_axis_t){axes[2].output, axes[2].output, 1, 1, 1};
  conv->input_pieces = unfold.pieces;
  conv->row_taps = brolly_divisor(1);
  conv->pixel_stride = (int32_t)stride;
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_unfold, BROLLY_KERNEL_unfold, .items = items,
                                 .elements = BROLLY_CONV_PIECE};
  return brolly_emit_items(emitter, kernel, &unfold, sizeof(unfold));
}

static bool reads_in_place(const brolly_emitter_t* emitter, const problem_t* p) {
  return brolly_filter_reads_in_place(&p->params->filter, p->params->stencil.rank) &&
         p->pixel_stride <= INT32_MAX &&
         (brolly_emits_for_cpu(emitter) || brolly_pieces_are_aligned(p->x, p->pixel_stride));
}

static brolly_status_t emit_sums(brolly_emitter_t* emitter, const problem_t* p,
                                 brolly_conv_end_t end) {
  const brolly_filter_t* filter = &p->params->filter;
  brolly_conv_t conv = brolly_describe_slide(&p->stencil, &p->result, p->x->data, end);
  conv.filter = p->filter;
  if (brolly_filter_is_depthwise(filter)) {
    if (brolly_can_slide(emitter, &p->stencil, p->x, p->pixel_stride, &p->result)) {
      return brolly_emit_slide(emitter, conv, p->pixel_stride);
    }
    brolly_depthwise_t depthwise = {{0}, end, p->x->data, p->filter, p->pixel_stride, p->stencil};
    return emit_depthwise(emitter, depthwise, brolly_shape_count(&p->result));
  }
  conv.groups = brolly_divisor(filter->groups);
  conv.outputs = filter->outputs;
  conv.depth = brolly_filter_layout(emitter->target, filter).depth;
  conv.filter_is_constant = p->filter_is_constant;
  if (reads_in_place(emitter, p)) {
    conv.input_pieces = brolly_divisor(filter->inputs / BROLLY_CONV_PIECE);
    conv.pixel_stride = (int32_t)p->pixel_stride;
  } else {
    BROLLY_TRY(emit_unfold(emitter, p, &conv));
  }
  return brolly_emit_conv_tiles(emitter, conv);
}

// Where the residual and the result differ in shape, the addition is a launch of its own, and so is
// an activation after it.
static brolly_status_t emit_apart(brolly_emitter_t* emitter, const problem_t* p,
                                  brolly_conv_end_t end, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  brolly_tensor_t sums = {
      .count = brolly_shape_count(&p->result), .type = y->type, .shape = p->result};
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, sums.count, (size_t)brolly_type_size(y->type), &sums.data));
  brolly_conv_end_t first = {end.bias, .y = sums.data, .channels = end.channels, .type = end.type};
  if (end.residual_is_last) first.activation = end.activation;
  BROLLY_TRY(emit_sums(emitter, p, first));
  BROLLY_TRY(brolly_emit_add(emitter, &sums, call->inputs[BROLLY_CONV_RESIDUAL], y));
  if (end.residual_is_last || end.activation.function == BROLLY_CONV_IDENTITY) return NULL;
  const brolly_stencil_axis_t point = {1, 1, 1, 1, 1};
  brolly_depthwise_t activation = {.end = {.y = y->data,
                                           .activation = end.activation,
                                           .channels = end.channels,
                                           .type = y->type},
                                   .x = y->data,
                                   .pixel_stride = end.channels,
                                   .stencil = {{point, point, point}, end.channels}};
  return emit_depthwise(emitter, activation, y->count);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  problem_t p;
  BROLLY_TRY(pose(call, &p));
  brolly_tensor_t x = *p.x;
  p.x = &x;
  p.pixel_stride = p.stencil.channels;
  if (!brolly_is_dense(&x.layout)) BROLLY_TRY(brolly_make_rows(emitter, &x, &p.pixel_stride));
  const brolly_filter_t* filter = &p.params->filter;
  p.filter = call->inputs[BROLLY_CONV_FILTER]->data;
  p.filter_is_constant = call->node->inputs[BROLLY_CONV_FILTER]->packing != NULL;
  if (!p.filter_is_constant) {
    void* packed;
    BROLLY_TRY(brolly_emitter_scratch(emitter, brolly_packed_filter_bytes(emitter->target, filter),
                                      1, &packed));
    BROLLY_TRY(brolly_emit_pack_filter(emitter, filter, p.filter, NULL, packed));
    p.filter = packed;
  }
  const brolly_tensor_t* residual = call->inputs[BROLLY_CONV_RESIDUAL];
  brolly_conv_end_t end = {.bias = brolly_input_data(call, BROLLY_CONV_BIAS),
                           .residual = brolly_input_data(call, BROLLY_CONV_RESIDUAL),
                           .y = call->outputs[0]->data,
                           .activation = p.params->activation,
                           .residual_is_last = p.params->residual_is_last,
                           .channels = filter->groups * filter->outputs,
                           .type = filter->type};
  return !residual || brolly_shape_equal(&residual->shape, &p.result)
             ? emit_sums(emitter, &p, end)
             : emit_apart(emitter, &p, end, call);
}

const brolly_primitive_t brolly_primitive_conv = {.role = role, .infer = infer, .emit = emit};
