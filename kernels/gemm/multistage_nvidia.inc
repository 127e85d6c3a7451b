// ROW(name, chips, type, loader, tile m, n and depth, a wave's m, slices, stages, resident blocks,
//     multiply-adds a cycle)
ROW(mma_gemm_f16_128x128, NVIDIA, F16, STRIDED, 128, 128, 64, 64, 1, 2, 2, 1100)
ROW(mma_gemm_f16_64x64, NVIDIA, F16, STRIDED, 64, 64, 64, 32, 1, 4, 2, 1400)
ROW(mma_gemm_f16_32x32, NVIDIA, F16, STRIDED, 32, 32, 64, 32, 1, 3, 8, 1200)
ROW(mma_gemm_f16_32x32_sliced, NVIDIA, F16, STRIDED, 32, 32, 128, 32, 8, 4, 2, 1200)
