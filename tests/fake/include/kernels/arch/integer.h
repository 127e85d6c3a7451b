// Stands in for kernels/arch/integer.h, which says what each function does.
#ifndef BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_INTEGER_H_
#define BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_INTEGER_H_

#include "kernels/arch/gpu.h"
#include "tests/fake/device/integer_collectives.h"

typedef int32_t ints4 __attribute__((ext_vector_type(4)));
typedef int32_t ints8 __attribute__((ext_vector_type(8)));

DEVICE uint32_t dot4(uint32_t a, uint32_t b, uint32_t sum) {
  UNROLL for (int i = 0; i < 32; i += 8) sum += (uint32_t)((int8_t)(a >> i) * (int8_t)(b >> i));
  return sum;
}

template <typename A, typename B, typename C>
DEVICE C multiply_bytes(fake_collective_t instruction, A a, B b, C c) {
  fake_byte_fragments_t fragments;
  *(A*)fragments.a = a;
  *(B*)fragments.b = b;
  *(C*)fragments.c = c;
  fake_collective(instruction, &fragments);
  return *(C*)fragments.c;
}

#if !IS_AMD

DEVICE ints4 multiply_codes(uint4 a, uint2 b, ints4 c) {
  return multiply_bytes(fake_mma_m16n8k32_s8, a, b, c);
}

#elif defined(__GFX9__)

DEVICE ints4 multiply_codes(uint4 left, uint4 right, ints4 sums) {
  sums = multiply_bytes(fake_mfma_16x16x32_i8, left.lo, right.lo, sums);
  return multiply_bytes(fake_mfma_16x16x32_i8, left.hi, right.hi, sums);
}

#elif defined(__GFX11__)

DEVICE ints8 multiply_codes(uint4 left, uint4 right, ints8 sums) {
  return multiply_bytes(fake_wmma_gfx11_i8, left, right, sums);
}

#elif defined(__GFX12__)

DEVICE ints8 multiply_codes(uint4 left, uint4 right, ints8 sums) {
  sums = multiply_bytes(fake_wmma_gfx12_i8, left.lo, right.lo, sums);
  return multiply_bytes(fake_wmma_gfx12_i8, left.hi, right.hi, sums);
}

#endif

#endif  // BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_INTEGER_H_
