// ROW(name, chips)
SIMD_ROWS(cpu_linear_attention)
SIMD_ROWS(cpu_causal_conv)
SIMD_ROWS(cpu_gated_norm)
