// ROW(name, chips, type)
ROW(lookup_rows_f16, GPU, F16)
ROW(lookup_rows_bf16, GPU, BF16)
ROW(lookup_rows_f32, GPU, F32)
