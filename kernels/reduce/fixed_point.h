// Floats as 64-bit integers, whose sums do not depend on their order.
#ifndef BROLLY_KERNELS_REDUCE_FIXED_POINT_H_
#define BROLLY_KERNELS_REDUCE_FIXED_POINT_H_

#include "kernels/arch/gpu.h"

constexpr uint32_t MAGNITUDE = 0x7fffffff;
constexpr uint32_t INFINITE = 0x7f800000;
constexpr int MANTISSA_BITS = 24;
constexpr int LARGEST_EXPONENT = 254;

// Biased, and the same for subnormal floats as for the smallest normal ones.
DEVICE int exponent_of(uint32_t bits) {
  return max((int)((bits & MAGNITUDE) >> 23), 1);
}

DEVICE double power_of_two(int exponent) {
  return BIT_CAST(double, (uint64_t)(1023 + exponent) << 52);
}

struct Fixed {
  uint64_t value;  // in two's complement, cut towards zero
  bool is_exact;
};

DEVICE Fixed to_fixed(uint32_t bits, int top_exponent, int fraction_bits) {
  bool is_normal = (bits & INFINITE) != 0;
  uint64_t mantissa = (uint64_t)((bits & 0x7fffff) | is_normal << 23)
                      << (fraction_bits - MANTISSA_BITS);
  int drop = top_exponent - exponent_of(bits);
  int shift = min(max(drop, 0), 63);
  uint64_t value = mantissa >> shift;
  return {bits > MAGNITUDE ? -value : value, drop >= 0 && value << shift == mantissa};
}

DEVICE double from_fixed(uint64_t value, int top_exponent, int fraction_bits) {
  // A float of this biased exponent is below 2^(exponent - 126).
  return (double)(int64_t)value * power_of_two(top_exponent - 126 - fraction_bits);
}

// A logarithm leaves this many of the fraction's bits to its whole part and to the factor's sign.
constexpr int LOGARITHM_WHOLE_BITS = 9;
constexpr double LN_2 = 0.6931471805599453;

// The binary logarithm of a finite float's magnitude, which is not zero, plus 2^63 if it is
// negative.
DEVICE uint64_t to_logarithm(uint32_t bits, int fraction_bits) {
  double magnitude = BIT_CAST(float, bits& MAGNITUDE);
  // Splits it into a power of two and a factor between sqrt(1/2) and sqrt(2).
  int exponent = (int)(BIT_CAST(uint64_t, magnitude * 1.4142135623730951) >> 52) - 1023;
  double factor = magnitude * power_of_two(-exponent);
  double ratio = (factor - 1) / (factor + 1);
  double series = 0;
  UNROLL for (int power = 17; power > 0; power -= 2) series = series * ratio * ratio + 1.0 / power;
  double logarithm = exponent + 2 / LN_2 * ratio * series;
  double scaled = __builtin_rint(logarithm * power_of_two(fraction_bits - LOGARITHM_WHOLE_BITS));
  return (uint64_t)(int64_t)scaled + ((uint64_t)(bits >> 31) << 63);
}

// The product of the factors whose to_logarithm adds up to `sum`, cut to the range of a double.
DEVICE double from_logarithm(uint64_t sum, int fraction_bits) {
  int64_t value = (int64_t)(sum << 1) >> 1;
  double logarithm = (double)value * power_of_two(LOGARITHM_WHOLE_BITS - fraction_bits);
  logarithm = min(max(logarithm, -1000.0), 1000.0);
  double whole = __builtin_rint(logarithm);
  double series = 1;
  UNROLL for (int power = 12; power > 0; --power) {
    series = 1 + series * (logarithm - whole) * (LN_2 / power);
  }
  return (sum == (uint64_t)value ? series : -series) * power_of_two((int)whole);
}

#endif  // BROLLY_KERNELS_REDUCE_FIXED_POINT_H_
