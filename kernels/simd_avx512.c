// Products and attention for processors with AVX-512 and VNNI.
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define TILE_HEIGHT 12
#define CODE_TILE_HEIGHT 12
#define VECTOR_KERNEL(name) CPU_KERNEL(cpu_##name##_avx512)
#include "kernels/simd.h"

INLINE floats_t multiply_add(floats_t a, floats_t b, floats_t addend) {
  return _mm512_fmadd_ps(a, b, addend);
}

INLINE floats_t maximum(floats_t a, floats_t b) {
  return _mm512_max_ps(a, b);
}

INLINE float sum_lanes(floats_t v) {
  return _mm512_reduce_add_ps(v);
}

INLINE void sum_lanes_of_four(const floats_t v[4], float out_sums[4]) {
  __m512d first = (__m512d)(_mm512_unpacklo_ps(v[0], v[1]) + _mm512_unpackhi_ps(v[0], v[1]));
  __m512d second = (__m512d)(_mm512_unpacklo_ps(v[2], v[3]) + _mm512_unpackhi_ps(v[2], v[3]));
  __m512 quarters =
      (__m512)_mm512_unpacklo_pd(first, second) + (__m512)_mm512_unpackhi_pd(first, second);
  __m256 halves = _mm512_castps512_ps256(quarters) + _mm512_extractf32x8_ps(quarters, 1);
  _mm_storeu_ps(out_sums, _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1));
}

INLINE float max_lanes(floats_t v) {
  return _mm512_reduce_max_ps(v);
}

INLINE floats_t load_halves(const void* address) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(address));
}

INLINE void store_halves(void* address, floats_t v) {
  _mm256_storeu_si256(address, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE ints_t load_bytes(const uint8_t* address) {
  return (ints_t)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void*)address));
}

INLINE words_t transpose_bytes(words_t v) {
  __m128i order = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return (words_t)_mm512_shuffle_epi8((__m512i)v, _mm512_broadcast_i32x4(order));
}

INLINE ints_t add_digit_products(ints_t sums, words_t nibbles, int32_t digits) {
  return (ints_t)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)nibbles, _mm512_set1_epi32(digits));
}

INLINE ints_t finish_digit_sums(ints_t sums) {
  return sums;
}

INLINE words_t add_code_products(words_t sums, words_t weights, uint32_t codes) {
  return (words_t)_mm512_dpbusd_epi32((__m512i)sums, _mm512_set1_epi32((int32_t)codes),
                                      (__m512i)weights);
}
#endif  // __x86_64__
