// ROW(name, chips)
ROW(kv_carry, GPU)
ROW(kv_window, GPU)
ROW(sdpa_align_rows, GPU)
