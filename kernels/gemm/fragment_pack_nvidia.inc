// ROW(name, chips)
ROW(unit_pack, NVIDIA)
ROW(unit_lookup, NVIDIA)
