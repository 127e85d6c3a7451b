// ROW(name, chips)
ROW(cpu_map, CPU)
ROW(cpu_rotary, CPU)
ROW(cpu_quantise, CPU)
