// What each step of a map computes from the accumulator `a` and the operand `b`, for the
// interpreters in map.cu and map_cpu.h.
#ifndef BROLLY_KERNELS_ELEMENTWISE_MAP_FORMULAS_H_
#define BROLLY_KERNELS_ELEMENTWISE_MAP_FORMULAS_H_

#include "kernels/elementwise/functions.h"
#include "kernels/elementwise/map_args.h"

// clang-format off
#define MAP_FLOAT_FORMULAS(FORMULA)                      \
  FORMULA(SIGMOID, sigmoid(a))                           \
  FORMULA(TANH, hyperbolic_tangent(a))                   \
  FORMULA(SILU, silu(a))                                 \
  FORMULA(GELU, gelu_exact(a))                           \
  FORMULA(GELU_TANH, gelu_tanh(a))                       \
  FORMULA(ABS, __builtin_fabsf(a))                       \
  FORMULA(NEG, -a)                                       \
  FORMULA(SIGN, a > 0 ? 1.0f : (a < 0 ? -1.0f : a))      \
  FORMULA(FLOOR, __builtin_floorf(a))                    \
  FORMULA(CEIL, __builtin_ceilf(a))                      \
  FORMULA(ROUND, __builtin_rintf(a))                     \
  FORMULA(SQRT, __builtin_sqrtf(a))                      \
  FORMULA(EXP, exponential(a))                           \
  FORMULA(ERF, error_function(a))                        \
  FORMULA(SQUARE, (a * a))                               \
  FORMULA(CUBE, (a * a * a))                             \
  FORMULA(ADD, a + b)                                    \
  FORMULA(SUB, a - b)                                    \
  FORMULA(MUL, (a * b))                                  \
  FORMULA(DIV, a / b)                                    \
  FORMULA(MAX, a > b || __builtin_isnan(a) ? a : b)      \
  FORMULA(MIN, a < b || __builtin_isnan(a) ? a : b)      \
  FORMULA(PRELU, a < 0 ? a * b : a)

// These are too long for a GPU to compile once for each lane.
#define MAP_LONG_FORMULAS(FORMULA)         \
  FORMULA(EXPM1, exponential_minus_one(a)) \
  FORMULA(LOG, rounded_logarithm(a))       \
  FORMULA(SOFTPLUS, softplus(a))           \
  FORMULA(SIN, sine(a, 0))                 \
  FORMULA(COS, sine(a, 1))                 \
  FORMULA(ATAN, arc_tangent(a))            \
  FORMULA(POW, float_power(a, b))          \
  FORMULA(FMOD, float_remainder(a, b))

// Of floats or of integers.
#define MAP_COMPARISONS(FORMULA)    \
  FORMULA(GREATER, a > b)           \
  FORMULA(GREATER_OR_EQUAL, a >= b) \
  FORMULA(EQUAL, a == b)

// The sums and products are unsigned, so that they wrap.
#define MAP_INTEGER_FORMULAS(FORMULA)                   \
  FORMULA(ABS, a < 0 ? 0 - (uint64_t)a : (uint64_t)a)   \
  FORMULA(NEG, 0 - (uint64_t)a)                         \
  FORMULA(SIGN, (a > 0) - (a < 0))                      \
  FORMULA(ADD, (uint64_t)a + (uint64_t)b)               \
  FORMULA(SUB, (uint64_t)a - (uint64_t)b)               \
  FORMULA(MUL, ((uint64_t)a * (uint64_t)b))             \
  FORMULA(MAX, a > b ? a : b)                           \
  FORMULA(MIN, a < b ? a : b)                           \
  FORMULA(AND, (a & b))                                 \
  FORMULA(OR, a | b)                                    \
  FORMULA(XOR, a ^ b)
// clang-format on

// The remaining formulas of integers, which are long too.
DEVICE int64_t map_long_integer(int op, int64_t a, int64_t b) {
  if (op == BROLLY_MAP_POW) return integer_power(a, b);
  int64_t whole = total_quotient(a, b);
  if (op == BROLLY_MAP_DIV) return whole;
  int64_t remainder = b ? (int64_t)((uint64_t)a - (uint64_t)whole * (uint64_t)b) : 0;
  // MOD has the sign of the divisor, and FMOD that of the dividend.
  return op == BROLLY_MAP_MOD && remainder && (remainder < 0) != (b < 0) ? remainder + b
                                                                         : remainder;
}

// Whether 32 signed bits cannot hold every value of the type.
DEVICE bool needs_64_bits(brolly_type_t type) {
  return type == BROLLY_TYPE_I64 || type == BROLLY_TYPE_U32;
}

// A value out of range, which ONNX leaves undefined, gives the lowest integer as on x86.
DEVICE int32_t int32_from_float(float value) {
  return __builtin_fabsf(value) < 0x1p31f ? (int32_t)value : INT32_MIN;
}

DEVICE int64_t int64_from_float(float value) {
  return __builtin_fabsf(value) < 0x1p63f ? (int64_t)value : INT64_MIN;
}

#endif  // BROLLY_KERNELS_ELEMENTWISE_MAP_FORMULAS_H_
