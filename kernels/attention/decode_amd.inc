// ROW(name, chips, type, queries, needs aligned rows, resident blocks, cycles a key of 128 channels)
ROW(amd_sdpa_decode_4, AMD, F16, 4, true, 2, 64)
ROW(amd_sdpa_decode_8, AMD, F16, 8, true, 2, 64)
ROW(sdpa_decode_aligned_bf16, AMD, BF16, 8, true, 2, 96)
