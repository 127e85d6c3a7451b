// ROW(name, chips, step)
ROW(scatter_list, GPU, list_targets)
ROW(scatter_combine, GPU, combine_sorted)
