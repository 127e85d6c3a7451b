// A family of attention kernels. Each run goes to the first family that accepts its problem.
#ifndef BROLLY_PRIMS_ATTENTION_FAMILY_H_
#define BROLLY_PRIMS_ATTENTION_FAMILY_H_

#include "kernels/args/attention.h"
#include "src/prims/emitter.h"

typedef struct brolly_attention_family_t {
  bool (*accepts)(const brolly_target_t* target, const brolly_attention_t* attention);
  brolly_status_t (*emit)(brolly_emitter_t* emitter, const brolly_attention_t* attention);
} brolly_attention_family_t;

// In order of preference. The last two accept every problem, on a GPU and on the CPU.
extern const brolly_attention_family_t brolly_attention_nvidia;
extern const brolly_attention_family_t brolly_attention_portable;
extern const brolly_attention_family_t brolly_attention_cpu;

// Steps of the portable family that the other GPU families build on.

// Copies the live past into an unshared present and zeroes the slots past the new tokens. Emits
// nothing when keys and values are both shared.
brolly_status_t brolly_emit_cache_carry(brolly_emitter_t* emitter,
                                        const brolly_attention_t* attention);

// Normalises and rotates the new queries and keys, and appends keys and values to the present.
// The queries land in scratch memory, dense: [batch, tokens, heads, head_size] of attention->type.
brolly_status_t brolly_emit_cache_append(brolly_emitter_t* emitter,
                                         const brolly_attention_t* attention, void** out_queries);

#endif  // BROLLY_PRIMS_ATTENTION_FAMILY_H_
