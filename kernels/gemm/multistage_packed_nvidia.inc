// ROW(name, chips, type, loader, tile m, n and depth, a wave's m, slices, stages, resident blocks,
//     multiply-adds a cycle)
ROW(mma_gemm_packed_128x128, NVIDIA, F16, PACKED, 128, 128, 64, 64, 1, 2, 2, 1000)
ROW(mma_gemm_packed_64x64, NVIDIA, F16, PACKED, 64, 64, 64, 32, 1, 4, 2, 910)
ROW(mma_gemm_packed_32x32_sliced, NVIDIA, F16, PACKED, 32, 32, 128, 32, 8, 4, 2, 1200)
ROW(mma_gemm_packed_48x32_sliced, AMPERE, F16, PACKED, 48, 32, 128, 48, 8, 4, 2, 1200)
ROW(mma_gemm_packed_48x64_sliced, NVIDIA, F16, PACKED, 48, 64, 64, 48, 4, 4, 1, 1200)
