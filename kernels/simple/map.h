// The interpreter of elementwise chains. Each step is decoded once for all of an item's lanes.
#ifndef BROLLY_KERNELS_SIMPLE_MAP_H_
#define BROLLY_KERNELS_SIMPLE_MAP_H_

#include "kernels/args/map.h"
#include "kernels/simple/functions.h"

// `type` says which array counts.
typedef struct map_register_t {
  float floats[LANES];
  int64_t integers[LANES];
  brolly_type_t type;
} map_register_t;

DEVICE int64_t integer_from_float(brolly_type_t type, float value) {
  if (type == BROLLY_TYPE_BOOL) return value != 0.0f;
  return __builtin_fabsf(value) < 0x1p63f ? (int64_t)value : INT64_MIN;
}

// A case whose formula reads the accumulator `a` from the array `from`.
#define MAP_UNARY(name, element_t, from, formula) \
  case BROLLY_MAP_##name:                         \
    FOR_LANES(i, count) {                         \
      element_t a = left->from[i];                \
      left->from[i] = formula;                    \
    }                                             \
    break

// A case whose formula reads `a` and `b` from the array `from`, and lands in the array `to`.
#define MAP_BINARY(name, element_t, from, to, formula)              \
  case BROLLY_MAP_##name:                                           \
    FOR_LANES(i, count) {                                           \
      element_t a = step.reversed ? right->from[i] : left->from[i]; \
      element_t b = step.reversed ? left->from[i] : right->from[i]; \
      left->to[i] = formula;                                        \
    }                                                               \
    break

// Long formulas, which are compiled once rather than for each lane.
DEVICE float map_rare_float(int op, float a, float b) {
  switch (op) {
    case BROLLY_MAP_EXPM1:
      return exponential_minus_one(a);
    case BROLLY_MAP_LOG:
      return logarithm(a);
    case BROLLY_MAP_SOFTPLUS:
      return softplus(a);
    case BROLLY_MAP_SIN:
    case BROLLY_MAP_COS:
      return sine(a, op == BROLLY_MAP_COS);
    case BROLLY_MAP_ATAN:
      return arc_tangent(a);
    case BROLLY_MAP_POW:
      return float_power(a, b);
    default:
      return float_remainder(a, b);
  }
}

DEVICE void map_floats(brolly_map_step_t step, int count, map_register_t* left,
                       const map_register_t* right) {
  switch (step.op) {
    MAP_UNARY(SIGMOID, float, floats, sigmoid(a));
    MAP_UNARY(TANH, float, floats, hyperbolic_tangent(a));
    MAP_UNARY(SILU, float, floats, silu(a));
    MAP_UNARY(GELU, float, floats, gelu_exact(a));
    MAP_UNARY(GELU_TANH, float, floats, gelu_tanh(a));
    MAP_UNARY(ABS, float, floats, __builtin_fabsf(a));
    MAP_UNARY(NEG, float, floats, -a);
    MAP_UNARY(SIGN, float, floats, a > 0 ? 1.0f : (a < 0 ? -1.0f : a));
    MAP_UNARY(FLOOR, float, floats, __builtin_floorf(a));
    MAP_UNARY(CEIL, float, floats, __builtin_ceilf(a));
    MAP_UNARY(ROUND, float, floats, __builtin_rintf(a));
    MAP_UNARY(SQRT, float, floats, __builtin_sqrtf(a));
    MAP_UNARY(EXP, float, floats, exponential(a));
    MAP_UNARY(ERF, float, floats, error_function(a));
    MAP_BINARY(ADD, float, floats, floats, a + b);
    MAP_BINARY(SUB, float, floats, floats, a - b);
    MAP_BINARY(MUL, float, floats, floats, (a * b));
    MAP_BINARY(DIV, float, floats, floats, a / b);
    MAP_BINARY(GREATER, float, floats, integers, a > b);
    MAP_BINARY(GREATER_OR_EQUAL, float, floats, integers, a >= b);
    MAP_BINARY(EQUAL, float, floats, integers, a == b);
    MAP_BINARY(MAX, float, floats, floats, a > b || __builtin_isnan(a) ? a : b);
    MAP_BINARY(MIN, float, floats, floats, a < b || __builtin_isnan(a) ? a : b);
    MAP_BINARY(PRELU, float, floats, floats, a < 0 ? a * b : a);
    MAP_BINARY(OR, float, floats, floats, float_from_bits(bits_from_float(a) | bits_from_float(b)));
    MAP_BINARY(KEEP, float, floats, floats, b != 0 ? a : 0.0f);
    MAP_BINARY(DROP, float, floats, floats, b != 0 ? 0.0f : a);
    default:
      KEEP_ROLLED for (int i = 0; i < count; ++i) {
        float a = get_lane(left->floats, i);
        float b = get_lane(right->floats, i);
        set_lane(left->floats, i,
                 map_rare_float(step.op, step.reversed ? b : a, step.reversed ? a : b));
      }
  }
}

DEVICE void map_integers(brolly_map_step_t step, int count, map_register_t* left,
                         const map_register_t* right) {
  switch (step.op) {
    MAP_UNARY(ABS, int64_t, integers, a < 0 ? total_quotient(a, -1) : a);
    MAP_UNARY(NEG, int64_t, integers, total_quotient(a, -1));
    MAP_UNARY(SIGN, int64_t, integers, (a > 0) - (a < 0));
    MAP_BINARY(ADD, int64_t, integers, integers, wrapping_add(a, b));
    MAP_BINARY(SUB, uint64_t, integers, integers, (int64_t)(a - b));
    MAP_BINARY(MUL, uint64_t, integers, integers, (int64_t)(a * b));
    MAP_BINARY(DIV, int64_t, integers, integers, total_quotient(a, b));
    MAP_BINARY(GREATER, int64_t, integers, integers, a > b);
    MAP_BINARY(GREATER_OR_EQUAL, int64_t, integers, integers, a >= b);
    MAP_BINARY(EQUAL, int64_t, integers, integers, a == b);
    MAP_BINARY(MAX, int64_t, integers, integers, a > b ? a : b);
    MAP_BINARY(MIN, int64_t, integers, integers, a < b ? a : b);
    MAP_BINARY(POW, int64_t, integers, integers, integer_power(a, b));
    case BROLLY_MAP_FMOD:
      MAP_BINARY(MOD, int64_t, integers, integers,
                 integer_remainder(a, b, step.op == BROLLY_MAP_MOD));
      MAP_BINARY(AND, int64_t, integers, integers, (a & b));
      MAP_BINARY(OR, int64_t, integers, integers, a | b);
      MAP_BINARY(XOR, int64_t, integers, integers, a ^ b);
      MAP_BINARY(KEEP, int64_t, integers, integers, b ? a : 0);
      MAP_BINARY(DROP, int64_t, integers, integers, b ? 0 : a);
    default:
      break;
  }
}

DEVICE bool holds_floats(brolly_type_t type, bool floats_only) {
  return floats_only || brolly_type_is_float(type);
}

DEVICE void map_move(map_register_t* to, const map_register_t* from, int count, bool floats_only) {
  to->type = from->type;
  if (holds_floats(from->type, floats_only)) {
    FOR_LANES(i, count) to->floats[i] = from->floats[i];
  } else {
    FOR_LANES(i, count) to->integers[i] = from->integers[i];
  }
}

DEVICE void map_load(map_register_t* to, const brolly_map_t* map, int operand, int64_t row,
                     int64_t column, int count, bool floats_only) {
  const brolly_map_input_t* input = &map->inputs[operand];
  int64_t at = strided_offset(&map->rows, input->strides, row);
  to->type = input->type;
  if (!holds_floats(input->type, floats_only)) {
    FOR_LANES(i, count) {
      int64_t within = input->constant_in_row ? 0 : column + i;
      to->integers[i] = i < count ? load_integer(input->data, input->type, at + within) : 0;
    }
  } else if (input->constant_in_row) {
    float value = load_float(input->data, input->type, at);
    FOR_LANES(i, count) to->floats[i] = value;
  } else {
    load_floats(to->floats, count, input->data, input->type, at + column);
  }
}

DEVICE void map_cast(map_register_t* value, brolly_type_t type, int count, bool floats_only) {
  bool from_floats = holds_floats(value->type, floats_only);
  if (holds_floats(type, floats_only)) {
    FOR_LANES(i, count) {
      value->floats[i] =
          round_float(type, from_floats ? value->floats[i] : (float)value->integers[i]);
    }
  } else if (from_floats) {
    FOR_LANES(i, count) value->integers[i] = integer_from_float(type, value->floats[i]);
  }
}

// `floats_only` is a constant, with which the compiler drops the integer registers.
DEVICE void map_item(const brolly_map_t* map, int64_t item, bool floats_only) {
  int64_t items_in_row = (map->width + LANES - 1) / LANES;
  int64_t row = map->rows.rank == 0 ? 0 : quotient(item, items_in_row);
  int64_t column = (item - row * items_in_row) * LANES;
  int count = lanes_within(map->width - column);

  map_register_t value;
  map_register_t operand;
  map_register_t saved;
  value.type = operand.type = saved.type = BROLLY_TYPE_F32;
  FOR_LANES(i, count) value.floats[i] = operand.floats[i] = saved.floats[i] = 0.0f;
  FOR_LANES(i, count) value.integers[i] = 0;

  for (int index = 0; index < map->program.step_count; ++index) {
    brolly_map_step_t step = map->program.steps[index];
    brolly_type_t type = (brolly_type_t)step.type;
    if (brolly_map_has_operand(step.op) && step.operand == BROLLY_MAP_SAVED) {
      map_move(&operand, &saved, count, floats_only);
    } else if (brolly_map_has_operand(step.op)) {
      map_load(&operand, map, step.operand, row, column, count, floats_only);
    }

    if (step.op == BROLLY_MAP_LOAD) {
      map_move(&value, &operand, count, floats_only);
    } else if (step.op == BROLLY_MAP_SAVE) {
      map_move(&saved, &value, count, floats_only);
    } else if (step.op == BROLLY_MAP_CAST) {
      map_cast(&value, type, count, floats_only);
    } else if (holds_floats(value.type, floats_only)) {
      map_floats(step, count, &value, &operand);
    } else {
      map_integers(step, count, &value, &operand);
    }
    value.type = type;
    if (!holds_floats(type, floats_only)) {
      FOR_LANES(i, count) value.integers[i] = wrap_integer(type, value.integers[i]);
    }
  }

  int64_t at = row * map->width + column;
  if (holds_floats(value.type, floats_only)) {
    store_floats(value.floats, count, map->y, value.type, at);
    return;
  }
  FOR_LANES(i, count) {
    if (i < count) store_integer(map->y, value.type, at + i, value.integers[i]);
  }
}

#endif  // BROLLY_KERNELS_SIMPLE_MAP_H_
