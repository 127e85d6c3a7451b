// The one architecture header: types, wave operations and arithmetic for every GPU kernel.
#ifndef BROLLY_KERNELS_ARCH_GPU_H_
#define BROLLY_KERNELS_ARCH_GPU_H_

#include "kernels/arch/chips.h"
#include "kernels/arch/intrinsics.h"
#include "kernels/common.h"

typedef _Float16 half;
typedef half half2 __attribute__((ext_vector_type(2)));
typedef half half4 __attribute__((ext_vector_type(4)));
typedef half half8 __attribute__((ext_vector_type(8)));
typedef __bf16 bfloat;
typedef bfloat bfloat4 __attribute__((ext_vector_type(4)));
typedef bfloat bfloat8 __attribute__((ext_vector_type(8)));
typedef float float2 __attribute__((ext_vector_type(2)));
typedef float float4 __attribute__((ext_vector_type(4)));
typedef float float8 __attribute__((ext_vector_type(8)));
typedef uint32_t uint2 __attribute__((ext_vector_type(2)));
typedef uint32_t uint4 __attribute__((ext_vector_type(4)));

#define UNROLL _Pragma("unroll")
// It copies the value first, since clang reads a vector's component, such as `.hi`, from the start
// of the vector.
#define BIT_CAST(type, value) __builtin_bit_cast(type, (__typeof__(value))(value))
#define CONVERT(type, vector) __builtin_convertvector(vector, type)

#define LOG2_E 1.4426950408889634f
#define NEGATIVE_INFINITY (-__builtin_inff())

// The first statement of every kernel that has nothing to fetch ahead.
DEVICE void begin_kernel(void) {
  allow_next_kernel();
  wait_for_previous_kernel();
}

DEVICE int lane_index(void) {
  return (int)((unsigned)thread_index() % WAVE_SIZE);
}
DEVICE int wave_index(void) {
  return (int)((unsigned)thread_index() / WAVE_SIZE);
}

// The same, in a form that tells the compiler that branches on it keep the wave together.
DEVICE int uniform_wave_index(void) {
  return (int)shuffle_bits((uint32_t)wave_index(), 0);
}

template <typename T>
DEVICE T min(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
DEVICE T max(T a, T b) {
  return a > b ? a : b;
}

// To within `limit` of zero. NaN becomes a number.
DEVICE float clamp_magnitude(float value, float limit) {
#if defined(__HIP__)
  return __builtin_amdgcn_fmed3f(value, -limit, limit);
#else
  return __builtin_fminf(__builtin_fmaxf(value, -limit), limit);
#endif
}

DEVICE float shuffle(float value, int source_lane) {
  return BIT_CAST(float, shuffle_bits(BIT_CAST(uint32_t, value), source_lane));
}

DEVICE float shuffle_xor(float value, int lane_mask) {
  return BIT_CAST(float, shuffle_xor_bits(BIT_CAST(uint32_t, value), lane_mask));
}

// Over each aligned group of LANES lanes, all of which get the result.
template <int LANES = WAVE_SIZE>
DEVICE float wave_sum(float value) {
  UNROLL for (int mask = LANES / 2; mask; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

template <int LANES = WAVE_SIZE>
DEVICE float wave_max(float value) {
  UNROLL for (int mask = LANES / 2; mask; mask /= 2) {
    value = __builtin_fmaxf(value, shuffle_xor(value, mask));
  }
  return value;
}

DEVICE float add_up(float8 values) {
  float4 halves = values.lo + values.hi;
  return (halves[0] + halves[1]) + (halves[2] + halves[3]);
}

DEVICE float fast_exp(float x) {
  return fast_exp2(x * LOG2_E);
}

DEVICE float inverse_sqrt(float x) {
  return fast_reciprocal(__builtin_sqrtf(x));
}

DEVICE float sigmoid(float x) {
  return fast_reciprocal(1.0f + fast_exp(-x));
}

// The series covers small arguments, where the other form cancels.
DEVICE float hyperbolic_tangent(float x) {
  float square = x * x;
  if (square < 0.04f) {
    return x + x * square * (-1.0f / 3 + square * (2.0f / 15 - square * (17.0f / 315)));
  }
  return 2.0f * sigmoid(2.0f * x) - 1.0f;
}

DEVICE float silu(float x) {
  return x * sigmoid(x);
}

DEVICE float gelu_tanh(float x) {
  return x * sigmoid(1.5957691216057308f * (x + 0.044715f * x * x * x));
}

#endif  // BROLLY_KERNELS_ARCH_GPU_H_
