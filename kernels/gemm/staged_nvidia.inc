// ROW(name, chips, type, loader, Mma, tile m, n and depth, stages, resident blocks,
//     multiply-adds a cycle)
ROW(mma_gemm_f16_quantised_64x128, NVIDIA, F16, QUANTISED, MmaF16, 64, 128, 64, 2, 1, 500)
ROW(mma_gemm_bf16_quantised_64x128, AMPERE, BF16, QUANTISED, MmaBf16, 64, 128, 64, 2, 1, 500)
