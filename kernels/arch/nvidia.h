// NVIDIA's instructions from sm_75 on, one small function each.
//
// In the fragment layouts, g = lane / 4 and t = lane % 4, and a register holds two 16-bit values,
// the first in its low half.
#ifndef BROLLY_KERNELS_ARCH_NVIDIA_H_
#define BROLLY_KERNELS_ARCH_NVIDIA_H_

#include "kernels/arch/gpu.h"

DEVICE uint32_t shared_address(const void* pointer) {
  return (uint32_t)(uintptr_t)(const __attribute__((address_space(3))) void*)pointer;
}

// C[16][8] + A[16][16] B[16][8], by the whole wave.
//   a[i] = A[g + 8 (i % 2)][2t + 8 (i / 2) and the next column]
//   b0   = B[2t and the next row][g];  b1 is the same 8 rows down
//   c[i] = C[g + 8 (i / 2)][2t + i % 2]
// T is half, or from sm_80 on bfloat.
template <typename T = half>
DEVICE float4 multiply_tiles(uint4 a, uint32_t b0, uint32_t b1, float4 c) {
  float c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3];
#define MMA(instructions)                                            \
  asm volatile(instructions /* NOLINT(bugprone-macro-parentheses) */ \
               : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)              \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (__is_same(T, bfloat)) {
    MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};");
  } else if constexpr (__CUDA_ARCH__ >= 800) {
    MMA("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};");
  } else {
    MMA("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};\n"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};");
  }
#undef MMA
  return (float4){c0, c1, c2, c3};
}

// Loads four 8 x 8 matrices from shared memory, by the whole wave. Lane 8i + r gives the address of
// row r of matrix i, aligned to 16 bytes. result[i] = matrix i [g][2t and the next column].
DEVICE uint4 load_matrices(const void* row) {
  uint32_t r0, r1, r2, r3;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3)
               : "r"(shared_address(row))
               : "memory");
  return (uint4){r0, r1, r2, r3};
}

// The same, but result[i] = matrix i [2t and the next row][g].
DEVICE uint4 load_matrices_transposed(const void* row) {
  uint32_t r0, r1, r2, r3;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3)
               : "r"(shared_address(row))
               : "memory");
  return (uint4){r0, r1, r2, r3};
}

// Starts to copy 16 aligned bytes from global to shared memory. Unless `valid`, it reads nothing
// and writes zeros. The thread itself sees them after wait_for_copies; others need a barrier too.
DEVICE void copy_async(void* shared, const void* global, bool valid) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(valid ? 16 : 0)
               : "memory");
#else
  *(uint4*)shared = valid ? *(const uint4*)global : (uint4)0;
#endif
}

// The same through the first-level cache, which is much faster for what many blocks read at once.
DEVICE void copy_async_cached(void* shared, const void* global, bool valid) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(valid ? 16 : 0)
               : "memory");
#else
  copy_async(shared, global, valid);
#endif
}

// Closes a group, which may be empty, of the thread's copies.
DEVICE void commit_copies(void) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of the thread's groups but the newest PENDING.
template <int PENDING>
DEVICE void wait_for_copies(void) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Reads 16 aligned bytes that are needed only once, so that the caches drop them first. Being
// volatile keeps the load where it is written, ahead of the wait for the previous kernel.
DEVICE uint4 load_once(const uint4* global) {
  uint32_t r0, r1, r2, r3;
  asm volatile("ld.global.cs.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3)
               : "l"(global));
  return (uint4){r0, r1, r2, r3};
}

DEVICE uint32_t load_once(const uint32_t* global) {
  uint32_t value;
  asm volatile("ld.global.cs.b32 %0, [%1];" : "=r"(value) : "l"(global));
  return value;
}

DEVICE uint32_t load_once(const uint16_t* global) {
  uint32_t value;
  asm volatile("ld.global.cs.u16 %0, [%1];" : "=r"(value) : "l"(global));
  return value;
}

DEVICE uint32_t load_once(const uint8_t* global) {
  uint32_t value;
  asm volatile("ld.global.cs.u8 %0, [%1];" : "=r"(value) : "l"(global));
  return value;
}

// Brings a line into the L2 cache.
// Reads a word that an earlier kernel may still be writing, past the multiprocessor's own cache.
DEVICE int32_t load_latest(const int32_t* global) {
  int32_t value;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(global) : "memory");
  return value;
}

// (value & mask) | bits in one instruction; the compiler makes two of it.
DEVICE uint32_t mask_and_set(uint32_t value, uint32_t mask, uint32_t bits) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits));
  return result;
}

// (value & mask) ^ bits, likewise.
DEVICE uint32_t mask_and_flip(uint32_t value, uint32_t mask, uint32_t bits) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits));
  return result;
}

// a * b + c on pairs of bf16, rounded once. It needs sm_80, which has no other arithmetic on them.
DEVICE uint32_t multiply_add_bfloats(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// condition ? a * b + c : c in one predicated instruction; the compiler would add a selection.
DEVICE float multiply_add_if(bool condition, float a, float b, float c) {
  asm("{\n.reg .pred p;\nsetp.ne.s32 p, %3, 0;\n@p fma.rn.f32 %0, %1, %2, %0;\n}"
      : "+f"(c)
      : "f"(a), "f"(b), "r"((int)condition));
  return c;
}

// Byte i of the result is the byte of high:low that nibble i of `selector` names, from 0 to 7.
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  return (uint32_t)__nvvm_prmt((int)low, (int)high, (int)selector);
}

#endif  // BROLLY_KERNELS_ARCH_NVIDIA_H_
