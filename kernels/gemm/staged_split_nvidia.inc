// ROW(name, chips, type, loader, Mma, tile m, n and depth, stages, resident blocks,
//     multiply-adds a cycle)
ROW(mma_gemm_split_128x128, AMPERE, F32, STRIDED, MmaSplit, 128, 128, 32, 2, 1, 230)
ROW(mma_gemm_split_64x64, AMPERE, F32, STRIDED, MmaSplit, 64, 64, 32, 2, 2, 270)
ROW(mma_gemm_split_quantised_128x128, AMPERE, F32, QUANTISED, MmaSplit, 128, 128, 32, 2, 1, 250)
ROW(mma_gemm_split_im2col_128x128, AMPERE, F32, IM2COL, MmaSplit, 128, 128, 32, 2, 1, 230)
ROW(mma_gemm_split_im2col_64x64, AMPERE, F32, IM2COL, MmaSplit, 64, 64, 32, 2, 2, 240)
