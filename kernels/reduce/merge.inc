// ROW(name, chips, bits of a key)
ROW(merge_32, GPU, 32)
ROW(merge_64, GPU, 64)
