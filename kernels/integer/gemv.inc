// ROW(name, chips)
ROW(integer_gemv, GPU)
