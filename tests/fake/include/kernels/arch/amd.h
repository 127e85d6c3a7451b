// Stands in for kernels/arch/amd.h, which says what each function does.
#ifndef BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_AMD_H_
#define BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_AMD_H_

#include "kernels/arch/gpu.h"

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

DEVICE float4 mfma_16x16x16(bfloat4 left, bfloat4 right, float4 sums) {
  return multiply_fragments(fake_mfma_16x16x16, left, right, sums);
}

DEVICE float4 mfma_16x16x4(float left, float right, float4 sums) {
  return multiply_fragments(fake_mfma_16x16x4, left, right, sums);
}

#if defined(__gfx950__)
template <typename Piece>
DEVICE float4 mfma_16x16x32(Piece left, Piece right, float4 sums) {
  return mfma_16x16x16(left.hi, right.hi, mfma_16x16x16(left.lo, right.lo, sums));
}
#endif

#elif defined(__GFX11__)

typedef half half16 __attribute__((ext_vector_type(16)));
typedef bfloat bfloat16 __attribute__((ext_vector_type(16)));

template <typename Row>
DEVICE float8 wmma_16x16x16(Row left, Row right, float8 sums) {
  return multiply_fragments(fake_wmma_gfx11, left, right, sums);
}

DEVICE uint32_t swap_half_waves(uint32_t bits) {
  return shuffle_xor_bits(bits, 16);
}

#elif defined(__GFX12__)

template <typename Piece>
DEVICE float8 wmma_16x16x16(Piece left, Piece right, float8 sums) {
  return multiply_fragments(fake_wmma_gfx12, left, right, sums);
}

#endif

#endif  // BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_AMD_H_
