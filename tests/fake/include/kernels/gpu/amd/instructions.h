// Stands in for kernels/gpu/amd/instructions.h, which says what each function does.
#ifndef BROLLY_KERNELS_GPU_AMD_INSTRUCTIONS_H_
#define BROLLY_KERNELS_GPU_AMD_INSTRUCTIONS_H_

#include "kernels/gpu/arch.h"

DEVICE float dot2(half2 a, half2 b, float sum) {
  return sum + (float)a.x * (float)b.x + (float)a.y * (float)b.y;
}

DEVICE uint4 load_nontemporal(const uint4* at) {
  return *at;
}

template <int MASK>
DEVICE uint32_t mirror_lanes(uint32_t bits) {
  return shuffle_xor_bits(bits, MASK);
}

#if defined(__GFX9__)

DEVICE float4 mfma_16x16x16(half4 left, half4 right, float4 sums) {
  return multiply_fragments(fake_mfma_16x16x16, left, right, sums);
}

DEVICE float4 mfma_16x16x4(float left, float right, float4 sums) {
  return multiply_fragments(fake_mfma_16x16x4, left, right, sums);
}

#if defined(__gfx950__)
DEVICE float4 mfma_16x16x32(half8 left, half8 right, float4 sums) {
  return mfma_16x16x16(left.hi, right.hi, mfma_16x16x16(left.lo, right.lo, sums));
}
#endif

#elif defined(__GFX11__)

typedef half half16 __attribute__((ext_vector_type(16)));

DEVICE float8 wmma_16x16x16(half16 left, half16 right, float8 sums) {
  return multiply_fragments(fake_wmma_gfx11, left, right, sums);
}

DEVICE uint32_t swap_half_waves(uint32_t bits) {
  return shuffle_xor_bits(bits, 16);
}

#elif defined(__GFX12__)

DEVICE float8 wmma_16x16x16(half8 left, half8 right, float8 sums) {
  return multiply_fragments(fake_wmma_gfx12, left, right, sums);
}

#endif

#endif  // BROLLY_KERNELS_GPU_AMD_INSTRUCTIONS_H_
