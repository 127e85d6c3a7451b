// ROW(name, chips, a type of that size)
ROW(gemm_repack_16, GPU, F16)
ROW(gemm_repack_32, GPU, F32)
