// ROW(name, chips, type, problems, channels, takes wider heads, queries, least keys, resident blocks, multiply-adds a cycle)
ROW(amd_sdpa_prefill_split_64, AMD_MATRIX, F32, GENERAL, 64, false, 128, 32, 1, 120)
ROW(amd_sdpa_prefill_split_128, AMD_MATRIX, F32, GENERAL, 128, true, 128, 16, 1, 120)
