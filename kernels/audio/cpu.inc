// ROW(name, chips)
ROW(cpu_fft, CPU)
ROW(cpu_mel, CPU)
