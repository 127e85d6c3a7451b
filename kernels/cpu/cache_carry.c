// Brings the past into a present that does not share its memory.
#include <string.h>

#include "kernels/cpu/heavy.h"

// One block for each key head of each sequence in x, and for keys and values in y.
void brolly_cpu_cache_carry(const void* arguments, const brolly_cpu_block_t* block) {
  const brolly_attention_t* a = arguments;
  const char* past = block->index[1] ? a->past_value : a->past_key;
  char* present = block->index[1] ? a->present_value : a->present_key;
  if (past == present) return;
  size_t head = block->index[0];
  size_t slot_bytes = (size_t)a->head_size * (size_t)brolly_type_size(a->type);
  size_t live = (size_t)brolly_attention_past(a, (int32_t)head / a->kv_heads);
  size_t used = live + (size_t)a->tokens;
  present += head * (size_t)a->capacity * slot_bytes;
  if (live) memcpy(present, past + head * (size_t)a->past_capacity * slot_bytes, live * slot_bytes);
  memset(present + used * slot_bytes, 0, ((size_t)a->capacity - used) * slot_bytes);
}
