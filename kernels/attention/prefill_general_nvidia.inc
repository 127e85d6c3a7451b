// The columns are those of prefill_nvidia.inc.
ROW(mma_sdpa_prefill_general_64, NVIDIA, F16, GENERAL, 64, 64, 1, 64, 2, true, 2, 440)
ROW(mma_sdpa_prefill_general_128, NVIDIA, F16, GENERAL, 128, 64, 1, 64, 1, true, 2, 500)
ROW(mma_sdpa_prefill_general_256, NVIDIA, F16, GENERAL, 256, 64, 1, 32, 1, true, 2, 500)
ROW(mma_sdpa_prefill_general_bf16_128, AMPERE, BF16, GENERAL, 128, 64, 1, 64, 1, true, 2, 500)
