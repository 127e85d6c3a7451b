// The codes of a quantised KV cache, for the CPU and the GPU.
#ifndef BROLLY_KERNELS_ATTENTION_KV_CODES_H_
#define BROLLY_KERNELS_ATTENTION_KV_CODES_H_

#include "kernels/attention/kv_view.h"

// Rounds to the nearest, ties to even, and saturates.
BROLLY_INLINE uint32_t brolly_encode_e4m3(float value) {
  uint32_t bits;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  uint32_t sign = bits >> 24 & 0x80;
  float magnitude = __builtin_fabsf(value);
  if (!(magnitude < 448)) return sign | (magnitude >= 448 ? 0x7e : 0x7f);
  if (magnitude < 0x1p-6f) return sign | (uint32_t)__builtin_rintf(magnitude * 512);
  bits &= 0x7fffffff;
  return sign | (((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3));
}

BROLLY_INLINE uint32_t brolly_encode_kv(brolly_kv_coding_t coding, float value, float scale) {
  float ratio = scale != 0 ? value / scale : 0;
  if (coding == BROLLY_KV_E4M3) return brolly_encode_e4m3(ratio);
  float limit = coding == BROLLY_KV_INT4 ? 8 : 128;
  int32_t code =
      (int32_t)__builtin_rintf(__builtin_fminf(__builtin_fmaxf(ratio, -limit), limit - 1));
  return (uint32_t)(coding == BROLLY_KV_INT4 ? code + 8 : code & 0xff);
}

// Codes are decoded by way of fp16, whose bits take only masks and shifts to make: the number is
// (fp16 - brolly_kv_bias) * brolly_kv_factor. `codes` has one in the low byte of each half.
BROLLY_INLINE uint32_t brolly_kv_halves(brolly_kv_coding_t coding, uint32_t codes) {
  if (coding != BROLLY_KV_E4M3) return codes ^ (coding == BROLLY_KV_INT8 ? 0x64806480 : 0x64006400);
  uint32_t magnitudes = codes & 0x007f007f;
  uint32_t nans = (magnitudes + 0x00010001) & 0x00800080;
  return (codes & 0x00800080) << 8 | (magnitudes | nans) << 7;
}

BROLLY_INLINE float brolly_kv_bias(brolly_kv_coding_t coding) {
  return coding == BROLLY_KV_E4M3 ? 0.0f : coding == BROLLY_KV_INT8 ? 1024 + 128 : 1024 + 8;
}

BROLLY_INLINE float brolly_kv_factor(brolly_kv_coding_t coding) {
  return coding == BROLLY_KV_E4M3 ? 256 : 1;
}

#endif  // BROLLY_KERNELS_ATTENTION_KV_CODES_H_
