// ROW(name, chips, arguments, function of an item)
ROW(gemm_cells, GPU, brolly_gemm_cells_t, gemm_cell_item)
