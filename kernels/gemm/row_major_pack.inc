// ROW(name, chips)
ROW(pack_rows, GPU)
