// This family's kernels that have one source for the CPU and the GPU.
#include "kernels/arch/dialect_cpu.h"

// NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes it.
DEVICE void add_atomically(uint32_t* cell, uint32_t value) {
  __atomic_fetch_add(cell, value, __ATOMIC_RELAXED);
}

#include "kernels/integer/items.h"

ITEM_KERNEL(cpu_pack_codes, brolly_pack_codes_t, pack_codes_item(a, item))
ITEM_KERNEL(cpu_sum_codes, brolly_pack_codes_t, sum_codes_item(a, item))
ITEM_KERNEL(cpu_unfold_codes, brolly_unfold_codes_t, unfold_codes_item(a, item))
ITEM_KERNEL(cpu_integer_depthwise, brolly_integer_depthwise_t, integer_depthwise_item(a, item))
ITEM_KERNEL(cpu_integer_finish, brolly_integer_finish_t, integer_finish_item(a, item))
