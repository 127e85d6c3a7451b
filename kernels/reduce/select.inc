// ROW(name, chips, types, access, vector, slots, threads, resident); see skeleton.h
ROW(select_narrow_16, GPU, NARROW, ACROSS, 1, 16, 256, 2)
ROW(select_longs_8, GPU, LONGS, ACROSS, 1, 8, 256, 2)
