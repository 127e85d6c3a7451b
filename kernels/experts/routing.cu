// Routing on a GPU.
#include "kernels/arch/dialect_gpu.h"

// Gives the count before.
DEVICE int32_t count_one(int32_t* counter) {
  return __scoped_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_WRKGRP);
}

#include "kernels/experts/routing.h"

KERNEL(expert_route, BROLLY_SIMPLE_THREADS, 4, const brolly_route_t a) {
  begin_kernel();
  route_token(&a, block_x(), thread_index(), BROLLY_SIMPLE_THREADS, (int32_t*)dynamic_shared());
}

KERNEL(expert_sort, BROLLY_SIMPLE_THREADS, 1, const brolly_sort_choices_t a) {
  begin_kernel();
  sort_choices(&a, thread_index(), BROLLY_SIMPLE_THREADS, (int32_t*)dynamic_shared());
}

ITEM_KERNEL(expert_gather, brolly_move_rows_t, gather_item)
ITEM_KERNEL(expert_combine, brolly_move_rows_t, combine_item)
