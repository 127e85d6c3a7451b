// Stands in for kernels/arch/intrinsics.h when kernels are compiled for the host.
#ifndef BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_INTRINSICS_H_
#define BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_INTRINSICS_H_

#include <stdint.h>

#include "tests/fake/device/collectives.h"
#include "tests/fake/device/thread.h"

#define DEVICE static inline __attribute__((always_inline))
#define DEVICE_METHOD __attribute__((always_inline))

template <typename Arguments>
Arguments arguments_of(void (*)(Arguments));

#define KERNEL(name, threads, blocks, parameter)                                              \
  DEVICE void name(parameter);                                                                \
  static void run_##name(const void* arguments) {                                             \
    name(*(const decltype(arguments_of(name))*)arguments);                                    \
  }                                                                                           \
  __attribute__((used, retain,                                                                \
                 section(FAKE_KERNELS_SECTION))) static const fake_kernel_t row_of_##name = { \
      #name, run_##name, threads, sizeof(arguments_of(name))};                                \
  DEVICE void name(parameter)

// Shared memory is the only static data that kernels can write.
#ifdef _WIN32
#pragma clang section bss = "fake_shared$m"
#else
#pragma clang section bss = "fake_shared"
#endif
#define SHARED static

#define WAVE_SIZE FAKE_WAVE_SIZE

DEVICE unsigned char* dynamic_shared(void) {
  return fake_dynamic_shared();
}

DEVICE int thread_index(void) {
  return fake_thread_index();
}
DEVICE int block_x(void) {
  return fake_block_index(0);
}
DEVICE int block_y(void) {
  return fake_block_index(1);
}
DEVICE int block_z(void) {
  return fake_block_index(2);
}

DEVICE void block_barrier(void) {
  fake_block_barrier();
}
DEVICE void shared_barrier(void) {
  fake_block_barrier();
}
DEVICE void wave_barrier(void) {
  fake_wave_barrier();
}

DEVICE uint32_t shuffle_bits(uint32_t bits, int source_lane) {
  fake_shuffle_t operands = {bits, (uint32_t)source_lane, 0};
  fake_collective(fake_shuffle, &operands);
  return operands.result;
}

DEVICE uint32_t shuffle_xor_bits(uint32_t bits, int lane_mask) {
  return shuffle_bits(bits, thread_index() ^ lane_mask);
}

template <typename T, int N>
DEVICE void widen_fragment(T __attribute__((ext_vector_type(N))) values, float* out) {
  typedef float floats_t __attribute__((ext_vector_type(N)));
  *(floats_t*)out = __builtin_convertvector(values, floats_t);
}

DEVICE void widen_fragment(float value, float* out) {
  *out = value;
}

template <typename A, typename B, typename C>
DEVICE C multiply_fragments(fake_collective_t instruction, A a, B b, C c) {
  fake_fragments_t fragments;
  widen_fragment(a, fragments.a);
  widen_fragment(b, fragments.b);
  *(C*)fragments.c = c;
  fake_collective(instruction, &fragments);
  return *(C*)fragments.c;
}

DEVICE uint32_t count_arrival(uint32_t* counter) {
  return (*counter)++;
}

DEVICE float flush_subnormal(float x) {
  return __builtin_fabsf(x) < __FLT_MIN__ ? __builtin_copysignf(0.0f, x) : x;
}

DEVICE float fast_exp2(float x) {
  return flush_subnormal(__builtin_exp2f(x));
}
DEVICE float fast_log2(float x) {
  return __builtin_log2f(flush_subnormal(x));
}
DEVICE float fast_reciprocal(float x) {
  return flush_subnormal(1.0f / flush_subnormal(x));
}

DEVICE float settle(float value) {
  return value;
}

DEVICE uint32_t in_register(uint32_t bits) {
  return bits;
}

DEVICE void uncommon_path(void) {}

template <typename Body>
DEVICE void specialise(bool, Body body) {
  body();
}

DEVICE void prefetch(const void* global) {
  fake_prefetch(global);
}

DEVICE void allow_next_kernel(void) {}
DEVICE void wait_for_previous_kernel(void) {
  fake_wait_for_previous_kernel();
}

#endif  // BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_INTRINSICS_H_
