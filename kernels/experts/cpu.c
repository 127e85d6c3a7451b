// Routing on the CPU.
#include "kernels/arch/dialect_cpu.h"

// A block is one thread here.
#define block_barrier()
#define count_one(counter) ((*(counter))++)

#include "kernels/experts/routing.h"

// Blocks share out the tokens.
CPU_KERNEL(cpu_expert_route) {
  const brolly_route_t* a = arguments;
  brolly_range_t tokens = brolly_block_range(a->tokens, block, 0);
  for (int64_t token = tokens.start; token < tokens.end; ++token) {
    route_token(a, token, 0, 1, block->scratch);
  }
}

CPU_KERNEL(cpu_expert_sort) {
  sort_choices(arguments, 0, 1, block->scratch);
}

ITEM_KERNEL(cpu_expert_gather, brolly_move_rows_t, gather_item(a, item))
ITEM_KERNEL(cpu_expert_combine, brolly_move_rows_t, combine_item(a, item))
