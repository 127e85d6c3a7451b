// ROW(name, chips, threads that share an output; 0 is a wave)
ROW(pool_by_thread, GPU, 1)
ROW(pool_by_wave, GPU, 0)
ROW(pool_by_block, GPU, BROLLY_SIMPLE_THREADS)
