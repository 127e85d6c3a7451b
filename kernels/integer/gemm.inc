// ROW(name, chips, loader, tile m and n, stages, resident blocks, multiply-adds a cycle)
ROW(dot_gemm_i8_64x64, GPU, STRIDED, 64, 64, 2, 2, 200)
ROW(dot_gemm_i8_im2col_64x64, GPU, IM2COL, 64, 64, 2, 2, 200)
