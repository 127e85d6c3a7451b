// DepthToSpace and SpaceToDepth: a transposition of six axes.
#include <inttypes.h>

#include "src/prims/core/simple.h"

// The rows and columns count whole squares, and the channels are those of the wide image.
enum { BATCH, CHANNELS, ROWS, COLUMNS, ROW_IN_SQUARE, COLUMN_IN_SQUARE, AXES };

// Where the image's own channels, rows and columns lie.
static int place_of(const brolly_blocks_params_t* params, int axis) {
  return params->channels_are_first ? axis : axis == CHANNELS ? 3 : axis - 1;
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_blocks_params_t* params = &call->node->params.blocks;
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[0]->shape;
  if (shape->rank != 4) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the input has shape %s, but must have 4 axes",
                        BROLLY_SHAPE_TEXT(shape));
  }
  int64_t dims[4] = {0};
  for (int axis = CHANNELS; axis <= COLUMNS; ++axis)
    dims[axis] = shape->dims[place_of(params, axis)];
  int64_t side = params->side;
  if (params->to_space ? dims[CHANNELS] % (side * side)
                       : dims[ROWS] % side || dims[COLUMNS] % side) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "%" PRId64 " channels of %" PRId64 " x %" PRId64
                        " pixels do not divide into blocks of %" PRId64,
                        dims[CHANNELS], dims[ROWS], dims[COLUMNS], side);
  }
  shape->dims[place_of(params, ROWS)] = params->to_space ? dims[ROWS] * side : dims[ROWS] / side;
  shape->dims[place_of(params, COLUMNS)] =
      params->to_space ? dims[COLUMNS] * side : dims[COLUMNS] / side;
  int64_t channels = params->to_space ? dims[CHANNELS] / side / side : 0;
  if (!params->to_space && __builtin_mul_overflow(dims[CHANNELS], side * side, &channels)) {
    channels = INT64_MAX;
  }
  shape->dims[place_of(params, CHANNELS)] = channels;
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_blocks_params_t* params = &call->node->params.blocks;
  const brolly_tensor_t* x = call->inputs[0];
  const brolly_tensor_t* y = call->outputs[0];
  static const int wide_orders[2][AXES] = {
      {BATCH, ROWS, ROW_IN_SQUARE, COLUMNS, COLUMN_IN_SQUARE, CHANNELS},
      {BATCH, CHANNELS, ROWS, ROW_IN_SQUARE, COLUMNS, COLUMN_IN_SQUARE}};
  static const int deep_orders[2][2][AXES] = {
      {{BATCH, ROWS, COLUMNS, ROW_IN_SQUARE, COLUMN_IN_SQUARE, CHANNELS},
       {BATCH, ROWS, COLUMNS, CHANNELS, ROW_IN_SQUARE, COLUMN_IN_SQUARE}},
      {{BATCH, ROW_IN_SQUARE, COLUMN_IN_SQUARE, CHANNELS, ROWS, COLUMNS},
       {BATCH, CHANNELS, ROW_IN_SQUARE, COLUMN_IN_SQUARE, ROWS, COLUMNS}}};
  const int* wide = wide_orders[params->channels_are_first];
  const int* deep = deep_orders[params->channels_are_first][params->channel_is_outer];
  const int64_t* dims = (params->to_space ? x : y)->shape.dims;
  int64_t side = params->side;
  const int64_t lengths[AXES] = {dims[BATCH],
                                 dims[place_of(params, CHANNELS)] / side / side,
                                 dims[place_of(params, ROWS)],
                                 dims[place_of(params, COLUMNS)],
                                 side,
                                 side};
  const int* from = params->to_space ? deep : wide;
  const int* to = params->to_space ? wide : deep;
  int64_t own[AXES];
  int64_t stride = 1;
  for (int place = AXES - 1; place >= 0; --place) {
    own[from[place]] = stride;
    stride *= lengths[from[place]];
  }
  brolly_shape_t shape = {.rank = AXES};
  int64_t strides[AXES];
  for (int place = 0; place < AXES; ++place) {
    shape.dims[place] = lengths[to[place]];
    strides[place] = own[to[place]];
  }
  return brolly_emit_strided_copy(emitter, x->data, strides, &shape, y);
}

const brolly_primitive_t brolly_primitive_blocks = {.infer = infer, .emit = emit};
