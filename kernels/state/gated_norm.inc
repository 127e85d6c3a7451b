// ROW(name, chips, threads that share a group)
ROW(gated_norm_by_team, GPU, BROLLY_STATE_TEAM)
ROW(gated_norm_by_block, GPU, BROLLY_PORTABLE_THREADS)
