// The columns are those of prefill_hopper.inc.
ROW(wgmma_sdpa_prefill_split_64, HOPPER, F32, DENSE, 64, false, 380)
ROW(wgmma_sdpa_prefill_split_masked_64, HOPPER, F32, DENSE, 64, true, 300)
