// Convolution of a channels-last image, with its bias, residual and activation.
#include "kernels/divisor.h"
#include "src/base/checked.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/gemm/gemm.h"
#include "src/prims/gemm/steps.h"
#include "src/prims/image/depthwise.h"
#include "src/prims/image/filter.h"
#include "src/prims/image/stencil.h"
#include "src/prims/image/strips.h"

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

static brolly_status_t pose(const brolly_call_t* call, problem_t* p) {
  const brolly_conv_params_t* params = &call->node->params.conv;
  const brolly_tensor_t* x = call->inputs[BROLLY_CONV_X];
  *p = (problem_t){.params = params, .x = x, .image = x->shape};
  for (int axis = 1; params->reads_channels_first && axis < x->shape.rank; ++axis) {
    p->image.dims[axis] = x->shape.dims[axis + 1 < x->shape.rank ? axis + 1 : 1];
  }
  return brolly_fit_filter(&params->stencil, &params->filter, &p->image, &p->stencil, &p->result);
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

// Of the input's unfolded copy, in which only the middle axis of the stencil is left. Negative if
// they cannot be counted.
static int64_t count_unfolded_pieces(const problem_t* p) {
  const brolly_filter_t* filter = &p->params->filter;
  const brolly_stencil_axis_t* axes = p->stencil.axes;
  brolly_shape_t copied = {6,
                           {p->image.dims[0], axes[0].output, axes[1].input, axes[2].output,
                            filter->groups, brolly_filter_run(filter) / BROLLY_PIECE}};
  return brolly_shape_count(&copied);
}

// Points the GEMM at that copy.
static brolly_status_t emit_im2col(brolly_emitter_t* emitter, const problem_t* p,
                                   brolly_gemm_t* gemm) {
  const brolly_filter_t* filter = &p->params->filter;
  const brolly_stencil_axis_t* axes = p->stencil.axes;
  int64_t items = count_unfolded_pieces(p);
  if (items < 0 || items > INT32_MAX || p->pixel_stride > INT32_MAX)
    return brolly_images_too_large();
  int64_t pixels = brolly_shape_span(&p->image, 1, p->image.rank - 1);
  bool is_planar = p->params->reads_channels_first;
  brolly_im2col_copy_t im2col = {
      .x = p->x->data,
      .image_stride = pixels * p->pixel_stride,
      .pixel_stride = is_planar ? 1 : (uint32_t)p->pixel_stride,
      .channel_stride = is_planar ? (uint32_t)pixels : 1,
      .stencil = p->stencil,
      .pieces = gemm->image.input_pieces,
      .groups = gemm->batches.dims[0],
      .dims = {brolly_divisor(axes[0].output), brolly_divisor(axes[1].input),
               brolly_divisor(axes[2].output)},
      .channels = brolly_divisor(filter->inputs),
      .last_size = brolly_divisor(axes[2].size),
      .type = filter->type};
  BROLLY_TRY(brolly_emitter_scratch(emitter, items * BROLLY_PIECE,
                                    (size_t)brolly_type_size(filter->type), &im2col.y));
  gemm->a.data = im2col.y;
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_im2col, BROLLY_KERNEL_im2col, .items = items,
                                 .elements = BROLLY_PIECE};
  return brolly_emit_items(emitter, kernel, &im2col, sizeof(im2col));
}

static bool reads_in_place(const brolly_emitter_t* emitter, const problem_t* p) {
  return brolly_filter_reads_in_place(&p->params->filter) && brolly_im2col_spans(&p->stencil) &&
         p->pixel_stride < BROLLY_MAX_GEMM_EXTENT &&
         (brolly_emits_for_cpu(emitter) || brolly_pieces_are_aligned(p->x, p->pixel_stride));
}

static brolly_status_t emit_gemm_for_cpu(brolly_emitter_t* emitter, brolly_gemm_t* gemm) {
  int64_t across = brolly_ceil_div(gemm->n, BROLLY_CPU_CONV_CHANNELS);
  gemm->schedule.batch_tiles = brolly_divisor((int32_t)across);
  brolly_grid_t grid = {
      .x = brolly_ceil_div(gemm->m, BROLLY_CPU_CONV_PIXELS) * across * gemm->batches.count,
      .shared_bytes = sizeof(brolly_cpu_conv_scratch_t)};
  return brolly_emit(emitter, brolly_simd_kernel(emitter->target, BROLLY_KERNEL_cpu_conv_portable),
                     grid, gemm, sizeof(*gemm));
}

static brolly_status_t emit_depthwise_pixels(brolly_emitter_t* emitter, const problem_t* p,
                                             brolly_epilogue_t epilogue) {
  if (brolly_suits_depthwise_2d(emitter, &p->stencil, p->x, p->pixel_stride, &p->result)) {
    brolly_im2col_t image =
        brolly_describe_im2col(&p->stencil, &p->result, p->stencil.channels, p->pixel_stride);
    return brolly_emit_depthwise_2d(
        emitter, &(brolly_depthwise_2d_t){epilogue, p->x->data, p->filter, image});
  }
  brolly_depthwise_t depthwise = {{0},       epilogue,        p->x->data,
                                  p->filter, p->pixel_stride, p->stencil};
  return emit_depthwise(emitter, depthwise, brolly_shape_count(&p->result));
}

static brolly_gemm_t pose_gemm(const brolly_target_t* target, const problem_t* p,
                               brolly_epilogue_t epilogue, bool is_in_place) {
  const brolly_filter_t* filter = &p->params->filter;
  brolly_pack_filter_t layout = brolly_filter_layout(target, filter);
  brolly_im2col_t image =
      is_in_place ? brolly_describe_im2col(&p->stencil, &p->result, filter->inputs, p->pixel_stride)
                  : brolly_describe_unfolded(&p->stencil, &p->result, filter->groups,
                                             layout.run / BROLLY_PIECE);
  return (brolly_gemm_t){.a = {p->x->data},
                         .b = {p->filter, layout.depth, .is_weight = p->filter_is_constant},
                         .m = image.pixels,
                         .n = filter->outputs,
                         .k = layout.depth,
                         .loader = BROLLY_LOADER_IM2COL,
                         .epilogue = epilogue,
                         .batches = {.count = filter->groups,
                                     .rank = 1,
                                     .dims = {brolly_divisor(filter->groups)},
                                     .strides[1] = {(int64_t)filter->outputs * layout.depth}},
                         .image = image};
}

static brolly_status_t emit_sums(brolly_emitter_t* emitter, const problem_t* p,
                                 brolly_epilogue_t epilogue) {
  const brolly_filter_t* filter = &p->params->filter;
  brolly_selector_t selector = {emitter->target};
  brolly_strips_t strips = {epilogue, p->x->data, p->filter};
  bool has_strips =
      !p->params->reads_channels_first &&
      brolly_offer_strips(&selector, filter, &p->stencil, &p->result, p->pixel_stride, &strips);
  if (brolly_filter_is_depthwise(filter)) {
    if (has_strips && !brolly_offer(&selector, BROLLY_KERNEL_depthwise,
                                    brolly_price_depthwise_pixels(&p->stencil, &p->result))) {
      return brolly_emit_strips(emitter, selector.kernel, &strips);
    }
    return emit_depthwise_pixels(emitter, p, epilogue);
  }
  bool is_in_place = reads_in_place(emitter, p);
  brolly_gemm_t gemm = pose_gemm(emitter->target, p, epilogue, is_in_place);
  if (has_strips) {
    double bytes = (double)count_unfolded_pieces(p) * BROLLY_PIECE * brolly_type_size(filter->type);
    brolly_gemm_choice_t choice;
    if (!brolly_offer_gemm(&selector, &gemm,
                           is_in_place ? 0 : brolly_copy_cycles(emitter->target, bytes), &choice)) {
      return brolly_emit_strips(emitter, selector.kernel, &strips);
    }
  }
  if (!is_in_place) BROLLY_TRY(emit_im2col(emitter, p, &gemm));
  if (brolly_emits_for_cpu(emitter)) return emit_gemm_for_cpu(emitter, &gemm);
  return brolly_emit_gemm(emitter, &gemm);
}

// Where the residual and the result differ in shape, the addition is a launch of its own, and so is
// an activation after it.
static brolly_status_t emit_apart(brolly_emitter_t* emitter, const problem_t* p,
                                  brolly_epilogue_t epilogue, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  brolly_tensor_t sums = {
      .count = brolly_shape_count(&p->result), .type = y->type, .shape = p->result};
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, sums.count, (size_t)brolly_type_size(y->type), &sums.data));
  brolly_epilogue_t first = {epilogue.bias, .y = sums.data, .scale = 1, .columns = epilogue.columns,
                             .type = epilogue.type};
  if (!epilogue.residual_is_first) first.activation = epilogue.activation;
  BROLLY_TRY(emit_sums(emitter, p, first));
  BROLLY_TRY(brolly_emit_add(emitter, &sums, call->inputs[BROLLY_CONV_RESIDUAL], y));
  if (!epilogue.residual_is_first || epilogue.activation.kind == BROLLY_ACTIVATION_NONE)
    return NULL;
  const brolly_stencil_axis_t point = {1, 1, 1, 1, 1};
  brolly_depthwise_t activation = {.epilogue = {.y = y->data,
                                                .activation = epilogue.activation,
                                                .scale = 1,
                                                .columns = epilogue.columns,
                                                .type = y->type},
                                   .x = y->data,
                                   .pixel_stride = epilogue.columns,
                                   .stencil = {{point, point, point}, epilogue.columns}};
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
  brolly_epilogue_t epilogue = {.bias = brolly_input_data(call, BROLLY_CONV_BIAS),
                                .residual = brolly_input_data(call, BROLLY_CONV_RESIDUAL),
                                .y = call->outputs[0]->data,
                                .activation = p.params->activation,
                                .scale = 1,
                                .residual_is_first = !p.params->residual_is_last,
                                .columns = filter->groups * filter->outputs,
                                .type = filter->type};
  return !residual || brolly_shape_equal(&residual->shape, &p.result)
             ? emit_sums(emitter, &p, epilogue)
             : emit_apart(emitter, &p, epilogue, call);
}

const brolly_primitive_t brolly_primitive_conv = {.role = role, .infer = infer, .emit = emit};
