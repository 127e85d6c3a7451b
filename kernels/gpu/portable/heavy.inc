// Products and attention. See kernels/list.inc.
BROLLY_GPU_KERNEL(portable, cache, cache_carry)
BROLLY_GPU_KERNEL(portable, cache, cache_append_f16)
BROLLY_GPU_KERNEL(portable, cache, cache_append_f32)
BROLLY_GPU_KERNEL(portable, product_steps, product_norm_f16)
BROLLY_GPU_KERNEL(portable, product_steps, product_norm_f32)
BROLLY_GPU_KERNEL(portable, product_steps, product_finish_f16)
BROLLY_GPU_KERNEL(portable, product_steps, product_finish_f32)
