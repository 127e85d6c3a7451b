// Products and attention for any little-endian processor, in the compiler's own vectors.
#define LANES 4
#define TILE_HEIGHT 4
#define CODE_TILE_HEIGHT 4
#define VECTOR_KERNEL(name) CPU_KERNEL(cpu_##name##_portable)
#include "kernels/simd.h"

typedef int16_t shorts_t __attribute__((vector_size(LANES * 4)));

INLINE floats_t multiply_add(floats_t a, floats_t b, floats_t addend) {
  return a * b + addend;
}

INLINE floats_t maximum(floats_t a, floats_t b) {
  return choose(a > b, a, b);
}

INLINE float sum_lanes(floats_t v) {
  return (v[0] + v[2]) + (v[1] + v[3]);
}

INLINE void sum_lanes_of_four(const floats_t v[4], float out_sums[4]) {
  UNROLL for (int i = 0; i < 4; ++i) out_sums[i] = sum_lanes(v[i]);
}

INLINE float max_lanes(floats_t v) {
  floats_t two = maximum(v, (floats_t){v[2], v[3]});
  return two[0] > two[1] ? two[0] : two[1];
}

INLINE floats_t load_halves(const void* address) {
  float values[LANES];
  for (int i = 0; i < LANES; ++i) values[i] = brolly_load_float(address, i, BROLLY_TYPE_F16);
  return load_floats(values);
}

INLINE void store_halves(void* address, floats_t v) {
  for (int i = 0; i < LANES; ++i) brolly_store_float(address, i, BROLLY_TYPE_F16, v[i]);
}

INLINE ints_t load_bytes(const uint8_t* address) {
  return (ints_t){address[0], address[1], address[2], address[3]};
}

INLINE words_t transpose_bytes(words_t v) {
  words_t transposed = {0};
  UNROLL for (int i = 0; i < LANES; ++i) {
    transposed |= (words_t){v[i] & 255, v[i] >> 8 & 255, v[i] >> 16 & 255, v[i] >> 24} << 8 * i;
  }
  return transposed;
}

// The signed low byte of each short.
INLINE shorts_t low_bytes(shorts_t v) {
  return ((v & 255) ^ 128) - 128;
}

// Two sums of 16 bits a lane. Eight calls add at most 8 * 2 * 15 * 128 to each.
INLINE ints_t add_digit_products(ints_t sums, words_t nibbles, int32_t digits) {
  shorts_t pairs = (shorts_t)((ints_t){0} + digits);
  shorts_t even = ((shorts_t)nibbles & 15) * low_bytes(pairs);
  shorts_t odd = ((shorts_t)nibbles >> 8) * (pairs >> 8);
  return (ints_t)((shorts_t)sums + even + odd);
}

INLINE ints_t finish_digit_sums(ints_t sums) {
  return ((ints_t)((words_t)sums << 16) >> 16) + (sums >> 16);
}

// The product of two bytes fits 16 bits, but the sum of two does not.
INLINE words_t add_code_products(words_t sums, words_t weights, uint32_t codes) {
  shorts_t all = (shorts_t)((words_t){0} + codes);
  shorts_t even = low_bytes((shorts_t)weights) * (all & 255);
  shorts_t odd = ((shorts_t)weights >> 8) * (all >> 8 & 255);
  return sums + (words_t)(finish_digit_sums((ints_t)even) + finish_digit_sums((ints_t)odd));
}
