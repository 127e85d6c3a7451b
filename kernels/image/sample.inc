// ROW(name, chips, arguments, function of an item)
ROW(grid_sample, GPU, brolly_grid_sample_t, grid_sample_item)
ROW(deform_columns, GPU, brolly_deform_t, deform_item)
ROW(fold_windows, GPU, brolly_fold_t, fold_item)
