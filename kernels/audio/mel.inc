// ROW(name, chips, arguments, function of an item)
ROW(mel, GPU, brolly_mel_t, mel_item)
