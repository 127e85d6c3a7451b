// All that differs between GPU vendors, for kernels of any family. Kernels include gpu.h.
#ifndef BROLLY_KERNELS_ARCH_INTRINSICS_H_
#define BROLLY_KERNELS_ARCH_INTRINSICS_H_

#include <stdint.h>

#define DEVICE static inline __attribute__((device, always_inline))
#define DEVICE_METHOD __attribute__((device, always_inline))

// KERNEL(name, threads, blocks, const arguments_t a) { ... }
// `blocks` is how many should fit on one processor (four SIMDs on AMD), which bounds the registers.
#if defined(__HIP__)
#define KERNEL(name, threads, blocks, parameter)                                                   \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads),                 \
                            amdgpu_waves_per_eu(((blocks) * (threads) / WAVE_SIZE + 3) / 4))) void \
  name(parameter)
#else
#define KERNEL(name, threads, blocks, parameter) \
  extern "C" __attribute__((global, launch_bounds(threads, blocks))) void name(parameter)
#endif

// SHARED float sums[8]; inside a kernel or a device function.
#define SHARED static __attribute__((shared))

// The launch's shared_bytes. The alignment is that of the tensor cores' swizzled tiles.
DEVICE unsigned char* dynamic_shared(void) {
  extern __attribute__((shared, aligned(1024))) unsigned char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

// Compiles `body` once for each outcome, so that a loop within it need not test the condition.
template <typename Body>
DEVICE void specialise(bool condition, Body body) {
  if (condition) {
    asm volatile("// specialised");  // or the two copies would be merged again
    body();
  } else {
    body();
  }
}

#if defined(__HIP__)

#if defined(__GFX9__)
#define WAVE_SIZE 64
#else
#define WAVE_SIZE 32
#endif

// Blocks have one dimension. Sizes of blocks and grids are constants or arguments, since asking
// the hardware costs hidden kernel arguments on AMD.
DEVICE int thread_index(void) {
  return (int)__builtin_amdgcn_workitem_id_x();
}
DEVICE int block_x(void) {
  return (int)__builtin_amdgcn_workgroup_id_x();
}
DEVICE int block_y(void) {
  return (int)__builtin_amdgcn_workgroup_id_y();
}
DEVICE int block_z(void) {
  return (int)__builtin_amdgcn_workgroup_id_z();
}

DEVICE void block_barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// A block_barrier that orders shared memory alone, so global loads stay in flight and cached.
DEVICE void shared_barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

// Orders shared memory among the lanes of a wave. This and shuffle_bits need every lane.
DEVICE void wave_barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

DEVICE uint32_t shuffle_bits(uint32_t bits, int source_lane) {
  return (uint32_t)__builtin_amdgcn_ds_bpermute(source_lane * 4, (int)bits);
}

DEVICE uint32_t shuffle_xor_bits(uint32_t bits, int lane_mask) {
  return shuffle_bits(bits, (thread_index() % WAVE_SIZE) ^ lane_mask);
}

// Returns the old value. Releases the block's writes before its last barrier to the whole device,
// and acquires for the block after its next barrier.
DEVICE uint32_t count_arrival(uint32_t* counter) {
  return __hip_atomic_fetch_add(counter, 1u, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT);
}

DEVICE float fast_exp2(float x) {
  return __builtin_amdgcn_exp2f(x);
}
DEVICE float fast_log2(float x) {
  return __builtin_amdgcn_logf(x);
}
DEVICE float fast_reciprocal(float x) {
  return __builtin_amdgcn_rcpf(x);
}

// Has the value computed by this point. The compiler would otherwise put that off until its use,
// past any branches, and hold all its operands in registers meanwhile.
DEVICE float settle(float value) {
  asm volatile("" : "+v"(value));
  return value;
}

// Hides a value from the optimiser. A constant then takes a register: instructions of three
// operands have room for only one, so the compiler would otherwise split (x & a) | b.
DEVICE uint32_t in_register(uint32_t bits) {
  asm("" : "+v"(bits));
  return bits;
}

// Starts a path that most turns of a hot loop skip. It stays a branch, and the budgets of
// tests/amd leave it out.
DEVICE void uncommon_path(void) {
  asm volatile("; uncommon path");
}

// `at` in global memory, or else the address of 32 zero bytes. AMD has no predicated load, and a
// branch around each would keep the compiler from overlapping them with anything.
template <typename T>
DEVICE const T* address_or_zeros(const T* at, bool exists) {
  alignas(16) static __attribute__((device)) uint32_t zeros[8];
  typedef const __attribute__((address_space(1))) T* global_t;
  global_t wanted = (global_t)at;
  asm("" : "+v"(wanted));  // or the branch would come back, around its arithmetic
  return (const T*)(exists ? wanted : (global_t)zeros);
}

DEVICE void prefetch(const void*) {}
DEVICE void allow_next_kernel(void) {}
DEVICE void wait_for_previous_kernel(void) {}

#else

#define WAVE_SIZE 32

DEVICE int thread_index(void) {
  return __nvvm_read_ptx_sreg_tid_x();
}
DEVICE int block_x(void) {
  return __nvvm_read_ptx_sreg_ctaid_x();
}
DEVICE int block_y(void) {
  return __nvvm_read_ptx_sreg_ctaid_y();
}
DEVICE int block_z(void) {
  return __nvvm_read_ptx_sreg_ctaid_z();
}

DEVICE void block_barrier(void) {
  __syncthreads();
}
DEVICE void shared_barrier(void) {
  __syncthreads();
}
DEVICE void wave_barrier(void) {
  __nvvm_bar_warp_sync(~0u);
}

DEVICE uint32_t shuffle_bits(uint32_t bits, int source_lane) {
  return (uint32_t)__nvvm_shfl_sync_idx_i32(~0u, (int)bits, source_lane, 31);
}

DEVICE uint32_t shuffle_xor_bits(uint32_t bits, int lane_mask) {
  return (uint32_t)__nvvm_shfl_sync_bfly_i32(~0u, (int)bits, lane_mask, 31);
}

DEVICE uint32_t count_arrival(uint32_t* counter) {
  uint32_t old;
  asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(old) : "l"(counter) : "memory");
  return old;
}

DEVICE float fast_exp2(float x) {
  return __nvvm_ex2_approx_ftz_f(x);
}
DEVICE float fast_log2(float x) {
  return __nvvm_lg2_approx_ftz_f(x);
}
DEVICE float fast_reciprocal(float x) {
  return __nvvm_rcp_approx_ftz_f(x);
}

DEVICE float settle(float value) {
  asm volatile("" : "+f"(value));
  return value;
}

DEVICE uint32_t in_register(uint32_t bits) {
  asm("" : "+r"(bits));
  return bits;
}

DEVICE void uncommon_path(void) {}

// Brings a line to the L2 cache. All writes pass there, so an earlier kernel may yet write it.
DEVICE void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// From sm_90 on a kernel starts while earlier ones still run. Until it has waited, it may read only
// constants and must write no global memory. Every block must wait, or order is lost down the line.
DEVICE void allow_next_kernel(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void wait_for_previous_kernel(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#endif

#endif  // BROLLY_KERNELS_ARCH_INTRINSICS_H_
