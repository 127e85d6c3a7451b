// ROW(name, chips, arguments, function of an item)
ROW(tally, GPU, brolly_tally_t, tally_item)
ROW(list_positions, GPU, brolly_positions_t, position_item)
