// ROW(name, chips)
ROW(code_range, GPU)
