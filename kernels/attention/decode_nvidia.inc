// ROW(name, chips, type, problems, head size, waves, keys of a step,
//     runs only with the update of one token, blocks that fit in the half of a processor's memory
//     that is shared)
// The small ones are for batches of more tiles than there are processors.
ROW(mma_sdpa_decode_append_64_small, AMPERE, F16, DENSE, 64, 4, 128, true, 3)
ROW(mma_sdpa_decode_append_128_small, AMPERE, F16, DENSE, 128, 4, 64, true, 3)
ROW(mma_sdpa_decode_append_64, AMPERE, F16, DENSE, 64, 8, 256, true, 1)
ROW(mma_sdpa_decode_append_128, AMPERE, F16, DENSE, 128, 8, 128, true, 1)
ROW(mma_sdpa_decode_append_256, AMPERE, F16, DENSE, 256, 4, 64, true, 1)
ROW(mma_sdpa_decode_64, AMPERE, F16, DENSE, 64, 8, 256, false, 1)
ROW(mma_sdpa_decode_128, AMPERE, F16, DENSE, 128, 8, 128, false, 1)
ROW(mma_sdpa_decode_256, AMPERE, F16, DENSE, 256, 4, 64, false, 1)
