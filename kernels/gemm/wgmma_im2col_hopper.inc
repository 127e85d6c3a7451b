// ROW(name, chips, type, loader, tile m, n and depth, multiply-adds a cycle)
ROW(wgmma_gemm_im2col_128x256, HOPPER, F16, IM2COL, 128, 256, 64, 1500)
ROW(wgmma_gemm_im2col_96x256, HOPPER, F16, IM2COL, 96, 256, 64, 1350)
ROW(wgmma_gemm_im2col_128x128, HOPPER, F16, IM2COL, 128, 128, 64, 1100)
