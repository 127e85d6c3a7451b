// Products and attention. See kernels/list.inc.
BROLLY_CPU_KERNEL(cpu_pack)
BROLLY_CPU_KERNEL(cpu_lookup)
BROLLY_CPU_KERNEL(cpu_cache_carry)

// The same kernels once for each instruction set, in the order of brolly_vector_kernel_t.
#define BROLLY_VECTOR_KERNELS(set)             \
  BROLLY_CPU_KERNEL(cpu_product_stream_##set) \
  BROLLY_CPU_KERNEL(cpu_product_stage_##set)  \
  BROLLY_CPU_KERNEL(cpu_product_tiles_##set)  \
  BROLLY_CPU_KERNEL(cpu_conv_##set)           \
  BROLLY_CPU_KERNEL(cpu_cache_append_##set)   \
  BROLLY_CPU_KERNEL(cpu_matmul_##set)         \
  BROLLY_CPU_KERNEL(cpu_dot_attention_##set)  \
  BROLLY_CPU_KERNEL(cpu_attend_few_##set)     \
  BROLLY_CPU_KERNEL(cpu_attend_many_##set)
BROLLY_VECTOR_KERNELS(portable)
#ifdef __x86_64__
BROLLY_VECTOR_KERNELS(avx2)
BROLLY_VECTOR_KERNELS(avx512)
#endif
#undef BROLLY_VECTOR_KERNELS
