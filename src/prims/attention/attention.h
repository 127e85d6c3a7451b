// Launches the one attention problem of kernels/attention/args.h, which every primitive poses.
#ifndef BROLLY_PRIMS_ATTENTION_ATTENTION_H_
#define BROLLY_PRIMS_ATTENTION_ATTENTION_H_

#include "kernels/attention/args.h"
#include "src/prims/core/emitter.h"

// With an update, this finds the problem's queries a place itself.
brolly_status_t brolly_emit_attention(brolly_emitter_t* emitter,
                                      const brolly_attention_t* attention);

// Makes the problem causal attention over this KV cache. Its sizes, its masks, its query counts,
// its coding, and its update's kv_heads and past_capacity are set. `window` counts the keys that a
// token sees; 0 is all.
void brolly_bind_kv_cache(brolly_attention_t* attention, void* keys, void* values, int32_t capacity,
                          int32_t window);

// Likewise for a packed batch over caches of [blocks, slots, kv_heads, head_size], which are
// updated where they are. The problem's block table and `keys` are set too.
void brolly_bind_paged_cache(brolly_attention_t* attention, void* keys, void* values,
                             int32_t window);

// As brolly_emit_attention, for a cache that holds only a window; see brolly_kv_window_t.
brolly_status_t brolly_emit_windowed_attention(brolly_emitter_t* emitter,
                                               brolly_attention_t attention);

// The steps of brolly_emit_attention.

// Does the update as a launch of its own. The problem is left without one, and with queries of
// `query_type` in scratch memory.
brolly_status_t brolly_emit_kv_append(brolly_emitter_t* emitter, brolly_attention_t* attention,
                                      brolly_type_t query_type);

brolly_status_t brolly_emit_cpu_attention(brolly_emitter_t* emitter, brolly_attention_t attention);
brolly_status_t brolly_emit_gpu_attention(brolly_emitter_t* emitter, brolly_attention_t attention);

// Of a tensor [batch, tokens, heads, size].
static inline brolly_heads_t brolly_token_major_heads(void* data, int64_t tokens, int64_t heads,
                                                      int64_t size) {
  return (brolly_heads_t){data, tokens * heads * size, size, heads * size};
}

// Of a packed batch [tokens, heads, size].
static inline brolly_heads_t brolly_packed_heads(void* data, int64_t heads, int64_t size) {
  return brolly_token_major_heads(data, 1, heads, size);
}

#endif  // BROLLY_PRIMS_ATTENTION_ATTENTION_H_
