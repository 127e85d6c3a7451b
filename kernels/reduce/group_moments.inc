// ROW(name, chips, types, access, vector, slots, threads, resident); see skeleton.h
ROW(group_moments, GPU, FLOATS, ACROSS, 1, 1, 256, 4)
