// AMD's instructions, one function each. Kernels use no other builtin of this vendor.
//
// The matrix instructions compute a 16 x 16 tile, sums[i][j] += left[i][k] * right[j][k], and need
// every lane. With r = lane % 16 and g = lane / 16, a lane supplies row r of both sides and holds
// column r of the sums. Each says which k and which rows i those are.
#ifndef BROLLY_KERNELS_ARCH_AMD_H_
#define BROLLY_KERNELS_ARCH_AMD_H_

#include "kernels/arch/gpu.h"

// sum + a.x * b.x + a.y * b.y, in fp32.
DEVICE float dot2(half2 a, half2 b, float sum) {
  return __builtin_amdgcn_fdot2(a, b, sum, false);
}

// A load that the caches should not keep.
DEVICE uint4 load_nontemporal(const uint4* at) {
  return __builtin_nontemporal_load(at);
}

// The value of lane ^ MASK, for a MASK of 1, 2, 7 or 15. Unlike a shuffle it does not pass through
// shared memory. Needs every lane.
template <int MASK>
DEVICE uint32_t mirror_lanes(uint32_t bits) {
  static_assert(MASK == 1 || MASK == 2 || MASK == 7 || MASK == 15, "DPP has no such pattern");
  constexpr int CONTROL = MASK == 1 ? 0xb1 : MASK == 2 ? 0x4e : MASK == 7 ? 0x141 : 0x140;
  return __builtin_amdgcn_update_dpp(0u, bits, CONTROL, 0xf, 0xf, true);
}

#if defined(__GFX9__)

// k = 4g + e for input element e; i = 4g + e for sum e.
DEVICE float4 mfma_16x16x16(half4 left, half4 right, float4 sums) {
  return __builtin_amdgcn_mfma_f32_16x16x16f16(left, right, sums, 0, 0, 0);
}

DEVICE float4 mfma_16x16x16(bfloat4 left, bfloat4 right, float4 sums) {
  typedef short bits_t __attribute__((ext_vector_type(4)));
  return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(BIT_CAST(bits_t, left), BIT_CAST(bits_t, right),
                                                   sums, 0, 0, 0);
}

// k = g; i = 4g + e.
DEVICE float4 mfma_16x16x4(float left, float right, float4 sums) {
  return __builtin_amdgcn_mfma_f32_16x16x4f32(left, right, sums, 0, 0, 0);
}

#if defined(__gfx950__)
// k = 8g + e; i = 4g + e.
DEVICE float4 mfma_16x16x32(half8 left, half8 right, float4 sums) {
  return __builtin_amdgcn_mfma_f32_16x16x32_f16(left, right, sums, 0, 0, 0);
}

DEVICE float4 mfma_16x16x32(bfloat8 left, bfloat8 right, float4 sums) {
  return __builtin_amdgcn_mfma_f32_16x16x32_bf16(left, right, sums, 0, 0, 0);
}
#endif

#elif defined(__GFX11__)

typedef half half16 __attribute__((ext_vector_type(16)));
typedef bfloat bfloat16 __attribute__((ext_vector_type(16)));

// k = e, and both halves of the wave must supply the same inputs; i = 2e + g.
DEVICE float8 wmma_16x16x16(half16 left, half16 right, float8 sums) {
  return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(left, right, sums);
}

DEVICE float8 wmma_16x16x16(bfloat16 left, bfloat16 right, float8 sums) {
  typedef short bits_t __attribute__((ext_vector_type(16)));
  return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(BIT_CAST(bits_t, left),
                                                     BIT_CAST(bits_t, right), sums);
}

// The value of lane ^ 16. Needs every lane.
DEVICE uint32_t swap_half_waves(uint32_t bits) {
  return __builtin_amdgcn_permlanex16(bits, bits, 0x76543210, 0xfedcba98, false, false);
}

#elif defined(__GFX12__)

// k = 8g + e; i = 8g + e.
DEVICE float8 wmma_16x16x16(half8 left, half8 right, float8 sums) {
  return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(left, right, sums);
}

DEVICE float8 wmma_16x16x16(bfloat8 left, bfloat8 right, float8 sums) {
  typedef short bits_t __attribute__((ext_vector_type(8)));
  return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(BIT_CAST(bits_t, left),
                                                           BIT_CAST(bits_t, right), sums);
}

#endif

#endif  // BROLLY_KERNELS_ARCH_AMD_H_
