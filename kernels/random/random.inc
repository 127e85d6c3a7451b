// ROW(name, chips, arguments, function of an item)
ROW(draw_random, GPU, brolly_random_t, random_item)
ROW(choose_class, GPU, brolly_choose_class_t, choose_class_item)
