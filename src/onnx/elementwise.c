// Arithmetic, logic and casts.
#include <math.h>
#include <string.h>

#include "src/onnx/formula.h"

#define REALS (BROLLY_FLOATS | BROLLY_DOUBLES)
#define NUMBERS (BROLLY_NUMBERS | BROLLY_WIDE_TYPES)
#define INTEGERS (NUMBERS & ~REALS)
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
  return lower_operation(lowering, REALS);
}

brolly_status_t brolly_lower_on_numbers(brolly_lowering_t* lowering) {
  return lower_operation(lowering, NUMBERS);
}

brolly_status_t brolly_lower_on_bits(brolly_lowering_t* lowering) {
  return lower_operation(lowering, INTEGERS | BOOLS);
}

brolly_status_t brolly_lower_equal(brolly_lowering_t* lowering) {
  return lower_operation(lowering, NUMBERS | BOOLS);
}

brolly_status_t brolly_lower_swapped(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_alike(lowering, NUMBERS));
  brolly_map_op_t op = (brolly_map_op_t)lowering->variant;
  return brolly_result(lowering,
                       brolly_formula(lowering, op, lowering->inputs[1], lowering->inputs[0]));
}

// The variant says whether it is the mean. Partial sums are kept in at least fp32.
brolly_status_t brolly_lower_sum(brolly_lowering_t* lowering) {
  size_t count = lowering->node->input_count;
  brolly_value_t* first = lowering->inputs[0];
  BROLLY_TRY(brolly_require_alike(lowering, REALS));
  brolly_value_t* sum = (count > 2 || lowering->variant) && first->type != BROLLY_TYPE_F64
                            ? CAST(first, BROLLY_TYPE_F32)
                            : first;
  for (size_t slot = 1; slot < count; ++slot) {
    if (lowering->inputs[slot]) sum = BINARY(ADD, sum, lowering->inputs[slot]);
  }
  if (lowering->variant) sum = BINARY(DIV, sum, NUMBER((float)count));
  return brolly_result(lowering, CAST(sum, first->type));
}

brolly_status_t brolly_lower_mod(brolly_lowering_t* lowering) {
  bool is_fmod = brolly_int_attribute(lowering, "fmod", 0) != 0;
  brolly_type_t type = lowering->inputs[0]->type;
  if (is_fmod || INTEGERS & BROLLY_TYPES(type)) {
    lowering->variant = is_fmod ? BROLLY_MAP_FMOD : BROLLY_MAP_MOD;
    return lower_operation(lowering, NUMBERS);
  }
  // The result takes the divisor's sign, even if it is zero.
  BROLLY_TRY(brolly_require_alike(lowering, REALS));
  brolly_value_t* divisor = lowering->inputs[1];
  brolly_value_t* rest = BINARY(FMOD, lowering->inputs[0], divisor);
  brolly_value_t* sign = UNARY(SIGN, divisor);
  brolly_value_t* is_opposite = BINARY(GREATER, NUMBER(0), BINARY(MUL, rest, sign));
  return brolly_result(lowering, SELECT(is_opposite, BINARY(ADD, rest, divisor),
                                        BINARY(MUL, UNARY(ABS, rest), sign)));
}

brolly_status_t brolly_lower_pow(brolly_lowering_t* lowering) {
  brolly_value_t* base = lowering->inputs[0];
  brolly_value_t* exponent = lowering->inputs[1];
  BROLLY_TRY(brolly_require_type(lowering, 0, NUMBERS));
  BROLLY_TRY(brolly_require_type(lowering, 1, NUMBERS));
  // An integer's power to a float is taken in float64, and cut towards zero.
  brolly_type_t type = base->type;
  if (INTEGERS & BROLLY_TYPES(type) && REALS & BROLLY_TYPES(exponent->type)) {
    base = CAST(base, BROLLY_TYPE_F64);
  }
  if (brolly_type_is_float(base->type)) {
    if (!brolly_type_is_float(exponent->type)) exponent = CAST(exponent, BROLLY_TYPE_F32);
  } else if (brolly_type_is_wide(base->type)) {
    exponent = CAST(exponent, base->type);
  }
  return brolly_result(lowering, CAST(BINARY(POW, base, exponent), type));
}

brolly_status_t brolly_lower_bit_shift(brolly_lowering_t* lowering) {
  const char* direction = brolly_string_attribute(lowering, "direction", "");
  bool goes_left = strcmp(direction, "LEFT") == 0;
  if (!goes_left && strcmp(direction, "RIGHT") != 0) {
    return BROLLY_MALFORMED("direction must be LEFT or RIGHT");
  }
  BROLLY_TRY(brolly_require_alike(lowering, INTEGERS));
  // A shift that is negative or past the width makes the power 0, and a division by 0 gives 0.
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* power = BINARY(POW, NUMBER(2), lowering->inputs[1]);
  if (goes_left) return brolly_result(lowering, BINARY(MUL, x, power));
  // Ones come in where the complement of a negative number takes in zeros.
  brolly_value_t* fill = UNARY(SIGN, BINARY(MIN, x, NUMBER(0)));
  return brolly_result(lowering, BINARY(XOR, BINARY(DIV, BINARY(XOR, x, fill), power), fill));
}

// The variant is the number whose bits are all set.
brolly_status_t brolly_lower_not(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, INTEGERS | BOOLS));
  return brolly_result(lowering,
                       BINARY(XOR, lowering->inputs[0], NUMBER((float)lowering->variant)));
}

brolly_status_t brolly_lower_is_nan(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, REALS));
  brolly_value_t* is_number = BINARY(EQUAL, lowering->inputs[0], lowering->inputs[0]);
  return brolly_result(lowering,
                       BINARY(EQUAL, is_number, brolly_formula_zero(lowering, BROLLY_TYPE_BOOL)));
}

brolly_status_t brolly_lower_is_inf(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, REALS));
  // Nothing equals NaN.
  float low = brolly_int_attribute(lowering, "detect_negative", 1) ? -INFINITY : NAN;
  float high = brolly_int_attribute(lowering, "detect_positive", 1) ? INFINITY : NAN;
  brolly_value_t* x = lowering->inputs[0];
  // With one use, x can be a step of the same chain.
  if (low == -high) return brolly_result(lowering, BINARY(EQUAL, UNARY(ABS, x), NUMBER(high)));
  return brolly_result(lowering,
                       BINARY(OR, BINARY(EQUAL, x, NUMBER(low)), BINARY(EQUAL, x, NUMBER(high))));
}

brolly_status_t brolly_lower_where(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  brolly_type_t type = inputs[1]->type;
  BROLLY_TRY(brolly_require_type(lowering, 0, BOOLS));
  BROLLY_TRY(brolly_require_type(lowering, 1, NUMBERS | BOOLS));
  BROLLY_TRY(brolly_require_type(lowering, 2, BROLLY_TYPES(type)));
  return brolly_result(lowering, SELECT(inputs[0], inputs[1], inputs[2]));
}

brolly_status_t brolly_lower_clip(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_alike(lowering, NUMBERS));
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* low = lowering->inputs[1];
  brolly_value_t* high = lowering->inputs[2];
  if (lowering->node->since_version < 11) {
    BROLLY_TRY(brolly_require_type(lowering, 0, REALS));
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
  if (to < 0 || to > BROLLY_TYPE_BF16 || !((NUMBERS | BOOLS) & BROLLY_TYPES(to))) {
    return BROLLY_DECLINE("a cast to %s is not supported", brolly_type_name((int32_t)to));
  }
  BROLLY_TRY(brolly_require_type(lowering, 0, NUMBERS | BOOLS));
  return brolly_result(lowering, CAST(lowering->inputs[0], (brolly_type_t)to));
}

brolly_status_t brolly_lower_bit_cast(brolly_lowering_t* lowering) {
  brolly_node_t cast = {.op = BROLLY_OP_BIT_CAST, .inputs = {lowering->inputs[0]}};
  int64_t to = brolly_int_attribute(lowering, "to", 0);
  if (to < 0 || to > BROLLY_TYPE_BF16 || to == BROLLY_TYPE_BOOL ||
      brolly_type_size((brolly_type_t)to) != brolly_type_size(cast.inputs[0]->type)) {
    return BROLLY_DECLINE("a bit cast to %s is not supported", brolly_type_name((int32_t)to));
  }
  return brolly_lower_to(lowering, cast, (brolly_type_t)to, &lowering->outputs[0]);
}
