// ROW(name, chips, types, access, vector, slots, threads, resident); see skeleton.h
ROW(moments_along4_32, GPU, FLOATS, ALONG, 4, 32, 256, 4)
ROW(moments_across4_32, GPU, FLOATS, ACROSS, 4, 32, 256, 3)
ROW(moments_across1_16, GPU, FLOATS, ACROSS, 1, 16, 256, 4)
