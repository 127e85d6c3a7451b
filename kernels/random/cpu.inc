// ROW(name, chips)
ROW(cpu_draw_random, CPU)
ROW(cpu_choose_class, CPU)
