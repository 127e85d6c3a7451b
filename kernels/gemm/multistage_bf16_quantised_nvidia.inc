// ROW(name, chips, type, loader, tile m, n and depth, a wave's m, slices, stages, resident blocks,
//     multiply-adds a cycle)
ROW(mma_gemm_bf16_q4_96x256, AMPERE, BF16, PACKED_Q4, 96, 256, 128, 96, 1, 2, 1, 1200)
ROW(mma_gemm_bf16_q4_32x256, AMPERE, BF16, PACKED_Q4, 32, 256, 128, 32, 1, 2, 1, 830)
ROW(mma_gemm_bf16_q8_96x256, AMPERE, BF16, PACKED_Q8, 96, 256, 128, 96, 1, 2, 1, 1300)
ROW(mma_gemm_bf16_q8_32x256, AMPERE, BF16, PACKED_Q8, 32, 256, 128, 32, 1, 2, 1, 1000)
