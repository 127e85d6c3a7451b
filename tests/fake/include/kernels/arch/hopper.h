// Stands in for kernels/arch/hopper.h, which says what each function does.
#ifndef BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_HOPPER_H_
#define BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_HOPPER_H_

#include "kernels/arch/nvidia.h"
#include "tests/fake/device/hopper.h"

typedef uint64_t barrier_t;

DEVICE void barrier_create(barrier_t* barrier, int arrivals) {
  fake_barrier_create(barrier, arrivals);
}

DEVICE void barrier_arrive(barrier_t* barrier) {
  fake_barrier_arrive(barrier, 0);
}

DEVICE void barrier_arrive_expecting(barrier_t* barrier, int bytes) {
  fake_barrier_arrive(barrier, bytes);
}

DEVICE void barrier_arrive_after_copies(barrier_t* barrier) {
  fake_barrier_arrive_after_copies(barrier);
}

DEVICE void barrier_wait(barrier_t* barrier, int parity) {
  fake_barrier_wait(barrier, parity);
}

DEVICE void copy_bulk(void* shared, const void* global, int bytes, barrier_t* barrier) {
  fake_copy_bulk(shared, global, bytes, barrier);
}

DEVICE void fence_async_access(void) {}

template <int REGISTERS>
DEVICE void give_up_registers(void) {}

template <int REGISTERS>
DEVICE void take_registers(void) {}

DEVICE void begin_products(void) {}

DEVICE void commit_products(void) {
  fake_wgmma_commit();
}

template <int PENDING>
DEVICE void wait_for_products(void) {
  fake_wgmma_wait(PENDING);
}

template <typename T, int COUNT>
DEVICE void pin_registers(T (&)[COUNT]) {}

DEVICE uint64_t describe_swizzled(const void* shared, uint32_t part_bytes) {
  return 1ull << 62 | 64ull << 32 | part_bytes >> 4 << 16 | (shared_address(shared) & 0x3ffff) >> 4;
}

template <bool TRANSPOSED, typename T = half, int TILES>
DEVICE void multiply_wide(uint4 a, uint64_t b, float4 (&c)[TILES]) {
  typedef T fragment_t __attribute__((ext_vector_type(8)));
  fake_wgmma_t operands = {{}, b, (float*)c, 8 * TILES, TRANSPOSED, __is_same(T, bfloat)};
  widen_fragment(BIT_CAST(fragment_t, a), operands.a);
  fake_wgmma_start(&operands);
}

#endif  // BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_HOPPER_H_
