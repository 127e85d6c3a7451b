// DFT and STFT. The last axis of a tensor holds a real number, or a complex number's two parts.
#include <inttypes.h>

#include "src/base/checked.h"
#include "src/prims/audio/fft.h"
#include "src/prims/core/simple.h"

// Exports take a phase as atan(imaginary / real), plus pi if the imaginary part is positive and the
// real one is not. That is NaN where a bin cancels exactly, as those of a constant frame can. For a
// negative real bin it is -pi, where the model was trained on PyTorch's +pi. Such zeros become
// this, which is far below the rounding error.
#define STFT_RESIDUE 0x1p-100f

static brolly_status_t read_length(const brolly_tensor_t* given, const char* name, int64_t fallback,
                                   int32_t* out_length) {
  BROLLY_TRY(brolly_expect_one(given, name));
  int64_t length = given ? brolly_host_integer(given, 0) : fallback;
  *out_length = (int32_t)length;
  if (length >= 1 && length <= BROLLY_MAX_FFT_LENGTH) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "%s is %" PRId64 ", but must be from 1 to %d", name,
                      length, BROLLY_MAX_FFT_LENGTH);
}

static brolly_status_t check_parts(const brolly_shape_t* shape) {
  int64_t parts = brolly_shape_last(shape);
  if (shape->rank >= 2 && (parts == 1 || parts == 2)) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "the signal has shape %s, but must end in an axis of 1 (real) or 2 (complex)",
                      BROLLY_SHAPE_TEXT(shape));
}

// A dense tensor of [outer, points, inner, parts].
static brolly_fft_side_t side_of(const brolly_tensor_t* tensor, int64_t points, int64_t inner,
                                 int64_t parts) {
  return (brolly_fft_side_t){.data = tensor->data,
                             .outer_stride = points * inner * parts,
                             .inner_stride = parts,
                             .point_stride = inner * parts,
                             .type = tensor->type,
                             .is_complex = parts == 2};
}

// An inverse is the conjugate of the conjugate's transform. With `onesided` it takes half of a
// spectrum and gives a real signal.
static brolly_status_t describe_dft(const brolly_call_t* call, brolly_transforms_t* out_all,
                                    brolly_shape_t* out_shape) {
  const brolly_fourier_params_t* params = &call->node->params.fourier;
  const brolly_tensor_t* x = call->inputs[BROLLY_DFT_X];
  BROLLY_TRY(check_parts(&x->shape));
  BROLLY_TRY(brolly_expect_one(call->inputs[BROLLY_DFT_AXIS], "axis"));
  int last = x->shape.rank - 1;
  int axis;
  BROLLY_TRY(
      brolly_resolve_axis(brolly_host_integer(call->inputs[BROLLY_DFT_AXIS], 0), last + 1, &axis));
  if (axis == last) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "axis is the last, which holds a number's parts");
  }
  bool takes_half = params->is_onesided && params->is_inverse;
  int64_t points = x->shape.dims[axis];
  int32_t length;
  BROLLY_TRY(read_length(call->inputs[BROLLY_DFT_LENGTH], "dft_length",
                         takes_half ? 2 * (points - 1) : points, &length));
  *out_shape = x->shape;
  out_shape->dims[axis] = params->is_onesided && !takes_half ? length / 2 + 1 : length;
  out_shape->dims[last] = takes_half ? 1 : 2;
  if (brolly_shape_count(out_shape) < 0) return NULL;
  int64_t inner = brolly_shape_span(&x->shape, axis + 1, last);
  *out_all = (brolly_transforms_t){
      .x = side_of(x, points, inner, x->shape.dims[last]),
      .y = side_of(call->outputs[0], out_shape->dims[axis], inner, out_shape->dims[last]),
      .outer = brolly_shape_span(&x->shape, 0, axis),
      .inner = inner,
      .length = length,
      .scale = params->is_inverse ? 1.0f / (float)length : 1.0f};
  out_all->x.points = (int32_t)brolly_min(points, length);
  out_all->x.mirror = takes_half ? length : 0;
  out_all->y.points = (int32_t)out_shape->dims[axis];
  out_all->x.conjugates = out_all->y.conjugates = params->is_inverse;
  return NULL;
}

// Frames overlap in the signal itself. PyTorch exports a real one without the last axis.
static brolly_status_t describe_stft(const brolly_call_t* call, brolly_transforms_t* out_all,
                                     brolly_shape_t* out_shape) {
  const brolly_tensor_t* x = call->inputs[BROLLY_STFT_X];
  const brolly_tensor_t* window = call->inputs[BROLLY_STFT_WINDOW];
  if (x->shape.rank != 2 && x->shape.rank != 3) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the signal has shape %s, but must have 3 axes",
                        BROLLY_SHAPE_TEXT(&x->shape));
  }
  if (x->shape.rank == 3) BROLLY_TRY(check_parts(&x->shape));
  int64_t parts = x->shape.rank == 3 ? x->shape.dims[2] : 1;
  int64_t samples = x->shape.dims[1];
  int32_t step;
  int32_t length;
  BROLLY_TRY(read_length(call->inputs[BROLLY_STFT_STEP], "frame_step", 0, &step));
  BROLLY_TRY(read_length(call->inputs[BROLLY_STFT_LENGTH], "frame_length",
                         window ? window->count : samples, &length));
  BROLLY_TRY(brolly_expect_shape(window, "window", (brolly_shape_t){1, {length}}));
  if (samples < length) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the signal has %" PRId64 " samples, fewer than a frame's %d", samples,
                        length);
  }
  int64_t frames = (samples - length) / step + 1;
  int32_t bins = call->node->params.fourier.is_onesided ? length / 2 + 1 : length;
  *out_shape = (brolly_shape_t){4, {x->shape.dims[0], frames, bins, 2}};
  if (brolly_shape_count(out_shape) < 0) return NULL;
  *out_all = (brolly_transforms_t){.x = side_of(x, samples, 1, parts),
                                   .y = side_of(call->outputs[0], frames * bins, 1, 2),
                                   .window = brolly_input_data(call, BROLLY_STFT_WINDOW),
                                   .outer = x->shape.dims[0],
                                   .inner = frames,
                                   .length = length,
                                   .scale = 1,
                                   .residue = STFT_RESIDUE};
  out_all->x.inner_stride *= step;
  out_all->x.points = length;
  out_all->y.inner_stride *= bins;
  out_all->y.points = bins;
  return NULL;
}

// Leaves `out_all` unset if the result is too large, which the plan then reports.
static brolly_status_t describe(const brolly_call_t* call, brolly_transforms_t* out_all,
                                brolly_shape_t* out_shape) {
  return (call->node->op == BROLLY_OP_STFT ? describe_stft : describe_dft)(call, out_all,
                                                                           out_shape);
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_transforms_t all;
  return describe(call, &all, &call->outputs[0]->shape);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_transforms_t all;
  brolly_shape_t shape;
  BROLLY_TRY(describe(call, &all, &shape));
  return brolly_emit_fft(emitter, &all);
}

static brolly_role_t stft_role(const brolly_node_t* node, int slot) {
  return slot == BROLLY_STFT_WINDOW ? BROLLY_ROLE_DATA : brolly_role_rest_on_host(node, slot);
}

const brolly_primitive_t brolly_primitive_dft = {
    .role = brolly_role_rest_on_host, .infer = infer, .emit = emit};
const brolly_primitive_t brolly_primitive_stft = {.role = stft_role, .infer = infer, .emit = emit};
