// Operators that work out positions from data, and then gather or scatter by them.
#include "src/onnx/vectors.h"

static brolly_value_t* scatter(brolly_lowering_t* lowering, brolly_value_t* x,
                               brolly_value_t* indices, brolly_value_t* updates, int64_t axis) {
  return brolly_formula_along(lowering, "ScatterElements", axis,
                              (brolly_value_t*[]){x, indices, updates}, 3);
}

brolly_status_t brolly_lower_reverse_sequence(brolly_lowering_t* lowering) {
  brolly_value_t* x = lowering->inputs[0];
  int64_t time = brolly_int_attribute(lowering, "time_axis", 0);
  int64_t batch = brolly_int_attribute(lowering, "batch_axis", 1);
  if ((time != 0 && time != 1) || batch != !time) {
    return BROLLY_MALFORMED("of time_axis and batch_axis, one must be 0 and the other 1");
  }
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  brolly_value_t* most = DIMS(x, time, time + 1);
  brolly_value_t* count = DIMS(x, batch, batch + 1);
  // Looking each length up among the possible ones fails the run for one that is too long.
  brolly_value_t* lengths =
      GATHER(COUNT_ALONG(BINARY(ADD, most, INTEGER(1)), -1), lowering->inputs[1], 0);
  lengths = RESHAPE(lengths, batch ? count : CONCAT(count, LIST(1)));
  brolly_value_t* steps = COUNT_ALONG(most, time - 2);
  brolly_value_t* mirrored = BINARY(SUB, BINARY(SUB, lengths, steps), INTEGER(1));
  brolly_value_t* axes[2];
  axes[time] = SELECT(BINARY(GREATER, lengths, steps), mirrored, steps);
  axes[batch] = COUNT_ALONG(count, batch - 2);
  brolly_value_t* rows = BINARY(ADD, BINARY(MUL, axes[0], DIMS(x, 1, 2)), axes[1]);
  brolly_value_t* table = RESHAPE(x, CONCAT(BINARY(MUL, most, count), DIMS(x, 2, BROLLY_MAX_RANK)));
  return brolly_result(lowering, GATHER(table, rows, 0));
}

brolly_status_t brolly_lower_tensor_scatter(brolly_lowering_t* lowering) {
  enum { CACHE, UPDATE, STARTS };
  static const char* const modes[] = {"linear", "circular"};
  brolly_value_t** inputs = lowering->inputs;
  int is_circular;
  int axis;
  BROLLY_TRY(brolly_read_choice(lowering, "mode", modes, BROLLY_COUNT_OF(modes), &is_circular));
  BROLLY_TRY(brolly_require_type(lowering, STARTS, BROLLY_TYPES(BROLLY_TYPE_I64)));
  BROLLY_TRY(brolly_require_rank(lowering, 2));
  int rank = inputs[CACHE]->shape.rank;
  BROLLY_TRY(brolly_resolve_axis(brolly_int_attribute(lowering, "axis", -2), rank, &axis));
  if (axis == 0) return BROLLY_MALFORMED("the axis must not be that of the batch");
  brolly_value_t* places = COUNT_ALONG(DIMS(inputs[UPDATE], axis, axis + 1), axis - rank);
  if (inputs[STARTS]) {
    static const int64_t column[BROLLY_MAX_RANK] = {-1, 1, 1, 1, 1, 1, 1, 1};
    places = BINARY(ADD, places,
                    RESHAPE(inputs[STARTS], brolly_formula_integers(lowering, column, rank)));
  }
  if (is_circular) places = BINARY(MOD, places, DIMS(inputs[CACHE], axis, axis + 1));
  places = OPERATOR_OF("Expand", places, SHAPE(inputs[UPDATE]));
  return brolly_result(lowering, scatter(lowering, inputs[CACHE], places, inputs[UPDATE], axis));
}

brolly_status_t brolly_lower_max_unpool(brolly_lowering_t* lowering) {
  enum { X, INDICES, OUTPUT_SHAPE };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_type(lowering, OUTPUT_SHAPE, BROLLY_TYPES(BROLLY_TYPE_I64)));
  const brolly_onnx_attribute_t* kernel =
      brolly_attribute(lowering, "kernel_shape", BROLLY_ONNX_ATTRIBUTE_INTS);
  if (!kernel) return BROLLY_MALFORMED("kernel_shape is missing");
  brolly_stencil_params_t stencil;
  BROLLY_TRY(brolly_read_stencil(lowering, (int64_t)kernel->count, NULL, &stencil));
  brolly_value_t* shape = inputs[OUTPUT_SHAPE];
  if (!shape) {
    int64_t factors[BROLLY_MAX_RANK] = {1, 1};
    int64_t addends[BROLLY_MAX_RANK] = {0};
    for (int index = 0; index < stencil.rank; ++index) {
      const brolly_stencil_axis_t* axis = &stencil.axes[BROLLY_STENCIL_AXES - stencil.rank + index];
      factors[2 + index] = axis->stride;
      addends[2 + index] = (int64_t)axis->size - axis->stride - axis->before - axis->after;
    }
    shape =
        BINARY(MUL, SHAPE(inputs[X]), brolly_formula_integers(lowering, factors, 2 + stencil.rank));
    shape = BINARY(ADD, shape, brolly_formula_integers(lowering, addends, 2 + stencil.rank));
  }
  brolly_value_t* zeros =
      OPERATOR_OF("Expand", brolly_formula_zero(lowering, inputs[X]->type), shape);
  brolly_value_t* y = scatter(lowering, FLAT(zeros), FLAT(inputs[INDICES]), FLAT(inputs[X]), 0);
  return brolly_result(lowering, RESHAPE(y, shape));
}
