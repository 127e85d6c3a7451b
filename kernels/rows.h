// Every kernel of the engine is one row, ROW(name, chips, ...), in kernels/<family>/<unit>.inc.
// What follows the chips is the unit's own: types, tile, stages, rate. That row is included
//   - here, through the list that the build generates, for the kernel's id;
//   - by <unit>.cu, for its instance (see kernels/arch/chips.h);
//   - by the primitive that launches it, as a candidate for the selector.
// The rows of the CPU's kernels are in each family's cpu.inc.
#ifndef BROLLY_KERNELS_ROWS_H_
#define BROLLY_KERNELS_ROWS_H_

// The sets of chips that a row can name. A device belongs to several.
typedef enum brolly_chips_t {
  BROLLY_CHIPS_CPU,
  BROLLY_CHIPS_AVX2,
  BROLLY_CHIPS_AVX512,
  BROLLY_CHIPS_GPU,
  BROLLY_CHIPS_NVIDIA,
  BROLLY_CHIPS_AMPERE,  // sm_80 and later
  BROLLY_CHIPS_HOPPER,
  BROLLY_CHIPS_AMD,
  BROLLY_CHIPS_AMD_MATRIX,  // with MFMA or WMMA
  BROLLY_CHIPS_CDNA,
  BROLLY_CHIPS_RDNA2,
  BROLLY_CHIPS_COUNT
} brolly_chips_t;

// A CPU kernel that kernels/simd_*.c compile for each instruction set, the widest last.
#ifdef __x86_64__
#define SIMD_ROWS(name) ROW(name##_portable, CPU) ROW(name##_avx2, AVX2) ROW(name##_avx512, AVX512)
#else
#define SIMD_ROWS(name) ROW(name##_portable, CPU)
#endif

typedef enum brolly_kernel_id_t {
#define ROW(name, ...) BROLLY_KERNEL_##name,
#include "kernels/cpu_rows.inc"
#include "kernels/gpu_rows.inc"
#undef ROW
  BROLLY_KERNEL_COUNT
} brolly_kernel_id_t;

#endif  // BROLLY_KERNELS_ROWS_H_
