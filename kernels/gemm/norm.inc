// ROW(name, chips, type)
ROW(gemm_norm_f16, GPU, F16)
ROW(gemm_norm_bf16, GPU, BF16)
ROW(gemm_norm_f32, GPU, F32)
