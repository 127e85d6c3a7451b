// ROW(name, chips, type, loader, tile m, n and depth, multiply-adds a cycle)
ROW(wgmma_gemm_packed_128x256, HOPPER, F16, PACKED, 128, 256, 64, 2100)
ROW(wgmma_gemm_packed_128x128, HOPPER, F16, PACKED, 128, 128, 64, 1200)
ROW(wgmma_gemm_packed_64x128, HOPPER, F16, PACKED, 64, 128, 64, 830)
