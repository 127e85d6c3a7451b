// Stands in for kernels/arch/nvidia.h, which says what each function does.
#ifndef BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_NVIDIA_H_
#define BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_NVIDIA_H_

#include "kernels/arch/bfloat.h"
#include "kernels/arch/gpu.h"

DEVICE uint32_t shared_address(const void* pointer) {
  return fake_shared_address(pointer);
}

template <typename T = half>
DEVICE float4 multiply_tiles(uint4 a, uint32_t b0, uint32_t b1, float4 c) {
  typedef T left_t __attribute__((ext_vector_type(8)));
  typedef T right_t __attribute__((ext_vector_type(4)));
  uint2 b = {b0, b1};
  return multiply_fragments(fake_mma_m16n8k16, BIT_CAST(left_t, a), BIT_CAST(right_t, b), c);
}

DEVICE uint4 load_and_spread(const void* row, fake_collective_t spread) {
  fake_shared_address(row);
  uint4 bits = *(const uint4*)row;
  fake_collective(spread, &bits);
  return bits;
}

DEVICE uint4 load_matrices(const void* row) {
  return load_and_spread(row, fake_spread_matrices);
}

DEVICE uint4 load_matrices_transposed(const void* row) {
  return load_and_spread(row, fake_spread_matrices_transposed);
}

DEVICE void copy_async(void* shared, const void* global, bool valid) {
  fake_copy_async(shared, global, 16, valid ? 16 : 0);
}

DEVICE void copy_async_cached(void* shared, const void* global, bool valid) {
  copy_async(shared, global, valid);
}

DEVICE void commit_copies(void) {
  fake_commit_copies();
}

template <int PENDING>
DEVICE void wait_for_copies(void) {
  fake_wait_for_copies(PENDING);
}

DEVICE uint4 load_once(const uint4* global) {
  return *global;
}
DEVICE uint32_t load_once(const uint32_t* global) {
  return *global;
}
DEVICE uint32_t load_once(const uint16_t* global) {
  return *global;
}
DEVICE uint32_t load_once(const uint8_t* global) {
  return *global;
}

DEVICE int32_t load_latest(const int32_t* global) {
  return fake_load_racing(global);
}

DEVICE float multiply_add_if(bool condition, float a, float b, float c) {
  return condition ? __builtin_fmaf(a, b, c) : c;
}

DEVICE uint32_t mask_and_set(uint32_t value, uint32_t mask, uint32_t bits) {
  return (value & mask) | bits;
}

DEVICE uint32_t mask_and_flip(uint32_t value, uint32_t mask, uint32_t bits) {
  return (value & mask) ^ bits;
}

DEVICE uint32_t multiply_add_bfloats(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    auto widen = [=](uint32_t pair) { return float_from_bf16((uint16_t)(pair >> shift)); };
    result |= (uint32_t)bf16_from_float(widen(a) * widen(b) + widen(c)) << shift;
  }
  return result;
}

DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint64_t bytes = (uint64_t)high << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= (uint32_t)(uint8_t)(bytes >> (selector >> 4 * i & 7) * 8) << 8 * i;
  }
  return result;
}

#endif  // BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_NVIDIA_H_
