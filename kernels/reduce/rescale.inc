// ROW(name, chips, types, access, vector, slots, threads, resident); see skeleton.h
ROW(rescale_halves_along8_32, GPU, HALVES, ALONG, 8, 32, 256, 3)
ROW(rescale_halves_across4_32, GPU, HALVES, ACROSS, 4, 32, 256, 3)
ROW(rescale_along4_16, GPU, FLOATS, ALONG, 4, 16, 256, 4)
ROW(rescale_across4_16, GPU, FLOATS, ACROSS, 4, 16, 256, 4)
ROW(rescale_along1_16, GPU, FLOATS, ALONG, 1, 16, 256, 4)
ROW(rescale_across1_8, GPU, FLOATS, ACROSS, 1, 8, 256, 4)
