// What a step of a map computes from one lane of float64 or uint64.
#ifndef BROLLY_KERNELS_ELEMENTWISE_MAP_WIDE_H_
#define BROLLY_KERNELS_ELEMENTWISE_MAP_WIDE_H_

#include "kernels/elementwise/doubles.h"
#include "kernels/elementwise/map_formulas.h"

// The functions that are made of one exponential share its code.
DEVICE double map_exponentials(int op, double a) {
  double x = op == BROLLY_MAP_GELU_TANH ? 1.5957691216057308 * (a + 0.044715 * a * a * a) : a;
  if (op == BROLLY_MAP_TANH || op == BROLLY_MAP_EXPM1) {
    double less_one = double_expm1(op == BROLLY_MAP_TANH ? -2.0 * __builtin_fabs(x) : x);
    return op == BROLLY_MAP_TANH ? __builtin_copysign(less_one / (less_one + 2.0), x) : less_one;
  }
  double decay = double_exp(op == BROLLY_MAP_EXP ? x : -__builtin_fabs(x));
  if (op == BROLLY_MAP_EXP) return decay;
  double sum = 1.0 + decay;
  if (op == BROLLY_MAP_SOFTPLUS) {
    return (x > 0 ? x : 0.0) + (log_as_pair(sum).high + (decay - (sum - 1.0)) / sum);
  }
  return (op == BROLLY_MAP_SIGMOID ? 1.0 : a) * ((x < 0 ? decay : 1.0) / sum);
}

DEVICE double map_double(int op, double a, double b) {
  switch (op) {
    case BROLLY_MAP_ABS:
      return __builtin_fabs(a);
    case BROLLY_MAP_NEG:
      return -a;
    case BROLLY_MAP_SIGN:
      return a > 0 ? 1.0 : (a < 0 ? -1.0 : a);
    case BROLLY_MAP_FLOOR:
      return __builtin_floor(a);
    case BROLLY_MAP_CEIL:
      return __builtin_ceil(a);
    case BROLLY_MAP_ROUND:
      return __builtin_rint(a);
    case BROLLY_MAP_SQRT:
      return __builtin_sqrt(a);
    case BROLLY_MAP_LOG:
      return log_as_pair(a).high;
    case BROLLY_MAP_ERF:
    case BROLLY_MAP_GELU: {
      double erf = double_error_function(op == BROLLY_MAP_ERF ? a : a * 0.7071067811865476);
      return op == BROLLY_MAP_ERF ? erf : 0.5 * a * (1.0 + erf);
    }
    case BROLLY_MAP_SIN:
    case BROLLY_MAP_COS:
      return double_sine(a, op == BROLLY_MAP_COS);
    case BROLLY_MAP_ATAN:
      return double_arc_tangent(a);
    case BROLLY_MAP_ADD:
      return a + b;
    case BROLLY_MAP_SUB:
      return a - b;
    case BROLLY_MAP_MUL:
      return a * b;
    case BROLLY_MAP_DIV:
      return a / b;
    case BROLLY_MAP_MAX:
      return a > b || __builtin_isnan(a) ? a : b;
    case BROLLY_MAP_MIN:
      return a < b || __builtin_isnan(a) ? a : b;
    case BROLLY_MAP_POW:
      return double_power(a, b);
    case BROLLY_MAP_FMOD:
      return double_remainder(a, b);
    case BROLLY_MAP_PRELU:
      return a < 0 ? a * b : a;
    default:
      return map_exponentials(op, a);
  }
}

#define WIDE_CASE(name, formula) \
  case BROLLY_MAP_##name:        \
    return (int64_t)(formula);

DEVICE int64_t map_unsigned(int op, uint64_t a, uint64_t b) {
  switch (op) {
    MAP_COMPARISONS(WIDE_CASE)
    WIDE_CASE(ABS, a)
    WIDE_CASE(SIGN, a != 0)
    WIDE_CASE(ADD, a + b)
    WIDE_CASE(SUB, a - b)
    WIDE_CASE(MUL, (a * b))
    WIDE_CASE(MAX, a > b ? a : b)
    WIDE_CASE(MIN, a < b ? a : b)
    WIDE_CASE(AND, (a & b))
    WIDE_CASE(OR, a | b)
    WIDE_CASE(XOR, a ^ b)
    WIDE_CASE(POW, integer_power((int64_t)a, (int64_t)b))
    default: {
      uint64_t whole = b ? a / b : 0;
      return (int64_t)(op == BROLLY_MAP_DIV || !b ? whole : a - whole * b);
    }
  }
}

// Any step but a cast. `type` is that of the operands.
DEVICE int64_t map_wide(int op, brolly_type_t type, int64_t left, int64_t right) {
  if (type == BROLLY_TYPE_U64) return map_unsigned(op, (uint64_t)left, (uint64_t)right);
  double a = double_from_bits(left);
  double b = double_from_bits(right);
  switch (op) {
    MAP_COMPARISONS(WIDE_CASE)
    default:
      return bits_from_double(map_double(op, a, b));
  }
}

#undef WIDE_CASE

// A cast from or to a wide type. A float on either side is the bits of an fp32, and an integer an
// int64, which the ordinary cast then narrows.
DEVICE int64_t cast_wide(brolly_type_t from, brolly_type_t to, int64_t lane) {
  bool is_real = from == BROLLY_TYPE_F64 || brolly_type_is_float(from);
  if (!is_real && brolly_type_is_float(to)) return bits_from_float((float)(uint64_t)lane);
  if (!is_real) {
    if (to != BROLLY_TYPE_F64) return lane;
    return bits_from_double(from == BROLLY_TYPE_U64 ? (double)(uint64_t)lane : (double)lane);
  }
  double value = from == BROLLY_TYPE_F64 ? double_from_bits(lane) : float_from_bits((uint32_t)lane);
  if (to == BROLLY_TYPE_F64) return bits_from_double(value);
  if (brolly_type_is_float(to)) return bits_from_float((float)value);
  if (to == BROLLY_TYPE_BOOL) return value != 0;
  if (to == BROLLY_TYPE_U64 && value >= 0 && value < 0x1p64) return (int64_t)(uint64_t)value;
  // A value out of range gives the lowest integer, as from an fp32.
  if (to != BROLLY_TYPE_U64 && !needs_64_bits(to) && !(__builtin_fabs(value) < 0x1p31)) {
    return INT32_MIN;
  }
  return __builtin_fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;
}

#endif  // BROLLY_KERNELS_ELEMENTWISE_MAP_WIDE_H_
