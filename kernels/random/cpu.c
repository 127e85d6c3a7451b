// Random numbers on the CPU.
#include "kernels/arch/dialect_cpu.h"
#include "kernels/random/items.h"

ITEM_KERNEL(cpu_draw_random, brolly_random_t, random_item(a, item))
ITEM_KERNEL(cpu_choose_class, brolly_choose_class_t, choose_class_item(a, item))
