// Conversions of fp16 that need no library call, so that loops over them vectorise on any CPU.
#ifndef BROLLY_KERNELS_ARCH_HALF_H_
#define BROLLY_KERNELS_ARCH_HALF_H_

#include <stdint.h>
#include <string.h>

static inline float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

static inline uint32_t bits_from_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

static inline float float_from_f16(uint16_t half) {
  int32_t magnitude = half & 0x7fff;
  uint32_t rebias = magnitude >= 0x7c00 ? 224u << 23 : 112u << 23;
  uint32_t normal = ((uint32_t)magnitude << 13) + rebias;
  uint32_t subnormal = bits_from_float((float)magnitude * 0x1p-24f);
  return float_from_bits((magnitude < 0x400 ? subnormal : normal) | (half & 0x8000u) << 16);
}

// Rounds to nearest, ties to even.
static inline uint16_t f16_from_float(float value) {
  uint32_t bits = bits_from_float(value);
  uint32_t magnitude = bits & 0x7fffffff;
  uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // The last place of 0.5 is fp16's smallest step, so the addition does the rounding.
  uint32_t subnormal = bits_from_float(float_from_bits(magnitude) + 0.5f) - bits_from_float(0.5f);
  uint32_t half = magnitude < 113u << 23 ? subnormal : normal;
  if (magnitude >= 143u << 23) half = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return (uint16_t)(half | (bits >> 16 & 0x8000));
}

#endif  // BROLLY_KERNELS_ARCH_HALF_H_
