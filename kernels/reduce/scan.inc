// ROW(name, chips, types, access, vector, slots, threads, resident); see skeleton.h
ROW(scan_floats_along4_16, GPU, FLOATS, ALONG, 4, 16, 256, 3)
ROW(scan_floats_across1_16, GPU, FLOATS, ACROSS, 1, 16, 256, 3)
ROW(scan_floats_across1_4, GPU, FLOATS, ACROSS, 1, 4, 256, 4)
ROW(scan_ints_across1_8, GPU, INTS, ACROSS, 1, 8, 256, 4)
ROW(scan_longs_across1_4, GPU, LONGS, ACROSS, 1, 4, 256, 4)
ROW(scan_doubles_across1_4, GPU, DOUBLES, ACROSS, 1, 4, 256, 4)
