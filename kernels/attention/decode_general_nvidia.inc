// The columns are those of decode_nvidia.inc.
ROW(mma_sdpa_decode_general_128_small, AMPERE, F16, GENERAL, 128, 4, 64, false, 3)
ROW(mma_sdpa_decode_bf16_128_small, AMPERE, BF16, GENERAL, 128, 4, 64, false, 3)
ROW(mma_sdpa_decode_general_64, AMPERE, F16, GENERAL, 64, 8, 256, false, 1)
ROW(mma_sdpa_decode_general_128, AMPERE, F16, GENERAL, 128, 8, 128, false, 1)
ROW(mma_sdpa_decode_general_256, AMPERE, F16, GENERAL, 256, 4, 64, false, 1)
ROW(mma_sdpa_decode_bf16_64, AMPERE, BF16, GENERAL, 64, 8, 256, false, 1)
ROW(mma_sdpa_decode_bf16_128, AMPERE, BF16, GENERAL, 128, 8, 128, false, 1)
ROW(mma_sdpa_decode_bf16_256, AMPERE, BF16, GENERAL, 256, 4, 64, false, 1)
