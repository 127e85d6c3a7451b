// Products and attention for processors with AVX2, FMA and F16C.
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 8
#define TILE_HEIGHT 6
#define CODE_TILE_HEIGHT 4
#define VECTOR_KERNEL(name) CPU_KERNEL(cpu_##name##_avx2)
#include "kernels/simd.h"

INLINE floats_t multiply_add(floats_t a, floats_t b, floats_t addend) {
  return _mm256_fmadd_ps(a, b, addend);
}

INLINE floats_t maximum(floats_t a, floats_t b) {
  return _mm256_max_ps(a, b);
}

INLINE float sum_lanes(floats_t v) {
  __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
  __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

INLINE void sum_lanes_of_four(const floats_t v[4], float out_sums[4]) {
  __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
  _mm_storeu_ps(out_sums, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
}

INLINE float max_lanes(floats_t v) {
  __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
  __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_max_ps(two, _mm_movehdup_ps(two))[0];
}

INLINE floats_t load_halves(const void* address) {
  return _mm256_cvtph_ps(_mm_loadu_si128(address));
}

INLINE void store_halves(void* address, floats_t v) {
  _mm_storeu_si128(address, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE ints_t load_bytes(const uint8_t* address) {
  return (ints_t)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void*)address));
}

INLINE words_t transpose_bytes(words_t v) {
  __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return (words_t)_mm256_shuffle_epi8((__m256i)v, _mm256_broadcastsi128_si256(order));
}

// Two sums of 16 bits a lane. Eight calls add at most 8 * 2 * 15 * 128 to each.
INLINE ints_t add_digit_products(ints_t sums, words_t nibbles, int32_t digits) {
  __m256i products = _mm256_maddubs_epi16((__m256i)nibbles, _mm256_set1_epi32(digits));
  __m256i added = _mm256_add_epi16((__m256i)sums, products);
  // Keeps the compiler from regrouping the additions, which leaves it short of registers.
  __asm__("" : "+x"(added));
  return (ints_t)added;
}

INLINE ints_t finish_digit_sums(ints_t sums) {
  return (ints_t)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

// The instruction that multiplies bytes saturates, so even and odd ones are widened apart.
INLINE words_t add_code_products(words_t sums, words_t weights, uint32_t codes) {
  __m256i all = _mm256_set1_epi32((int32_t)codes);
  __m256i even = _mm256_madd_epi16(_mm256_srai_epi16(_mm256_slli_epi16((__m256i)weights, 8), 8),
                                   all & _mm256_set1_epi16(255));
  __m256i odd =
      _mm256_madd_epi16(_mm256_srai_epi16((__m256i)weights, 8), _mm256_srli_epi16(all, 8));
  return sums + (words_t)even + (words_t)odd;
}
#endif  // __x86_64__
