// The CPU's elementwise kernels.
#include "kernels/arch/dialect_cpu.h"

#include "kernels/elementwise/map_cpu.h"
#include "kernels/elementwise/quantise.h"
#include "kernels/elementwise/rotary.h"
#include "kernels/elementwise/rotary_args.h"

ITEM_KERNEL(cpu_map, brolly_map_t, map_item(a, item))
ITEM_KERNEL(cpu_rotary, brolly_rotary_t, rotary_item(a, item))
ITEM_KERNEL(cpu_half_rotation, brolly_half_rotation_t, half_rotation_item(a, item))
ITEM_KERNEL(cpu_quantise, brolly_quantise_t, quantise_item(a, item))
