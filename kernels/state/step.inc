// ROW(name, chips, pieces of a column that a lane holds, columns that a team holds)
ROW(linear_step_128x16, GPU, 1, 1)
ROW(linear_step_128x64, GPU, 1, 4)
ROW(linear_step_512x16, GPU, 4, 1)
