// ROW(name, chips, types, access, vector, slots, threads, resident); see skeleton.h
ROW(log_sum_exp_along4_32, GPU, FLOATS, ALONG, 4, 32, 256, 4)
ROW(log_sum_exp_across4_32, GPU, FLOATS, ACROSS, 4, 32, 256, 4)
ROW(log_sum_exp_across1_16, GPU, FLOATS, ACROSS, 1, 16, 256, 4)
