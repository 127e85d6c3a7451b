// ROW(name, chips)
ROW(fft, GPU)
