// Reductions, for the primitives that need one as a step.
#ifndef BROLLY_PRIMS_REDUCE_REDUCE_H_
#define BROLLY_PRIMS_REDUCE_REDUCE_H_

#include "src/prims/core/primitive.h"

// Reduces the dense `x` over the axes whose bits are set, of which an index has one. Of `y`, which
// is not empty, the shape is not read. Floats may change type.
brolly_status_t brolly_emit_reduce(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                   uint32_t axes, const brolly_reduce_params_t* params,
                                   const brolly_tensor_t* y);

#endif  // BROLLY_PRIMS_REDUCE_REDUCE_H_
