// ROW(name, chips, how the work is shared, function)
ROW(nms_prepare, GPU, BY_ITEM, prepare_item)
ROW(nms_compare, GPU, BY_ITEM, compare_item)
ROW(nms_decide, GPU, BY_LIST, decide_round)
