// ROW(name, chips, type, loader, tile m, n and depth, multiply-adds a cycle)
ROW(wgmma_gemm_f16_128x256, HOPPER, F16, STRIDED, 128, 256, 64, 2300)
ROW(wgmma_gemm_bf16_128x256, HOPPER, BF16, STRIDED, 128, 256, 64, 2300)
ROW(wgmma_gemm_bf16_128x128, HOPPER, BF16, STRIDED, 128, 128, 64, 1500)
