// Elementary functions of float64, to a few units in the last place. The series are loops, since
// these are rare enough that short code counts for more than speed.
#ifndef BROLLY_KERNELS_ELEMENTWISE_DOUBLES_H_
#define BROLLY_KERNELS_ELEMENTWISE_DOUBLES_H_

#include "kernels/arch/double.h"

// The first has so few bits that its product with any exponent is exact.
#define LN2_HIGH 0x1.62e42fee00000p-1
#define LN2_LOW 0x1.a39ef35793c76p-33

// A number as an unrounded sum.
typedef struct double_pair_t {
  double high;
  double low;
} double_pair_t;

DEVICE double power_of_two(int power) {
  return double_from_bits((int64_t)(power + 1023) << 52);
}

// For |r| up to 0.35.
DEVICE double small_expm1(double r) {
  // Horner's rule, with each term's factorial brought to the common denominator 14!.
  double series = 1.0;
  double denominator = 1.0;
  KEEP_ROLLED for (int n = 14; n > 2; --n) {
    denominator *= n;
    series = series * r + denominator;
  }
  return r + r * r * series / (2.0 * denominator);
}

DEVICE double exp_of_pair(double_pair_t x) {
  if (!(__builtin_fabs(x.high) < 750.0)) return x.high < 0 ? 0.0 : x.high * __builtin_inf();
  double power = __builtin_rint(x.high * 1.4426950408889634);
  double r = x.high - power * LN2_HIGH + (x.low - power * LN2_LOW);
  // Two factors reach the subnormals and the overflow.
  int half = (int)power / 2;
  return (1.0 + small_expm1(r)) * power_of_two(half) * power_of_two((int)power - half);
}

DEVICE double double_exp(double x) {
  double_pair_t pair = {x, 0.0};
  return exp_of_pair(pair);
}

DEVICE double double_expm1(double x) {
  return __builtin_fabs(x) < 0.35 ? small_expm1(x) : double_exp(x) - 1.0;
}

// 1/3 + q/5 + q^2/7 + ..., for |q| up to 0.04: the tail of both atanh and atan.
DEVICE double odd_series(double q) {
  double series = 0.0;
  UNROLL for (int n = 25; n > 1; n -= 2) series = series * q + 1.0 / n;
  return series;
}

// The low part keeps a power from losing the digits that its exponent would magnify.
DEVICE double_pair_t log_as_pair(double x) {
  double_pair_t result = {x == 0 ? -__builtin_inf() : (x > 0 ? x : __builtin_nan("")), 0.0};
  if (!(x > 0 && x < __builtin_inf())) return result;
  bool is_subnormal = x < 0x1p-1022;
  int64_t bits = bits_from_double(is_subnormal ? x * 0x1p54 : x);
  // Splits x into a power of two and a factor between sqrt(1/2) and sqrt(2).
  int64_t shift = (bits - 0x3fe6a09e667f3bcd) >> 52;
  double excess = double_from_bits(bits - shift * ((int64_t)1 << 52)) - 1.0;
  double power = (double)(int)(is_subnormal ? shift - 54 : shift);
  double s = excess / (2.0 + excess);
  double s_low = __builtin_fma(-s, excess, excess - 2.0 * s) / (2.0 + excess);
  double sum = power * LN2_HIGH + 2.0 * s;
  double rest = power * LN2_HIGH - sum + 2.0 * s +
                (power * LN2_LOW + 2.0 * (s_low + s * s * (s_low + s * odd_series(s * s))));
  result.high = sum + rest;
  result.low = sum - result.high + rest;
  return result;
}

// C's pow.
DEVICE double double_power(double base, double exponent) {
  if (exponent == 2.0) return base * base;
  bool is_whole = __builtin_floor(exponent) == exponent;
  bool is_odd = is_whole && __builtin_floor(0.5 * exponent) != 0.5 * exponent;
  double magnitude = is_whole || __builtin_isinf(base) ? __builtin_fabs(base) : base;
  double result = 1.0;
  if (is_whole && __builtin_fabs(exponent) <= 64 && magnitude == __builtin_floor(magnitude)) {
    // Squaring is exact wherever the result is, and exports cast such powers to integers.
    KEEP_ROLLED for (int bits = (int)__builtin_fabs(exponent); bits; bits /= 2) {
      if (bits % 2) result *= magnitude;
      magnitude *= magnitude;
    }
    if (exponent < 0) result = 1.0 / result;
  } else if (exponent == 0.5 && magnitude > 0) {
    result = __builtin_sqrt(magnitude);
  } else if (magnitude != 1.0 && exponent != 0.0) {
    double_pair_t log = log_as_pair(magnitude);
    double_pair_t product = {exponent * log.high, 0.0};
    product.low = __builtin_fma(exponent, log.high, -product.high) + exponent * log.low;
    result = exp_of_pair(product);
  }
  return is_odd ? __builtin_copysign(result, base) : result;
}

// sin(x + quarters * pi / 2). The reduction holds up to |x| of about 1e15.
DEVICE double double_sine(double x, int quarters) {
  if (!(__builtin_fabs(x) < 0x1p52)) return x * 0.0;
  double turns = __builtin_rint(x * 0.6366197723675814);
  double r = __builtin_fma(-turns, 0x1.921fb54442d18p0, x);
  r = __builtin_fma(-turns, 0x1.1a62633145c07p-54, r);
  int quadrant = (int)(((int64_t)turns + quarters) & 3);
  double series = 1.0;
  double denominator = 1.0;
  KEEP_ROLLED for (int n = 19 - quadrant % 2; n > 1; n -= 2) {
    denominator *= n * (n - 1);
    series = denominator - series * r * r;
  }
  double value = series / denominator * (quadrant % 2 ? 1.0 : r);
  return quadrant < 2 ? value : -value;
}

// Halving the angle twice brings its tangent below 0.2.
DEVICE double double_arc_tangent(double x) {
  double magnitude = __builtin_fabs(x);
  double t = magnitude > 1.0 ? 1.0 / magnitude : magnitude;
  KEEP_ROLLED for (int round = 0; round < 2; ++round) t /= 1.0 + __builtin_sqrt(1.0 + t * t);
  double angle = 4.0 * (t - t * t * t * odd_series(-t * t));
  return __builtin_copysign(magnitude > 1.0 ? 0x1.921fb54442d18p0 - angle : angle, x);
}

// By the series whose terms are all positive, so that nothing cancels.
DEVICE double double_error_function(double x) {
  if (__builtin_fabs(x) >= 6.0) return __builtin_copysign(1.0, x);
  double term = 1.0;
  double sum = 1.0;
  KEEP_ROLLED for (int n = 3; term > 0x1p-56 * sum; n += 2) {
    term *= 2.0 * x * x / n;
    sum += term;
  }
  return 1.1283791670955126 * x * sum * double_exp(-(x * x));
}

// C's fmod. Each round takes off a quotient of at most 48 bits, which a fused product does exactly.
DEVICE double double_remainder(double a, double b) {
  double rest = __builtin_fabs(a);
  double least = __builtin_fabs(b);
  if (!(rest < __builtin_inf() && least > 0)) return __builtin_nan("");
  double divisor = least;
  while (rest > divisor * 0x1p48) divisor *= 0x1p48;
  KEEP_ROLLED for (; rest >= least; divisor *= 0x1p-48) {
    rest = __builtin_fma(-__builtin_trunc(rest / divisor), divisor, rest);
    if (rest < 0) rest += divisor;
  }
  return __builtin_copysign(rest, a);
}

#undef LN2_HIGH
#undef LN2_LOW

#endif  // BROLLY_KERNELS_ELEMENTWISE_DOUBLES_H_
