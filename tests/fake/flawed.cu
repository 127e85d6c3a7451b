#include "tests/fake/flawed.h"

#include "kernels/arch/gpu.h"

#if defined(__CUDA__) || FAKE_NVIDIA
#include "kernels/arch/nvidia.h"

DEVICE void fetch(const flawed_t& a, float* target, const float* source) {
  copy_async(target, source, true);
  commit_copies();
  if (a.flaw != FLAW_NO_COPY_WAIT) wait_for_copies<0>();
}
#else
DEVICE void fetch(const flawed_t&, float* target, const float* source) {
  *(float4*)target = *(const float4*)source;
}
#endif

KERNEL(flawed, FLAWED_THREADS, 1, const flawed_t a) {
  SHARED __attribute__((aligned(16))) float inputs[FLAWED_THREADS];
  float* exchange = (float*)dynamic_shared();
  int me = thread_index();
  if (a.flaw == FLAW_NO_WAIT) return;
  if (a.flaw == FLAW_EARLY_READ) exchange[me] = a.input[me];
  if (a.flaw == FLAW_EARLY_WRITE) a.output[me] = 0;
  begin_kernel();

  if (me < FLAWED_THREADS / 4 && a.flaw != FLAW_UNWRITTEN_SHARED) {
    fetch(a, inputs + 4 * me, a.input + 4 * me + (a.flaw == FLAW_MISALIGNED));
  }
  if (a.flaw != FLAW_NO_BARRIER_AFTER_WRITE) block_barrier();
  float value = inputs[FLAWED_THREADS - 1 - me + (a.flaw == FLAW_ARRAY_OVERRUN)];
  if (a.flaw != FLAW_NO_BARRIER_AFTER_READ) block_barrier();
  // A table among the code's constants is no fault.
  static constexpr float addends[] = {1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377};
  inputs[me] = addends[a.flaw];

  // Neighbours swap values through shared memory, and back by a shuffle.
  exchange[a.flaw == FLAW_SHARED_OVERRUN ? FLAWED_THREADS : me] = value;
  if (a.flaw != FLAW_NO_WAVE_BARRIER) wave_barrier();
  value = exchange[me ^ 1];
  if (a.flaw != FLAW_DIVERGENT_SHUFFLE || me % 2) value = shuffle_xor(value, 1);
  block_barrier();
  a.output[me] = value + inputs[me ^ 1];
}
