// The norm primitive, for a node that has taken a norm in. Such a node keeps the norm's inputs in
// their slots, and the sum as its second output.
#ifndef BROLLY_PRIMS_REDUCE_NORM_H_
#define BROLLY_PRIMS_REDUCE_NORM_H_

#include "src/prims/core/primitive.h"

// Gives the first output the shape of the norm's result.
brolly_status_t brolly_infer_norm(const brolly_call_t* call);

brolly_status_t brolly_emit_norm(brolly_emitter_t* emitter, const brolly_call_t* call,
                                 const brolly_norm_params_t* params, const brolly_tensor_t* y);

#endif  // BROLLY_PRIMS_REDUCE_NORM_H_
