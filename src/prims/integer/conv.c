// Convolution of a channels-last image of codes. Its padding holds the zero point.
#include "src/prims/image/im2col.h"
#include "src/prims/image/stencil.h"
#include "src/prims/integer/epilogue.h"
#include "src/prims/integer/gemm.h"
#include "src/prims/integer/packing.h"

static brolly_status_t pose(const brolly_call_t* call, brolly_stencil_t* stencil,
                            brolly_shape_t* result) {
  const brolly_integer_params_t* params = &call->node->params.integer;
  return brolly_fit_filter(&params->stencil, &params->filter,
                           &call->inputs[BROLLY_INTEGER_A]->shape, stencil, result);
}

static brolly_status_t expect_channels(const brolly_tensor_t* values, const char* name,
                                       int64_t channels) {
  if (!values || values->count == 1) return NULL;
  return brolly_expect_shape(values, name, (brolly_shape_t){1, {channels}});
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_tensor_t* const* inputs = call->inputs;
  brolly_stencil_t stencil;
  brolly_shape_t result;
  BROLLY_TRY(pose(call, &stencil, &result));
  int64_t channels = brolly_shape_last(&result);
  BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_INTEGER_B], "the filter",
                                 call->node->inputs[BROLLY_INTEGER_B]->shape));
  BROLLY_TRY(brolly_expect_one(inputs[BROLLY_INTEGER_A_ZERO], "the input's zero point"));
  BROLLY_TRY(brolly_expect_one(inputs[BROLLY_INTEGER_A_SCALE], "the input's scale"));
  BROLLY_TRY(expect_channels(inputs[BROLLY_INTEGER_B_ZERO], "the filter's zero point", channels));
  if (inputs[BROLLY_INTEGER_B_SCALE] && inputs[BROLLY_INTEGER_B_SCALE]->count != channels) {
    BROLLY_TRY(expect_channels(inputs[BROLLY_INTEGER_B_SCALE], "the filter's scale", channels));
  }
  return brolly_infer_integer_epilogue(call, &result, channels);
}

static void find_steps(const brolly_tensor_t* given, brolly_line_values_t* values) {
  values->line_step = values->matrix_step = given && given->count > 1;
}

static brolly_status_t emit_depthwise(brolly_emitter_t* emitter, const brolly_integer_gemm_t* p,
                                      const brolly_stencil_t* stencil, int64_t count) {
  brolly_integer_depthwise_t depthwise = {.epilogue = p->gemm.epilogue,
                                          .codes = p->codes,
                                          .x = p->gemm.a.data,
                                          .filter = p->gemm.b.data,
                                          .filter_stride = 2L * p->gemm.k,
                                          .stencil = *stencil};
  brolly_item_kernel_t kernel = brolly_lane_kernel(
      emitter, BROLLY_KERNEL_cpu_integer_depthwise, BROLLY_KERNEL_integer_depthwise, count,
      stencil->channels, (int64_t)stencil->axes[1].size * stencil->axes[2].size);
  return brolly_emit_items(emitter, kernel, &depthwise, sizeof(depthwise));
}

// Where a group's channels are no whole pieces, the GEMM reads a copy in which only the middle axis
// of the stencil is left.
static brolly_status_t emit_gemm(brolly_emitter_t* emitter, brolly_integer_gemm_t p,
                                 const brolly_filter_t* filter, const brolly_stencil_t* stencil,
                                 const brolly_shape_t* result) {
  brolly_gemm_t* g = &p.gemm;
  g->loader = BROLLY_LOADER_IM2COL;
  g->m = (int32_t)brolly_shape_span(result, 0, result->rank - 1);
  g->n = filter->outputs;
  g->batches = (brolly_batches_t){.count = filter->groups,
                                  .rank = 1,
                                  .dims = {brolly_divisor(filter->groups)},
                                  .strides[1] = {filter->outputs}};
  if (brolly_im2col_spans(stencil) && brolly_has_code_pieces(emitter, g->a.data, filter->inputs)) {
    g->image = brolly_describe_im2col(stencil, result, filter->inputs / 2, stencil->channels / 2);
  } else {
    brolly_unfold_codes_t unfold = {
        .x = g->a.data, .zero = p.codes.a.zeros.data, .stencil = *stencil};
    BROLLY_TRY(brolly_emit_unfold_codes(emitter, result->dims[0], filter->groups, &unfold));
    g->a.data = unfold.y;
    g->image = brolly_describe_unfolded(stencil, result, filter->groups, unfold.pieces.value);
  }
  return brolly_emit_integer_gemm(emitter, p);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_filter_t* filter = &call->node->params.integer.filter;
  brolly_stencil_t stencil;
  brolly_shape_t result;
  BROLLY_TRY(pose(call, &stencil, &result));
  brolly_pack_codes_t packed;
  BROLLY_TRY(brolly_bind_packed_codes(emitter, call, filter, &packed));
  bool is_weight = call->node->inputs[BROLLY_INTEGER_B]->packing != NULL;
  brolly_integer_gemm_t p = {.gemm = {.a = {call->inputs[BROLLY_INTEGER_A]->data},
                                      .b = {packed.y, .is_weight = is_weight},
                                      .k = packed.depth / 2}};
  BROLLY_TRY(
      brolly_begin_integer_epilogue(emitter, call, &result, filter->groups * filter->outputs, &p));
  p.codes.b_sums = packed.sums;
  find_steps(call->inputs[BROLLY_INTEGER_B_ZERO], &p.codes.b.zeros);
  find_steps(call->inputs[BROLLY_INTEGER_B_SCALE], &p.codes.b.scales);
  BROLLY_TRY(brolly_codes_are_depthwise(filter)
                 ? emit_depthwise(emitter, &p, &stencil, brolly_shape_count(&result))
                 : emit_gemm(emitter, p, filter, &stencil, &result));
  return brolly_end_integer_epilogue(emitter, call, &result, &p);
}

const brolly_primitive_t brolly_primitive_integer_conv = {.infer = infer, .emit = emit};
