// ROW(name, chips, type, loader, tile m, n and depth, a wave's m, slices, stages, resident blocks,
//     multiply-adds a cycle)
ROW(mma_gemm_im2col_128x128, NVIDIA, F16, IM2COL, 128, 128, 64, 64, 1, 2, 2, 830)
ROW(mma_gemm_im2col_128x64, NVIDIA, F16, IM2COL, 128, 64, 32, 32, 1, 3, 3, 590)
ROW(mma_gemm_im2col_128x32, NVIDIA, F16, IM2COL, 128, 32, 32, 32, 1, 4, 3, 690)
ROW(mma_gemm_im2col_64x64, NVIDIA, F16, IM2COL, 64, 64, 64, 32, 1, 4, 2, 1200)
ROW(mma_gemm_im2col_32x64, NVIDIA, F16, IM2COL, 32, 64, 64, 16, 1, 5, 2, 1200)
ROW(mma_gemm_im2col_32x32_sliced, NVIDIA, F16, IM2COL, 32, 32, 128, 32, 8, 4, 2, 1200)
