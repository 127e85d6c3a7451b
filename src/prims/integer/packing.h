// The second operand of a product of codes, in the layout that the target's kernels read.
#ifndef BROLLY_PRIMS_INTEGER_PACKING_H_
#define BROLLY_PRIMS_INTEGER_PACKING_H_

#include "kernels/integer/args.h"
#include "src/prims/core/primitive.h"

// A matrix of one element counts as transposed, which tells it from such a filter.
static inline bool brolly_codes_are_depthwise(const brolly_filter_t* filter) {
  return brolly_filter_is_depthwise(filter) && !filter->transposed_taps;
}

int64_t brolly_packed_codes_bytes(const brolly_target_t* target, const brolly_filter_t* filter);

brolly_status_t brolly_emit_pack_codes(brolly_emitter_t* emitter, const brolly_filter_t* filter,
                                       const void* source, void* packed);

// Where the node's second operand lies packed. Unless loading did that, this emits the launches.
brolly_status_t brolly_bind_packed_codes(brolly_emitter_t* emitter, const brolly_call_t* call,
                                         const brolly_filter_t* filter,
                                         brolly_pack_codes_t* out_packed);

#endif  // BROLLY_PRIMS_INTEGER_PACKING_H_
