// ROW(name, chips, type, loader, Mma, tile m, n and depth, stages, resident blocks,
//     multiply-adds a cycle)
ROW(gemm_f16_64x64, GPU, F16, STRIDED, Fma, 64, 64, 32, 2, 2, 56)
ROW(gemm_f16_quantised_64x128, GPU, F16, QUANTISED, Fma, 64, 128, 32, 2, 1, 56)
ROW(gemm_f16_im2col_64x64, GPU, F16, IM2COL, Fma, 64, 64, 32, 2, 2, 56)
ROW(gemm_bf16_64x64, GPU, BF16, STRIDED, Fma, 64, 64, 32, 2, 2, 56)
ROW(gemm_bf16_quantised_64x128, GPU, BF16, QUANTISED, Fma, 64, 128, 32, 2, 1, 56)
ROW(gemm_bf16_im2col_64x64, GPU, BF16, IM2COL, Fma, 64, 64, 32, 2, 2, 56)
