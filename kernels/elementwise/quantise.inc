// ROW(name, chips, arguments, function of an item)
ROW(quantise, GPU, brolly_quantise_t, quantise_item)
