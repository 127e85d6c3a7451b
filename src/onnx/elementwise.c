// Arithmetic, logic and casts.
#include <math.h>
#include <string.h>

#include "src/onnx/formula.h"

#define BOOLS BROLLY_TYPES(BROLLY_TYPE_BOOL)

// Folds the variant's operation over all the inputs.
static brolly_status_t lower_operation(brolly_lowering_t* lowering, uint32_t types) {
  brolly_map_op_t op = (brolly_map_op_t)lowering->variant;
  brolly_value_t* result = lowering->inputs[0];
  BROLLY_TRY(brolly_require_alike(lowering, types));
  if (!brolly_map_has_operand(op)) result = brolly_formula(lowering, op, result, NULL);
  for (size_t slot = 1; slot < lowering->node->input_count; ++slot) {
    if (lowering->inputs[slot])
      result = brolly_formula(lowering, op, result, lowering->inputs[slot]);
  }
  return brolly_result(lowering, result);
}

brolly_status_t brolly_lower_on_floats(brolly_lowering_t* lowering) {
  return lower_operation(lowering, BROLLY_FLOATS);
}

brolly_status_t brolly_lower_on_numbers(brolly_lowering_t* lowering) {
  return lower_operation(lowering, BROLLY_NUMBERS);
}

brolly_status_t brolly_lower_on_bits(brolly_lowering_t* lowering) {
  return lower_operation(lowering, (BROLLY_NUMBERS & ~BROLLY_FLOATS) | BOOLS);
}

brolly_status_t brolly_lower_equal(brolly_lowering_t* lowering) {
  return lower_operation(lowering, BROLLY_NUMBERS | BOOLS);
}

brolly_status_t brolly_lower_swapped(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_NUMBERS));
  brolly_map_op_t op = (brolly_map_op_t)lowering->variant;
  return brolly_result(lowering,
                       brolly_formula(lowering, op, lowering->inputs[1], lowering->inputs[0]));
}

brolly_status_t brolly_lower_mean(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_lower_on_floats(lowering));
  return brolly_result(
      lowering, BINARY(DIV, lowering->outputs[0], NUMBER((float)lowering->node->input_count)));
}

brolly_status_t brolly_lower_mod(brolly_lowering_t* lowering) {
  bool is_fmod = brolly_int_attribute(lowering, "fmod", 0) != 0;
  lowering->variant = is_fmod ? BROLLY_MAP_FMOD : BROLLY_MAP_MOD;
  return lower_operation(lowering, is_fmod ? BROLLY_NUMBERS : BROLLY_NUMBERS & ~BROLLY_FLOATS);
}

brolly_status_t brolly_lower_pow(brolly_lowering_t* lowering) {
  brolly_value_t* base = lowering->inputs[0];
  brolly_value_t* exponent = lowering->inputs[1];
  bool is_float = brolly_type_is_float(base->type);
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_NUMBERS));
  BROLLY_TRY(brolly_require_type(lowering, 1,
                                 is_float ? BROLLY_NUMBERS : BROLLY_NUMBERS & ~BROLLY_FLOATS));
  if (is_float) exponent = CAST(exponent, BROLLY_TYPE_F32);
  return brolly_result(lowering, BINARY(POW, base, exponent));
}

brolly_status_t brolly_lower_bit_shift(brolly_lowering_t* lowering) {
  const char* direction = brolly_string_attribute(lowering, "direction", "");
  bool goes_left = strcmp(direction, "LEFT") == 0;
  if (!goes_left && strcmp(direction, "RIGHT") != 0) {
    return BROLLY_MALFORMED("direction must be LEFT or RIGHT");
  }
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_TYPES(BROLLY_TYPE_U8) |
                                                BROLLY_TYPES(BROLLY_TYPE_U16) |
                                                BROLLY_TYPES(BROLLY_TYPE_U32)));
  // A shift past the width makes the power wrap to 0, and a division by 0 gives 0.
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* power = BINARY(POW, NUMBER(2), lowering->inputs[1]);
  return brolly_result(lowering, goes_left ? BINARY(MUL, x, power) : BINARY(DIV, x, power));
}

// The variant is the number whose bits are all set.
brolly_status_t brolly_lower_not(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, (BROLLY_NUMBERS & ~BROLLY_FLOATS) | BOOLS));
  return brolly_result(lowering,
                       BINARY(XOR, lowering->inputs[0], NUMBER((float)lowering->variant)));
}

brolly_status_t brolly_lower_is_nan(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  brolly_value_t* is_number = BINARY(EQUAL, lowering->inputs[0], lowering->inputs[0]);
  return brolly_result(lowering,
                       BINARY(EQUAL, is_number, brolly_formula_zero(lowering, BROLLY_TYPE_BOOL)));
}

brolly_status_t brolly_lower_is_inf(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  // Nothing equals NaN.
  float low = brolly_int_attribute(lowering, "detect_negative", 1) ? -INFINITY : NAN;
  float high = brolly_int_attribute(lowering, "detect_positive", 1) ? INFINITY : NAN;
  brolly_value_t* x = lowering->inputs[0];
  return brolly_result(lowering,
                       BINARY(OR, BINARY(EQUAL, x, NUMBER(low)), BINARY(EQUAL, x, NUMBER(high))));
}

brolly_status_t brolly_lower_where(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  brolly_type_t type = inputs[1]->type;
  BROLLY_TRY(brolly_require_type(lowering, 0, BOOLS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_NUMBERS | BOOLS));
  BROLLY_TRY(brolly_require_type(lowering, 2, BROLLY_TYPES(type)));
  // A cast for each side, since only a value with one use joins a chain.
  brolly_value_t* kept = BINARY(KEEP, inputs[1], CAST(inputs[0], type));
  return brolly_result(lowering, BINARY(OR, kept, BINARY(DROP, inputs[2], CAST(inputs[0], type))));
}

brolly_status_t brolly_lower_clip(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_NUMBERS));
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* low = lowering->inputs[1];
  brolly_value_t* high = lowering->inputs[2];
  if (lowering->node->since_version < 11) {
    BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
    low = NUMBER(brolly_float_attribute(lowering, "min", -__FLT_MAX__));
    high = NUMBER(brolly_float_attribute(lowering, "max", __FLT_MAX__));
  }
  if (low) x = BINARY(MAX, x, low);
  return brolly_result(lowering, high ? BINARY(MIN, x, high) : x);
}

// CastLike has a second input in place of the attribute.
brolly_status_t brolly_lower_cast(brolly_lowering_t* lowering) {
  // These two concern only 8-bit floats.
  (void)brolly_int_attribute(lowering, "saturate", 1);
  (void)brolly_string_attribute(lowering, "round_mode", "");
  int64_t to =
      lowering->inputs[1] ? lowering->inputs[1]->type : brolly_int_attribute(lowering, "to", 0);
  if (to < 0 || to > BROLLY_TYPE_BF16 || !((BROLLY_NUMBERS | BOOLS) & BROLLY_TYPES(to))) {
    return BROLLY_DECLINE("a cast to %s is not supported", brolly_type_name((int32_t)to));
  }
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_NUMBERS | BOOLS));
  return brolly_result(lowering, CAST(lowering->inputs[0], (brolly_type_t)to));
}
