// ROW(name, chips, the kernel's function). The short ones hold all their taps in registers.
ROW(causal_conv, GPU, convolve)
ROW(short_conv_f32, GPU, convolve_short<float>)
ROW(short_conv_f16, GPU, convolve_short<half>)
ROW(short_conv_bf16, GPU, convolve_short<bfloat>)
