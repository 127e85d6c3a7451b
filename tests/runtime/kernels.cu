#include "tests/runtime/kernels.h"

#include "kernels/arch/gpu.h"

KERNEL(test_affine, AFFINE_THREADS, 1, const affine_t a) {
  begin_kernel();
  uint64_t i = (uint64_t)block_x() * AFFINE_THREADS + thread_index();
  if (i < a.count) a.words[i] = a.words[i] * a.factor + a.addend;
}

KERNEL(test_gate, AFFINE_THREADS, 1, const gate_t a) {
  begin_kernel();
  if (thread_index() != 0) return;
  for (int i = 0; i < 3000000 && !*(volatile uint32_t*)a.open; i++) continue;
}
