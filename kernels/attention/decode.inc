// ROW(name, chips, type, queries, needs aligned rows, resident blocks, cycles a key of 128 channels)
ROW(sdpa_decode_f16, GPU, F16, 8, false, 1, 200)
ROW(sdpa_decode_f32, GPU, F32, 8, false, 1, 200)
ROW(sdpa_decode_bf16, GPU, BF16, 8, false, 1, 200)
