// ROW(name, chips, step)
ROW(scatter_clear, GPU, clear_cells)
ROW(scatter_gather, GPU, gather_updates)
ROW(scatter_merge, GPU, merge_cells)
