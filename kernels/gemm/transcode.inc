// ROW(name, chips, arguments, function)
ROW(transcode, GPU, brolly_transcode_t, transcode_item)
