// ROW(name, chips, arguments, function of an item)
ROW(rotary, GPU, brolly_rotary_t, rotary_item)
