// The columns are those of prefill_nvidia.inc.
ROW(mma_sdpa_prefill_bf16_64, AMPERE, BF16, DENSE, 64, 64, 1, 64, 2, true, 3, 465)
ROW(mma_sdpa_prefill_bf16_128, AMPERE, BF16, DENSE, 128, 64, 1, 64, 1, true, 2, 520)
ROW(mma_sdpa_prefill_bf16_256, AMPERE, BF16, DENSE, 256, 64, 1, 32, 1, true, 2, 520)
ROW(mma_sdpa_prefill_bf16_512, AMPERE, BF16, DENSE, 512, 32, 1, 32, 1, true, 1, 220)
