// What the primitives over a KV cache share: GroupQueryAttention's and PagedAttention's operands,
// but for those that say where each sequence lies. Every shape is checked, so that the kernels can
// trust theirs.
#ifndef BROLLY_PRIMS_ATTENTION_CACHED_H_
#define BROLLY_PRIMS_ATTENTION_CACHED_H_

#include "src/prims/attention/attention.h"
#include "src/prims/core/primitive.h"

enum { BROLLY_ATTENTION_RESULT, BROLLY_ATTENTION_PRESENT_KEY, BROLLY_ATTENTION_PRESENT_VALUE };

// From the width of the queries, whose rank is right.
brolly_status_t brolly_find_head_size(const brolly_call_t* call, int64_t* out_head_size);

// The last dimension of a cache.
static inline int64_t brolly_cached_head_size(const brolly_call_t* call, int64_t head_size) {
  return call->node->params.attention.coding == BROLLY_KV_INT4 ? head_size / 2 : head_size;
}

// The new keys and values must have the queries' shape but for their width.
brolly_status_t brolly_check_new_keys(const brolly_call_t* call, int64_t head_size);

// The rotary tables, the sinks, the norms' weights and the scales.
brolly_status_t brolly_check_head_operands(const brolly_call_t* call, int64_t head_size);

// Starts the problem with those operands, the new tokens and the node's parameters.
brolly_status_t brolly_bind_head_operands(brolly_emitter_t* emitter, const brolly_call_t* call,
                                          brolly_attention_t* out_attention);

// Whether no kernel of the run writes the node's input, which may be absent.
static inline bool brolly_is_run_input(const brolly_node_t* node, int slot) {
  return !node->inputs[slot] || node->inputs[slot]->is_input;
}

// Copies each past to its present, unless that is the same memory or is empty.
brolly_status_t brolly_emit_unchanged_cache(brolly_emitter_t* emitter, const brolly_call_t* call);

#endif  // BROLLY_PRIMS_ATTENTION_CACHED_H_
