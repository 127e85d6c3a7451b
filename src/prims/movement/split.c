// One piece of a tensor that is split along an axis.
#include <inttypes.h>

#include "src/base/checked.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/simple.h"

static brolly_status_t find_window(const brolly_call_t* call, brolly_window_t* window) {
  const brolly_split_params_t* params = &call->node->params.split;
  const brolly_shape_t* shape = &call->inputs[0]->shape;
  const brolly_tensor_t* sizes = call->inputs[1];
  *window = (brolly_window_t){0};
  BROLLY_TRY(brolly_resolve_axis(params->axis, shape->rank, &window->axis));
  int64_t total = shape->dims[window->axis];

  bool fits;
  if (sizes && sizes->count) {
    int64_t used = 0;
    fits = sizes->count == params->pieces;
    for (int piece = 0; piece < params->pieces && fits; ++piece) {
      int64_t length = brolly_host_integer(sizes, piece);
      if (piece == params->piece) *window = (brolly_window_t){window->axis, used, length};
      fits = length >= 0 && length <= total - used;
      if (fits) used += length;
    }
    fits &= used == total;
  } else {
    int64_t length = brolly_ceil_div(total, params->pieces);
    window->first = length * params->piece;
    window->length = brolly_min(length, total - window->first);
    fits = params->last_may_be_short ? length * (params->pieces - 1) <= total
                                     : total % params->pieces == 0;
  }
  if (fits) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "the sizes of the %d pieces do not add up to %" PRId64
                      ", axis %d of shape %s",
                      params->pieces, total, window->axis, BROLLY_SHAPE_TEXT(shape));
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_window_t window;
  BROLLY_TRY(find_window(call, &window));
  call->outputs[0]->shape = call->inputs[0]->shape;
  call->outputs[0]->shape.dims[window.axis] = window.length;
  return NULL;
}

static bool view(const brolly_call_t* call, bool may_be_strided) {
  brolly_window_t window;
  brolly_status_free(find_window(call, &window));
  return brolly_view_window(call->inputs[0], window, may_be_strided, call->outputs[0]);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_window_t window;
  BROLLY_TRY(find_window(call, &window));
  return brolly_emit_window(emitter, call->inputs[0], window, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_split = {brolly_role_strided_then_host, infer, view, emit,
                                                   .runs_on_host = true};
