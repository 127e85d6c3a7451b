// ROW(name, chips, type, loader, Mma, tile m, n and depth, stages, resident blocks,
//     multiply-adds a cycle)
ROW(gemm_f32_128x128, GPU, F32, STRIDED, Fma, 128, 128, 32, 2, 1, 90)
ROW(gemm_f32_64x64, GPU, F32, STRIDED, Fma, 64, 64, 32, 2, 2, 75)
ROW(gemm_f32_quantised_64x128, GPU, F32, QUANTISED, Fma, 64, 128, 32, 2, 1, 60)
ROW(gemm_f32_im2col_128x64, GPU, F32, IM2COL, Fma, 128, 64, 32, 2, 1, 69)
