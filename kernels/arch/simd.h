// The vectors that the simd_*.h kernels are written in. Each kernels/simd_*.c compiles
// them for one instruction set: it defines LANES (floats in a vector), TILE_HEIGHT (rows whose sums
// fit in registers, at two vectors each) and VECTOR_KERNEL, and supplies the functions declared
// first below.
#ifndef BROLLY_KERNELS_ARCH_SIMD_H_
#define BROLLY_KERNELS_ARCH_SIMD_H_

#include <math.h>
#include <string.h>

#include "kernels/arch/scalar.h"
#include "kernels/gemm/cpu_args.h"

// Callers pass constants for some parameters, and rely on inlining to specialise the loops.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef float floats_t __attribute__((vector_size(LANES * 4)));
typedef int32_t ints_t __attribute__((vector_size(LANES * 4)));
typedef uint32_t words_t __attribute__((vector_size(LANES * 4)));

// A panel is this many vectors wide.
enum { STRIPS = BROLLY_PANEL_LANES / LANES };
enum { CACHE_LINE_BYTES = 64 };

INLINE floats_t multiply_add(floats_t a, floats_t b, floats_t addend);
// Gives `b` if either is NaN.
INLINE floats_t maximum(floats_t a, floats_t b);
INLINE float sum_lanes(floats_t v);
// sum_lanes of four vectors, in fewer steps.
INLINE void sum_lanes_of_four(const floats_t v[4], float out_sums[4]);
INLINE float max_lanes(floats_t v);
INLINE floats_t load_halves(const void* address);
INLINE void store_halves(void* address, floats_t v);
INLINE ints_t load_bytes(const uint8_t* address);
// Transposes each group of four words as a square of bytes.
INLINE words_t transpose_bytes(words_t v);
// Adds to each lane the products of its four bytes, each below 16, with the four signed bytes of
// `digits`. The form of the sums is the instruction set's own, has room for eight calls, and is
// made plain by finish_digit_sums.
INLINE ints_t add_digit_products(ints_t sums, words_t nibbles, int32_t digits);
INLINE ints_t finish_digit_sums(ints_t sums);

INLINE floats_t splat(float value) {
  return value - (floats_t){0};
}

INLINE floats_t to_floats(ints_t v) {
  return __builtin_convertvector(v, floats_t);
}

// Each lane of `mask` is all ones or all zeros, as a comparison leaves it.
INLINE floats_t choose(ints_t mask, floats_t if_set, floats_t if_clear) {
  return (floats_t)((mask & (ints_t)if_set) | (~mask & (ints_t)if_clear));
}

INLINE words_t load_words(const void* address) {
  words_t v;
  memcpy(&v, address, sizeof(v));
  return v;
}

INLINE floats_t load_floats(const float* address) {
  return (floats_t)load_words(address);
}

INLINE void store_floats(float* address, floats_t v) {
  memcpy(address, &v, sizeof(v));
}

INLINE floats_t load_bfloats(const void* address) {
  uint16_t __attribute__((vector_size(LANES * 2))) bits;
  memcpy(&bits, address, sizeof(bits));
  return (floats_t)(__builtin_convertvector(bits, words_t) << 16);
}

INLINE floats_t load(const void* tensor, int64_t index, brolly_type_t type) {
  if (type == BROLLY_TYPE_F16) return load_halves((const uint16_t*)tensor + index);
  if (type == BROLLY_TYPE_BF16) return load_bfloats((const uint16_t*)tensor + index);
  return load_floats((const float*)tensor + index);
}

// Touches no more than `left` elements; the other lanes are zero.
INLINE floats_t load_up_to(const void* tensor, int64_t index, int64_t left, brolly_type_t type) {
  if (left >= LANES) return load(tensor, index, type);
  float values[LANES] = {0};
  for (int64_t i = 0; i < left; ++i) values[i] = brolly_load_float(tensor, index + i, type);
  return load_floats(values);
}

INLINE void store_up_to(void* tensor, int64_t index, int64_t count, brolly_type_t type,
                        floats_t v) {
  if (count < LANES) {
    for (int64_t i = 0; i < count; ++i) brolly_store_float(tensor, index + i, type, v[i]);
  } else if (type == BROLLY_TYPE_F16) {
    store_halves((uint16_t*)tensor + index, v);
  } else if (type == BROLLY_TYPE_BF16) {
    for (int i = 0; i < LANES; ++i) ((uint16_t*)tensor)[index + i] = bf16_from_float(v[i]);
  } else {
    store_floats((float*)tensor + index, v);
  }
}

// Adding this to a float below 2^22 rounds it to an integer, which the low bits then hold.
#define ROUNDING_SHIFT 0x1.8p23F

// Within two units in the last place. Zero below -87, never above e^88, and NaN for NaN.
INLINE floats_t exponential(floats_t x) {
  floats_t clamped = -maximum(splat(-88), -maximum(splat(-87), x));
  floats_t shifted = multiply_add(clamped, splat(1.44269504F), splat(ROUNDING_SHIFT));
  floats_t power = shifted - ROUNDING_SHIFT;
  // ln 2 in two parts, of which the first multiplies exactly.
  floats_t rest = multiply_add(power, splat(-0.693359375F), clamped);
  rest = multiply_add(power, splat(2.12194440e-4F), rest);
  static const float taylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
  floats_t sum = splat(1.0F / 5040);
  UNROLL for (size_t i = 0; i < BROLLY_COUNT_OF(taylor); ++i) {
    sum = multiply_add(sum, rest, splat(taylor[i]));
  }
  floats_t scale = (floats_t)(((words_t)shifted + 127) << 23);
  return choose(x < -87, splat(0), sum * scale);
}

// One over the root mean square of `count` elements.
static inline float inverse_rms(const void* tensor, int64_t start, int64_t count,
                                brolly_type_t type, float epsilon) {
  floats_t squares[2] = {{0}};
  for (int64_t i = 0; i < count; i += (int64_t)2 * LANES) {
    UNROLL for (int64_t half = 0; half < 2; ++half) {
      int64_t at = i + half * LANES;
      floats_t v = load_up_to(tensor, start + at, count - at, type);
      squares[half] = multiply_add(v, v, squares[half]);
    }
  }
  return 1 / sqrtf(sum_lanes(squares[0] + squares[1]) / (float)count + epsilon);
}

#endif  // BROLLY_KERNELS_ARCH_SIMD_H_
