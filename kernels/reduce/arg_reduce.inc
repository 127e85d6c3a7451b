// ROW(name, chips, types, access, vector, slots, threads, resident); see skeleton.h
ROW(arg_reduce_floats_along4_32, GPU, FLOATS, ALONG, 4, 32, 256, 4)
ROW(arg_reduce_floats_across4_32, GPU, FLOATS, ACROSS, 4, 32, 256, 3)
ROW(arg_reduce_floats_across1_16, GPU, FLOATS, ACROSS, 1, 16, 256, 4)
ROW(arg_reduce_floats_along1_12, GPU, FLOATS, ALONG, 1, 12, 256, 4)
ROW(arg_reduce_floats_along1_4, GPU, FLOATS, ALONG, 1, 4, 256, 4)
ROW(arg_reduce_ints_along4_32, GPU, INTS, ALONG, 4, 32, 256, 3)
ROW(arg_reduce_ints_across1_16, GPU, INTS, ACROSS, 1, 16, 256, 4)
ROW(arg_reduce_longs_across1_8, GPU, LONGS, ACROSS, 1, 8, 256, 4)
