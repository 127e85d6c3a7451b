// ROW(name, chips, type)
ROW(gemm_add_splits_f16, GPU, F16)
ROW(gemm_add_splits_bf16, GPU, BF16)
ROW(gemm_add_splits_f32, GPU, F32)
