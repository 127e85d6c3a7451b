// DepthToSpace and SpaceToDepth of a channels-last image: a transposition of six axes.
#include <inttypes.h>

#include "src/prims/simple.h"

enum { BATCH, ROWS, COLUMNS, CHANNELS };

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_blocks_params_t* params = &call->node->params.blocks;
  const int64_t* dims = call->inputs[0]->shape.dims;
  int64_t side = params->side;
  if (params->to_space ? dims[CHANNELS] % (side * side)
                       : dims[ROWS] % side || dims[COLUMNS] % side) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "%" PRId64 " channels of %" PRId64 " x %" PRId64
                        " pixels do not divide into blocks of %" PRId64,
                        dims[CHANNELS], dims[ROWS], dims[COLUMNS], side);
  }
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[0]->shape;
  shape->dims[ROWS] = params->to_space ? dims[ROWS] * side : dims[ROWS] / side;
  shape->dims[COLUMNS] = params->to_space ? dims[COLUMNS] * side : dims[COLUMNS] / side;
  int64_t channels = params->to_space ? dims[CHANNELS] / side / side : 0;
  if (!params->to_space && __builtin_mul_overflow(dims[CHANNELS], side * side, &channels)) {
    channels = INT64_MAX;
  }
  shape->dims[CHANNELS] = channels;
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_blocks_params_t* params = &call->node->params.blocks;
  const brolly_tensor_t* x = call->inputs[0];
  const brolly_tensor_t* y = call->outputs[0];
  const int64_t* deep = (params->to_space ? x : y)->shape.dims;
  int64_t side = params->side;
  int64_t channels = deep[CHANNELS] / side / side;
  // The deep image is [lines, columns, channel, side, side] or [lines, columns, side, side,
  // channel], and the wide one [lines, side, columns, side, channel].
  brolly_shape_t wide = {5, {deep[BATCH] * deep[ROWS], side, deep[COLUMNS], side, channels}};
  const int* order =
      params->channel_is_outer ? (const int[]){0, 2, 4, 1, 3} : (const int[]){0, 2, 1, 3, 4};
  brolly_shape_t packed = {.rank = wide.rank};
  for (int axis = 0; axis < wide.rank; ++axis) packed.dims[axis] = wide.dims[order[axis]];
  int64_t dense[BROLLY_MAX_RANK];
  int64_t strides[BROLLY_MAX_RANK];
  brolly_dense_strides(params->to_space ? &packed : &wide, dense);
  for (int axis = 0; axis < wide.rank; ++axis) {
    strides[params->to_space ? order[axis] : axis] = dense[params->to_space ? axis : order[axis]];
  }
  return brolly_emit_strided_copy(emitter, x->data, strides, params->to_space ? &wide : &packed, y);
}

const brolly_primitive_t brolly_primitive_blocks = {.infer = infer, .emit = emit};
