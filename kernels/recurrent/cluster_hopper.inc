// ROW(name, chips, blocks that share a sequence's units)
ROW(hopper_recurrence_cluster_2, HOPPER, 2)
ROW(hopper_recurrence_cluster_8, HOPPER, 8)
