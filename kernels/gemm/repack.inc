// ROW(name, chips, a type of that size, whether it splits each piece for wgmma)
ROW(gemm_repack_16, GPU, F16, false)
ROW(gemm_repack_32, GPU, F32, false)
ROW(gemm_repack_split, HOPPER, F32, true)
