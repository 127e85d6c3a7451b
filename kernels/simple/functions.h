// Elementary functions to about 1e-6, since a GPU kernel has no maths library.
#ifndef BROLLY_KERNELS_SIMPLE_FUNCTIONS_H_
#define BROLLY_KERNELS_SIMPLE_FUNCTIONS_H_

#include "kernels/simple/element.h"

// Squaring reaches the overflow and the subnormals that fast_exp leaves out.
DEVICE float exponential(float x) {
  bool is_extreme = __builtin_fabsf(x) > 80.0f;
  float value = fast_exp(is_extreme ? 0.5f * x : x);
  return is_extreme ? value * value : value;
}

DEVICE float exponential_minus_one(float x) {
  if (__builtin_fabsf(x) > 0.1f) return exponential(x) - 1.0f;
  return x + x * x * (0.5f + x * (1.0f / 6 + x * (1.0f / 24 + x * (1.0f / 120))));
}

// log((1 + s) / (1 - s)), for |s| below 0.18.
DEVICE float log_of_ratio(float s) {
  float square = s * s;
  return 2.0f * s *
         (1.0f + square * (1.0f / 3 + square * (0.2f + square * (1.0f / 7 + square / 9))));
}

DEVICE float logarithm(float x) {
  if (x == 0.0f) return -__builtin_inff();
  if (!(x > 0.0f)) return __builtin_nanf("");
  if (x == __builtin_inff()) return x;
  bool is_subnormal = x < 0x1p-126f;
  uint32_t bits = bits_from_float(is_subnormal ? x * 0x1p24f : x);
  // Splits x into a power of two and a factor between sqrt(1/2) and sqrt(2).
  int32_t power = (int32_t)(bits - 0x3f3504f3) >> 23;
  float factor = float_from_bits(bits - ((uint32_t)power << 23));
  return log_of_ratio((factor - 1.0f) / (factor + 1.0f)) +
         (float)(is_subnormal ? power - 24 : power) * 0.69314718f;
}

DEVICE float softplus(float x) {
  float decay = exponential(-__builtin_fabsf(x));
  float excess = decay < 0.4f ? log_of_ratio(decay / (2.0f + decay)) : logarithm(1.0f + decay);
  return (x > 0 ? x : 0.0f) + excess;
}

// erfc(|x|), by Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
DEVICE float error_tail(float x) {
  float t = 1.0f / (1.0f + 0.3275911f * __builtin_fabsf(x));
  float series = 0.254829592f +
                 t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  return t * series * fast_exp(-x * x);
}

DEVICE float error_function(float x) {
  float square = x * x;
  if (square < 0.04f)
    return 1.12837917f * x * (1.0f - square * (1.0f / 3 - square * (0.1f - square / 42)));
  return __builtin_copysignf(1.0f - error_tail(x), x);
}

DEVICE float gelu_exact(float x) {
  float tail = 0.5f * error_tail(x * 0.70710678f);
  return x * (x < 0 ? tail : 1.0f - tail);
}

// sin(x + quarters * pi / 2). The argument is reduced in fp64, which holds up to |x| of about 1e9.
DEVICE float sine(float x, int quarters) {
  if (!(__builtin_fabsf(x) < 0x1p50f)) return x * 0.0f;
  double turns = __builtin_rint((double)x * 0.6366197723675814);
  float r = (float)((double)x - turns * 1.5707963267948966);
  float s = r * r;
  int quadrant = (int)(((int64_t)turns + quarters) & 3);
  float value = quadrant % 2
                    ? 1.0f - s * (0.5f - s * (1.0f / 24 - s * (1.0f / 720 - s / 40320)))
                    : r - r * s * (1.0f / 6 - s * (1.0f / 120 - s * (1.0f / 5040 - s / 362880)));
  return quadrant < 2 ? value : -value;
}

// Halving the angle twice brings its tangent below 0.2, where the series is short.
DEVICE float arc_tangent(float x) {
  float magnitude = __builtin_fabsf(x);
  float t = magnitude > 1.0f ? 1.0f / magnitude : magnitude;
  for (int round = 0; round < 2; ++round) t /= 1.0f + __builtin_sqrtf(1.0f + t * t);
  float s = t * t;
  float angle = 4.0f * t * (1.0f - s * (1.0f / 3 - s * (0.2f - s * (1.0f / 7 - s / 9))));
  return __builtin_copysignf(magnitude > 1.0f ? 1.57079633f - angle : angle, x);
}

// Small whole exponents multiply, so that squares and powers of two are exact.
DEVICE float float_power(float base, float exponent) {
  bool is_whole = __builtin_floorf(exponent) == exponent;
  if (is_whole && __builtin_fabsf(exponent) <= 64.0f) {
    float result = 1.0f;
    for (int bits = (int)__builtin_fabsf(exponent); bits; bits /= 2) {
      if (bits % 2) result *= base;
      base *= base;
    }
    return exponent < 0 ? 1.0f / result : result;
  }
  float magnitude = is_whole || __builtin_isinf(base) ? __builtin_fabsf(base) : base;
  float result = magnitude == 1.0f ? 1.0f : exponential(exponent * logarithm(magnitude));
  bool is_odd = is_whole && __builtin_floorf(0.5f * exponent) != 0.5f * exponent;
  return is_odd ? __builtin_copysignf(result, base) : result;
}

// C's fmod; exact for quotients below 2^29.
DEVICE float float_remainder(float a, float b) {
  if (__builtin_fabsf(a) < __builtin_fabsf(b)) return a;
  return __builtin_copysignf((float)((double)a - __builtin_trunc((double)a / b) * b), a);
}

DEVICE int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  uint64_t square = (uint64_t)base;
  for (uint64_t bits = (uint64_t)exponent; bits; bits /= 2) {
    if (bits % 2) result *= square;
    square *= square;
  }
  return (int64_t)result;
}

// The two quotients that C leaves undefined must not stop the process.
DEVICE int64_t total_quotient(int64_t a, int64_t b) {
  if (b == -1) return (int64_t)(0 - (uint64_t)a);
  return b == 0 ? 0 : a / b;
}

// With the sign of the divisor, or else that of the dividend.
DEVICE int64_t integer_remainder(int64_t a, int64_t b, bool like_divisor) {
  int64_t remainder = b == 0 || b == -1 ? 0 : a % b;
  return like_divisor && remainder && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

#endif  // BROLLY_KERNELS_SIMPLE_FUNCTIONS_H_
