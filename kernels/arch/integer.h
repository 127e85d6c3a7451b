// Every vendor's instructions on signed bytes, one function each. A register holds four, the first
// in its low bits, and sums wrap around.
#ifndef BROLLY_KERNELS_ARCH_INTEGER_H_
#define BROLLY_KERNELS_ARCH_INTEGER_H_

#include "kernels/arch/gpu.h"

typedef int32_t ints2 __attribute__((ext_vector_type(2)));
typedef int32_t ints4 __attribute__((ext_vector_type(4)));
typedef int32_t ints8 __attribute__((ext_vector_type(8)));

// `sum` plus the products of the four bytes of a with those of b.
DEVICE uint32_t dot4(uint32_t a, uint32_t b, uint32_t sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return (uint32_t)__builtin_amdgcn_sudot4(true, (int)a, true, (int)b, (int)sum, false);
#elif IS_AMD
  return (uint32_t)__builtin_amdgcn_sdot4((int)a, (int)b, (int)sum, false);
#else
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#endif
}

#if !IS_AMD

// C[16][8] + A[16][32] B[32][8], by the whole wave. With g = lane / 4 and t = lane % 4:
//   a[i] = A[g + 8 (i % 2)][4t + 16 (i / 2) and the next three columns]
//   b[i] = B[4t + 16 i and the next three rows][g]
//   c[i] = C[g + 8 (i / 2)][2t + i % 2]
DEVICE ints4 multiply_codes(uint4 a, uint2 b, ints4 c) {
  int32_t c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3];
  asm volatile(
#if __CUDA_ARCH__ >= 800
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#else
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%4}, {%8}, {%0,%1};\n"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2,%3}, {%5}, {%8}, {%2,%3};\n"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%6}, {%9}, {%0,%1};\n"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2,%3}, {%7}, {%9}, {%2,%3};"
#endif
      : "+r"(c0), "+r"(c1), "+r"(c2), "+r"(c3)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  return (ints4){c0, c1, c2, c3};
}

// AMD's compute a 16 x 16 tile, with lanes as in kernels/arch/amd.h. Each lane supplies 16 bytes of
// its row, which may take several instructions.
#elif defined(__GFX9__)

// Each g supplies other k; i = 4g + e for sum e.
DEVICE ints4 multiply_codes(uint4 left, uint4 right, ints4 sums) {
#if defined(__gfx950__)
  return __builtin_amdgcn_mfma_i32_16x16x64_i8(BIT_CAST(ints4, left), BIT_CAST(ints4, right), sums,
                                               0, 0, 0);
#elif defined(__gfx90a__)
  UNROLL for (int i = 0; i < 4; ++i) {
    sums = __builtin_amdgcn_mfma_i32_16x16x16i8((int)left[i], (int)right[i], sums, 0, 0, 0);
  }
  return sums;
#else
  typedef int64_t longs2 __attribute__((ext_vector_type(2)));
  longs2 a = BIT_CAST(longs2, left), b = BIT_CAST(longs2, right);
  sums = __builtin_amdgcn_mfma_i32_16x16x32_i8(a[0], b[0], sums, 0, 0, 0);
  return __builtin_amdgcn_mfma_i32_16x16x32_i8(a[1], b[1], sums, 0, 0, 0);
#endif
}

#elif defined(__GFX11__)

// Both halves of the wave must supply the same inputs; i = 2e + g.
DEVICE ints8 multiply_codes(uint4 left, uint4 right, ints8 sums) {
  return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, BIT_CAST(ints4, left), true,
                                                    BIT_CAST(ints4, right), sums, false);
}

#elif defined(__GFX12__)

// Each g supplies other k; i = 8g + e.
DEVICE ints8 multiply_codes(uint4 left, uint4 right, ints8 sums) {
  ints4 a = BIT_CAST(ints4, left), b = BIT_CAST(ints4, right);
  sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, a.lo, true, b.lo, sums, false);
  return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, a.hi, true, b.hi, sums, false);
}

#endif

#endif  // BROLLY_KERNELS_ARCH_INTEGER_H_
