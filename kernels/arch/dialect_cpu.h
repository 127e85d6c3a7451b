// What code written for both CPU and GPU means on the CPU: one thread a row, and loops over many
// lanes that the compiler vectorises.
#ifndef BROLLY_KERNELS_ARCH_DIALECT_CPU_H_
#define BROLLY_KERNELS_ARCH_DIALECT_CPU_H_

#include "kernels/arch/cpu.h"
#include "kernels/arch/half.h"
#include "kernels/items.h"

#define DEVICE static inline __attribute__((always_inline))
#define LANES BROLLY_CPU_LANES
#define FOR_LANES(i, count) for (int(i) = 0; (i) < (count); ++(i))
#define KEEP_ROLLED
#define UNROLL

DEVICE void set_lane(float* lanes, int lane, float value) {
  lanes[lane] = value;
}

DEVICE float get_lane(const float* lanes, int lane) {
  return lanes[lane];
}

// Within a few units in the last place. Zero below -87, and it stops growing at 88.
DEVICE float fast_exp(float x) {
  const float rounder = 0x1.8p23f;
  float clamped = x < -87.0f ? -87.0f : x;
  clamped = clamped > 88.0f ? 88.0f : clamped;
  float shifted = clamped * 1.44269504f + rounder;
  float power = shifted - rounder;
  float r = clamped - power * 0.693359375f + power * 2.12194440e-4f;
  float tail = 1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)));
  float series = 1.0f + r * (1.0f + r * (0.5f + r * tail));
  float scale = float_from_bits((bits_from_float(shifted) + 127) << 23);
  return series * (x < -87.0f ? 0.0f : scale);
}

DEVICE float fast_exp2(float x) {
  return fast_exp(x * 0.693147181f);
}

DEVICE float fast_reciprocal(float x) {
  return 1.0f / x;
}

DEVICE float sigmoid(float x) {
  float decay = fast_exp(-__builtin_fabsf(x));
  return (x < 0 ? decay : 1.0f) / (1.0f + decay);
}

// Near zero the exponential cancels, and a Pade approximant takes over.
DEVICE float hyperbolic_tangent(float x) {
  float square = x * x;
  float decay = fast_exp(-2.0f * __builtin_fabsf(x));
  bool is_small = square < 0.04f;
  float numerator = is_small ? x * (15.0f + square) : __builtin_copysignf(1.0f - decay, x);
  return numerator / (is_small ? 15.0f + 6.0f * square : 1.0f + decay);
}

DEVICE float silu(float x) {
  return x * sigmoid(x);
}

DEVICE float gelu_tanh(float x) {
  return x * sigmoid(1.5957691216057308f * (x + 0.044715f * x * x * x));
}

DEVICE bool load_floats_at_once(float* lanes, int count, const void* data, brolly_type_t type) {
  if (type == BROLLY_TYPE_F32) {
    FOR_LANES(i, count) lanes[i] = ((const float*)data)[i];
  } else if (type == BROLLY_TYPE_F16) {
    FOR_LANES(i, count) lanes[i] = float_from_f16(((const uint16_t*)data)[i]);
  }
  return type != BROLLY_TYPE_BF16;
}

DEVICE bool store_floats_at_once(const float* lanes, int count, void* data, brolly_type_t type) {
  if (type == BROLLY_TYPE_F32) {
    memcpy(data, lanes, (size_t)count * sizeof(float));
  } else if (type == BROLLY_TYPE_F16) {
    // NOLINTNEXTLINE(clang-analyzer-core.*): it loses track of how many lanes were loaded.
    FOR_LANES(i, count)((uint16_t*)data)[i] = f16_from_float(lanes[i]);
  }
  return type != BROLLY_TYPE_BF16;
}

DEVICE float sum_of_squares(const float* lanes, int count) {
  enum { WAYS = 8 };
  float sums[WAYS] = {0};
  int done = 0;
  for (; done + WAYS <= count; done += WAYS) {
    // NOLINTNEXTLINE(clang-analyzer-core.*): it loses track of how many lanes were loaded.
    FOR_LANES(way, WAYS) sums[way] += lanes[done + way] * lanes[done + way];
  }
  float total = 0.0f;
  FOR_LANES(way, WAYS) total += sums[way];
  for (; done < count; ++done) total += lanes[done] * lanes[done];
  return total;
}

DEVICE float sum_over_threads(float value, int threads) {
  (void)threads;
  return value;
}

DEVICE float max_over_threads(float value, int threads) {
  return sum_over_threads(value, threads);
}

DEVICE void move_unit(void* y, int64_t to, const void* x, int64_t from, int64_t unit_bytes) {
  // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): it loses track of the lanes set.
  memcpy((char*)y + to * unit_bytes, (const char*)x + from * unit_bytes, (size_t)unit_bytes);
}

DEVICE void move_lanes_of(void* y, int64_t at, int64_t step, const char* const* from, int count,
                          int64_t unit_bytes) {
  // NOLINTNEXTLINE(clang-analyzer-core.*): it loses track of how many lanes were set.
  FOR_LANES(i, count) move_unit(y, at + i * step, from[i], 0, unit_bytes);
}

// Unit `at + i * step` of y becomes the one at `from[i]`. A constant size needs no call of memcpy.
DEVICE void move_lanes(void* y, int64_t at, int64_t step, const char* const* from, int count,
                       int64_t unit_bytes) {
  if (unit_bytes == 1) move_lanes_of(y, at, step, from, count, 1);
  if (unit_bytes == 2) move_lanes_of(y, at, step, from, count, 2);
  if (unit_bytes == 4) move_lanes_of(y, at, step, from, count, 4);
  if (unit_bytes == 8) move_lanes_of(y, at, step, from, count, 8);
  if (unit_bytes > 8) move_lanes_of(y, at, step, from, count, unit_bytes);
}

// A kernel whose block takes its items in turn. `statement` sees the arguments `a` and `item`.
#define ITEM_KERNEL(name, arguments_t, statement)                                                  \
  CPU_KERNEL(name) {                                                                               \
    const arguments_t* a = arguments;                                                              \
    int64_t first = block->index[0] * a->work.per_block;                                           \
    for (int64_t item = first; item < a->work.items && item - first < a->work.per_block; ++item) { \
      statement;                                                                                   \
    }                                                                                              \
  }

#endif  // BROLLY_KERNELS_ARCH_DIALECT_CPU_H_
