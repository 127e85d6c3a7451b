// See kernels/list.inc.
BROLLY_GPU_KERNEL(hopper, wide_product, wide_product_q4_32)
BROLLY_GPU_KERNEL(hopper, wide_product, wide_product_q4_64)
BROLLY_GPU_KERNEL(hopper, wide_product, wide_product_q4_128)
BROLLY_GPU_KERNEL(hopper, wide_product, wide_product_q8_32)
BROLLY_GPU_KERNEL(hopper, wide_product, wide_product_q8_128)
BROLLY_GPU_KERNEL(hopper, wide_product, wide_product_f16_32)
BROLLY_GPU_KERNEL(hopper, wide_product, wide_product_f16_128)
