// The simple primitives. See kernels/list.inc.
BROLLY_CPU_KERNEL(cpu_map)
BROLLY_CPU_KERNEL(cpu_copy)
BROLLY_CPU_KERNEL(cpu_store)
BROLLY_CPU_KERNEL(cpu_gather)
BROLLY_CPU_KERNEL(cpu_quantised_gather)
BROLLY_CPU_KERNEL(cpu_rotary)
BROLLY_CPU_KERNEL(cpu_reduce)
BROLLY_CPU_KERNEL(cpu_norm)
