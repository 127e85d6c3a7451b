// A causal depthwise convolution that carries its last inputs; see kernels/state/args.h.
#include "src/base/checked.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/state/state.h"

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  bool has_tokens =
      slot == BROLLY_CAUSAL_X || slot == BROLLY_CAUSAL_X_FACTOR || slot == BROLLY_CAUSAL_Y_FACTOR;
  return has_tokens ? BROLLY_ROLE_STRIDED : BROLLY_ROLE_DATA;
}

// The shape of x with three axes: a ragged batch is one run of tokens, and trailing axes are
// joined.
static brolly_shape_t three_axes(const brolly_call_t* call) {
  const brolly_shape_t* x = &call->inputs[BROLLY_CAUSAL_X]->shape;
  if (call->inputs[BROLLY_STATEFUL_OFFSETS])
    return (brolly_shape_t){3, {1, x->dims[0], x->dims[1]}};
  return (brolly_shape_t){3, {x->dims[0], x->dims[1], brolly_shape_span(x, 2, x->rank)}};
}

// All but the operands' addresses.
static brolly_status_t describe(const brolly_call_t* call, brolly_causal_conv_t* a) {
  const brolly_causal_params_t* params = &call->node->params.causal;
  const brolly_tensor_t* x = call->inputs[BROLLY_CAUSAL_X];
  const brolly_shape_t* weight = &call->inputs[BROLLY_CAUSAL_WEIGHT]->shape;
  *a = (brolly_causal_conv_t){
      .dilation = params->dilation, .applies_silu = params->applies_silu, .type = x->type};
  int rank = call->inputs[BROLLY_STATEFUL_OFFSETS] ? 2 : 3;
  bool joins_axes = rank == 3 && params->channels_last && params->state_channels_last;
  if (joins_axes ? x->shape.rank < rank : x->shape.rank != rank) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the input has shape %s, but must have %d axes",
                        BROLLY_SHAPE_TEXT(&x->shape), rank);
  }
  brolly_shape_t shape = three_axes(call);
  int64_t channels = shape.dims[1 + params->channels_last];
  if (weight->rank != 3 || weight->dims[0] != channels || weight->dims[1] != 1 ||
      weight->dims[2] == 0) {
    return brolly_error(
        BROLLY_INVALID_ARGUMENT,
        "the weight has shape %s, but must be [channels, 1, taps] for an input of shape %s",
        BROLLY_SHAPE_TEXT(weight), BROLLY_SHAPE_TEXT(&x->shape));
  }
  if (channels > BROLLY_MAX_STATE_WIDTH || weight->dims[2] > BROLLY_MAX_STATE_WIDTH / a->dilation) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "more than %d channels, or a longer filter, are not supported",
                        BROLLY_MAX_STATE_WIDTH);
  }
  a->channels = (int32_t)channels;
  a->taps = (int32_t)weight->dims[2];
  a->history = (a->taps - 1) * a->dilation;
  a->run_tokens = (int32_t)brolly_max(BROLLY_CONV_RUN, a->history);
  return brolly_describe_sequences(
      call, shape.dims[0], shape.dims[0] * shape.dims[2 - params->channels_last], &a->sequences);
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_shape_t* x = &call->inputs[BROLLY_CAUSAL_X]->shape;
  brolly_causal_conv_t a;
  BROLLY_TRY(describe(call, &a));
  brolly_shape_t state = {3, {a.sequences.count, a.channels, a.history}};
  if (call->node->params.causal.state_channels_last) {
    state = x->rank > 3 ? *x : (brolly_shape_t){3, {a.sequences.count, 0, a.channels}};
    state.dims[1] = a.history;
  }
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_STATEFUL_PAST], "the past state", state));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_CAUSAL_BIAS], "bias",
                                 (brolly_shape_t){1, {a.channels}}));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_CAUSAL_X_FACTOR], "the input's factor", *x));
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_CAUSAL_Y_FACTOR], "the result's factor", *x));
  call->outputs[1]->shape = state;
  return brolly_infer_same_shape(call);
}

// Exports transpose around the convolution. With the channels adjacent in the result, as they are
// in such an input, both transposes are views.
static void arrange(const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[BROLLY_CAUSAL_X];
  int64_t strides[BROLLY_MAX_RANK];
  if (call->node->params.causal.channels_last || !brolly_axis_strides(x, strides) ||
      strides[1] != 1)
    return;
  const int64_t* dims = x->shape.dims;
  call->outputs[0]->layout =
      brolly_layout_from_strides(&x->shape, (int64_t[]){dims[1] * dims[2], 1, dims[1]});
}

static brolly_status_t bind_tokens(brolly_emitter_t* emitter, const brolly_call_t* call,
                                   const brolly_tensor_t* tensor, brolly_channels_t* out_channels) {
  if (!tensor) return NULL;
  brolly_tensor_t flat = *tensor;
  flat.shape = three_axes(call);
  int64_t strides[BROLLY_MAX_RANK];
  BROLLY_TRY(brolly_make_strided(emitter, &flat, strides));
  int last = call->node->params.causal.channels_last;
  *out_channels = (brolly_channels_t){flat.data, strides[0], strides[2 - last], strides[1 + last]};
  return NULL;
}

static brolly_channels_t bind_state(const brolly_call_t* call, const brolly_causal_conv_t* a,
                                    const brolly_tensor_t* state) {
  bool last = call->node->params.causal.state_channels_last;
  return (brolly_channels_t){state ? state->data : NULL, (int64_t)a->channels * a->history,
                             last ? a->channels : 1, last ? 1 : a->history};
}

static brolly_kernel_id_t gpu_kernel(const brolly_causal_conv_t* a) {
  if (a->taps > BROLLY_SHORT_CONV_TAPS || a->dilation > 1) return BROLLY_KERNEL_causal_conv;
  if (a->type == BROLLY_TYPE_F32) return BROLLY_KERNEL_short_conv_f32;
  return a->type == BROLLY_TYPE_F16 ? BROLLY_KERNEL_short_conv_f16 : BROLLY_KERNEL_short_conv_bf16;
}

static bool has_pieces(const brolly_causal_conv_t* a, const brolly_channels_t* tensor) {
  int64_t strides = (tensor->sequence_stride | tensor->position_stride) * brolly_type_size(a->type);
  return !tensor->data ||
         (tensor->channel_stride == 1 && ((uintptr_t)tensor->data | (uintptr_t)strides) % 16 == 0);
}

// Pieces pay off where most runs are not the first of their sequence.
static bool takes_pieces(const brolly_causal_conv_t* a) {
  return a->type != BROLLY_TYPE_F32 && gpu_kernel(a) != BROLLY_KERNEL_causal_conv &&
         a->runs / 2 > a->sequences.count && a->channels % BROLLY_PIECE == 0 &&
         ((uintptr_t)a->weight | (uintptr_t)a->bias) % 16 == 0 && has_pieces(a, &a->x) &&
         has_pieces(a, &a->y) && has_pieces(a, &a->x_factor) && has_pieces(a, &a->y_factor);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_causal_conv_t a;
  BROLLY_TRY(describe(call, &a));
  BROLLY_TRY(bind_tokens(emitter, call, call->inputs[BROLLY_CAUSAL_X], &a.x));
  BROLLY_TRY(bind_tokens(emitter, call, call->inputs[BROLLY_CAUSAL_X_FACTOR], &a.x_factor));
  BROLLY_TRY(bind_tokens(emitter, call, call->inputs[BROLLY_CAUSAL_Y_FACTOR], &a.y_factor));
  BROLLY_TRY(bind_tokens(emitter, call, call->outputs[0], &a.y));
  a.past = bind_state(call, &a, call->inputs[BROLLY_STATEFUL_PAST]);
  a.present = bind_state(call, &a, call->outputs[1]);
  a.weight = brolly_input_data(call, BROLLY_CAUSAL_WEIGHT);
  a.bias = brolly_input_data(call, BROLLY_CAUSAL_BIAS);
  a.runs = brolly_count_runs(&a.sequences, a.run_tokens);
  int64_t items = (int64_t)a.runs * a.channels;
  if (!brolly_emits_for_cpu(emitter)) {
    a.takes_pieces = takes_pieces(&a);
    if (a.takes_pieces) items = (int64_t)a.sequences.count * a.channels + items / BROLLY_PIECE;
    brolly_grid_t grid = {brolly_ceil_div(items, BROLLY_PORTABLE_THREADS),
                          .threads = BROLLY_PORTABLE_THREADS};
    return brolly_emit(emitter, gpu_kernel(&a), grid, &a, sizeof(a));
  }
  int64_t item_floats = 2 * ((int64_t)a.sequences.tokens / a.runs + a.taps);
  brolly_grid_t grid = {
      brolly_cpu_blocks(emitter->target, items, item_floats * (int64_t)sizeof(float))};
  return brolly_emit(emitter,
                     brolly_simd_kernel(emitter->target, BROLLY_KERNEL_cpu_causal_conv_portable),
                     grid, &a, sizeof(a));
}

const brolly_primitive_t brolly_primitive_causal_conv = {
    .role = role, .infer = infer, .emit = emit, .arrange = arrange};
