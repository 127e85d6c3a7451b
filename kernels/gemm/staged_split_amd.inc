// ROW(name, chips, type, loader, Mma, tile m, n and depth, resident blocks, multiply-adds a cycle)
ROW(amd_gemm_split_128x128, AMD_MATRIX, F32, STRIDED, AmdSplit, 128, 128, 32, 1, 140)
ROW(amd_gemm_split_quantised_64x128, AMD_MATRIX, F32, QUANTISED, AmdSplit, 64, 128, 32, 2, 130)
ROW(amd_gemm_split_im2col_128x64, AMD_MATRIX, F32, IM2COL, AmdSplit, 128, 64, 32, 2, 120)
