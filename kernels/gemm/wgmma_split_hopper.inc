// ROW(name, chips, type, loader, tile m, n and depth, multiply-adds a cycle)
ROW(wgmma_gemm_split_128x256, HOPPER, F32, STRIDED, 128, 256, 32, 800)
ROW(wgmma_gemm_split_im2col_128x256, HOPPER, F32, IM2COL, 128, 256, 32, 650)
ROW(wgmma_gemm_split_im2col_128x128, HOPPER, F32, IM2COL, 128, 128, 32, 370)
