// Elementary functions to about 1e-6, since a GPU kernel has no maths library. Powers, remainders
// and rounded_logarithm are exact wherever the result can be, since exports cast them to integers.
#ifndef BROLLY_KERNELS_ELEMENTWISE_FUNCTIONS_H_
#define BROLLY_KERNELS_ELEMENTWISE_FUNCTIONS_H_

#include "kernels/arch/element.h"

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
         (1.0f + square * (1.0f / 3 + square * (0.2f + square * (1.0f / 7 + square * (1.0f / 9)))));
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
  float t = fast_reciprocal(1.0f + 0.3275911f * __builtin_fabsf(x));
  float series = 0.254829592f +
                 t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
  return t * series * fast_exp(-x * x);
}

DEVICE float error_function(float x) {
  float square = x * x;
  float series =
      1.12837917f * x * (1.0f - square * (1.0f / 3 - square * (0.1f - square * (1.0f / 42))));
  float tail = __builtin_copysignf(1.0f - error_tail(x), x);
  return square < 0.04f ? series : tail;
}

DEVICE float gelu_exact(float x) {
  float tail = 0.5f * error_tail(x * 0.70710678f);
  return x * (x < 0 ? tail : 1.0f - tail);
}

// sin(x + quarters * pi / 2). A large argument is reduced in fp64, which holds up to about 1e9.
DEVICE float sine(float x, int quarters) {
  float turns = __builtin_rintf(x * 0.63661977f);
  // The first two parts of pi / 2 have few bits, so their products are exact.
  float r = x - turns * 1.5703125f - turns * 4.837512969970703125e-4f - turns * 7.54978995e-8f;
  int quadrant;
  if (__builtin_expect(__builtin_fabsf(x) < 4096.0f, 1)) {
    quadrant = ((int)turns + quarters) & 3;
  } else {
    if (!(__builtin_fabsf(x) < 0x1p50f)) return x * 0.0f;
    double all_turns = __builtin_rint((double)x * 0.6366197723675814);
    r = (float)((double)x - all_turns * 1.5707963267948966);
    quadrant = (int)(((int64_t)all_turns + quarters) & 3);
  }
  float s = r * r;
  float value =
      quadrant % 2
          ? 1.0f - s * (0.5f - s * (1.0f / 24 - s * (1.0f / 720 - s * (1.0f / 40320))))
          : r - r * s * (1.0f / 6 - s * (1.0f / 120 - s * (1.0f / 5040 - s * (1.0f / 362880))));
  return quadrant < 2 ? value : -value;
}

// Halving the angle twice brings its tangent below 0.2, where the series is short.
DEVICE float arc_tangent(float x) {
  float magnitude = __builtin_fabsf(x);
  float t = magnitude > 1.0f ? 1.0f / magnitude : magnitude;
  for (int round = 0; round < 2; ++round) t /= 1.0f + __builtin_sqrtf(1.0f + t * t);
  float s = t * t;
  float angle = 4.0f * t * (1.0f - s * (1.0f / 3 - s * (0.2f - s * (1.0f / 7 - s * (1.0f / 9)))));
  return __builtin_copysignf(magnitude > 1.0f ? 1.57079633f - angle : angle, x);
}

// Of a finite x above zero, to about 1e-12.
DEVICE double long_logarithm(float x) {
  bool is_subnormal = x < 0x1p-126f;
  uint32_t bits = bits_from_float(is_subnormal ? x * 0x1p24f : x);
  int32_t power = (int32_t)(bits - 0x3f3504f3) >> 23;
  float factor = float_from_bits(bits - ((uint32_t)power << 23));
  // One step of Newton's method costs a GPU far less than a division in fp64.
  double reciprocal = 1.0f / (factor + 1.0f);
  reciprocal *= 2.0 - reciprocal * ((double)factor + 1.0);
  double s = (double)(factor - 1.0f) * reciprocal;
  double q = s * s;
  // The later terms are too small for fp32's rounding to show.
  float tail = 2.0f / 7 + (float)q * (2.0f / 9 + (float)q * (2.0f / 11 + (float)q * (2.0f / 13)));
  return s * (2.0 + q * (2.0 / 3 + q * (0.4 + q * tail))) +
         (is_subnormal ? power - 24 : power) * 0.6931471805599453;
}

DEVICE float rounded_logarithm(float x) {
  if (x > 0.0f && x < __builtin_inff()) return (float)long_logarithm(x);
  return x == 0.0f ? -__builtin_inff() : (x > 0.0f ? x : __builtin_nanf(""));
}

// e to the power x, rounded once.
DEVICE float rounded_exponential(double x) {
  if (!(__builtin_fabsf((float)x) < 110.0f)) return x < 0 ? 0.0f : (float)x * __builtin_inff();
  float power = __builtin_rintf((float)x * 1.44269504f);
  double r = x - power * 0.6931471805599453;
  float t = (float)r;
  float tail =
      1.0f / 120 + t * (1.0f / 720 + t * (1.0f / 5040 + t * (1.0f / 40320 + t * (1.0f / 362880))));
  double series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * tail))));
  uint64_t bits = (uint64_t)((int32_t)power + 1023) << 52;
  double scale;
  __builtin_memcpy(&scale, &bits, sizeof(scale));
  return (float)(series * scale);
}

// C's pow.
DEVICE float float_power(float base, float exponent) {
  bool is_whole = __builtin_floorf(exponent) == exponent;
  bool is_odd = is_whole && __builtin_floorf(0.5f * exponent) != 0.5f * exponent;
  float magnitude = is_whole || __builtin_isinf(base) ? __builtin_fabsf(base) : base;
  float result = 1.0f;
  if (magnitude != 1.0f && exponent != 0.0f) {
    bool is_ordinary = magnitude > 0.0f && magnitude < __builtin_inff();
    double edge =
        magnitude == 0.0f ? -__builtin_inff() : (magnitude > 0 ? magnitude : __builtin_nanf(""));
    result = rounded_exponential(exponent * (is_ordinary ? long_logarithm(magnitude) : edge));
  }
  return is_odd ? __builtin_copysignf(result, base) : result;
}

// C's fmod. Each round takes off a quotient of at most 24 bits, which fp64 multiplies exactly.
DEVICE float float_remainder(float a, float b) {
  if (__builtin_fabsf(a) < __builtin_fabsf(b)) return a;
  if (!(__builtin_fabsf(a) < __builtin_inff() && __builtin_fabsf(b) > 0)) return __builtin_nanf("");
  double rest = __builtin_fabsf(a);
  double divisor = __builtin_fabsf(b);
  while (rest > divisor * 0x1p24) divisor *= 0x1p24;
  do {
    rest -= __builtin_trunc(rest / divisor) * divisor;
    divisor *= 0x1p-24;
  } while (divisor >= __builtin_fabsf(b));
  return __builtin_copysignf((float)rest, a);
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

#endif  // BROLLY_KERNELS_ELEMENTWISE_FUNCTIONS_H_
