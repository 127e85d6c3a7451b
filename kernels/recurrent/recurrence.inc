// ROW(name, chips, blocks that share a sequence's units)
ROW(recurrence, GPU, 1)
