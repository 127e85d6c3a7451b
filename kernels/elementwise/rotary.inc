// ROW(name, chips, arguments, function of an item)
ROW(rotary, GPU, brolly_rotary_t, rotary_item)
ROW(half_rotation, GPU, brolly_half_rotation_t, half_rotation_item)
