// ROW(name, chips, type, problems, channels, takes wider heads, queries, least keys, resident blocks, multiply-adds a cycle)
ROW(mma_sdpa_prefill_split_64, AMPERE, F32, GENERAL, 64, false, 128, 32, 1, 170)
ROW(mma_sdpa_prefill_split_128, AMPERE, F32, GENERAL, 128, true, 128, 32, 1, 170)
