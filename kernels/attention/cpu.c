// Moves a KV cache on the CPU.
#include "kernels/arch/cpu.h"

#include <string.h>

#include "kernels/attention/kv_copy.h"

static void copy_head(brolly_head_copy_t copy) {
  if (copy.copied) memmove(copy.destination, copy.source, (size_t)copy.copied);
  if (copy.end) memset(copy.destination + copy.cleared, 0, (size_t)(copy.end - copy.cleared));
}

CPU_KERNEL(cpu_kv_carry) {
  const brolly_kv_copy_t* c = arguments;
  brolly_range_t heads =
      brolly_block_range((int64_t)c->attention.sdpa.batch * c->attention.update.kv_heads, block, 0);
  for (int64_t head = heads.start; head < heads.end; ++head) {
    copy_head(brolly_carry_head(&c->attention, block->index[1], (int32_t)head));
  }
}

CPU_KERNEL(cpu_kv_window) {
  const brolly_kv_window_t* w = arguments;
  brolly_range_t heads = brolly_block_range((int64_t)w->batch * w->heads, block, 0);
  for (int64_t head = heads.start; head < heads.end; ++head) {
    bool locates = head % w->heads == 0 && block->index[1] == 0;
    copy_head(brolly_move_window(w, block->index[1], (int32_t)head, locates));
  }
}
