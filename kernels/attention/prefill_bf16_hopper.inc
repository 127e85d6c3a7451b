// The columns are those of prefill_hopper.inc.
ROW(wgmma_sdpa_prefill_bf16_64, HOPPER, BF16, DENSE, 64, false, 800)
ROW(wgmma_sdpa_prefill_bf16_128, HOPPER, BF16, DENSE, 128, false, 1080)
ROW(wgmma_sdpa_prefill_bf16_masked_64, HOPPER, BF16, DENSE, 64, true, 550)
