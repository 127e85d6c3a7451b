// ROW(name, chips, type, problems, head size, queries, tiles a wave, keys, buffers, adjusts scores,
//     resident blocks, multiply-adds a cycle)
ROW(mma_sdpa_prefill_64, NVIDIA, F16, DENSE, 64, 128, 2, 64, 1, false, 2, 590)
ROW(mma_sdpa_prefill_64_small, NVIDIA, F16, DENSE, 64, 64, 1, 64, 2, false, 3, 500)
ROW(mma_sdpa_prefill_128, NVIDIA, F16, DENSE, 128, 64, 1, 64, 1, false, 2, 640)
ROW(mma_sdpa_prefill_256, NVIDIA, F16, DENSE, 256, 64, 1, 32, 1, false, 2, 600)
ROW(mma_sdpa_prefill_masked_64, NVIDIA, F16, DENSE, 64, 64, 1, 64, 2, true, 3, 465)
ROW(mma_sdpa_prefill_masked_128, NVIDIA, F16, DENSE, 128, 64, 1, 64, 1, true, 2, 520)
ROW(mma_sdpa_prefill_masked_256, NVIDIA, F16, DENSE, 256, 64, 1, 32, 1, true, 2, 520)
ROW(mma_sdpa_prefill_masked_512, AMPERE, F16, DENSE, 512, 64, 1, 32, 1, true, 1, 330)
// For chips with 99 KiB of shared memory.
ROW(mma_sdpa_prefill_masked_512_small, AMPERE, F16, DENSE, 512, 32, 1, 32, 1, true, 1, 220)
