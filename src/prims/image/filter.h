// A convolution's filter, in the layout that the target's kernels read.
#ifndef BROLLY_PRIMS_IMAGE_FILTER_H_
#define BROLLY_PRIMS_IMAGE_FILTER_H_

#include "kernels/image/args.h"
#include "src/prims/core/emitter.h"

// All but the work and the addresses.
brolly_pack_filter_t brolly_filter_layout(const brolly_target_t* target,
                                          const brolly_filter_t* filter);

// These two also take a filter of codes, which has no factors.
int64_t brolly_packed_filter_bytes(const brolly_target_t* target, const brolly_filter_t* filter);

// `factors`, unless NULL, multiply the output channels.
brolly_status_t brolly_emit_pack_filter(brolly_emitter_t* emitter, const brolly_filter_t* filter,
                                        const void* source, const float* factors, void* packed);

#endif  // BROLLY_PRIMS_IMAGE_FILTER_H_
