// What the primitives of this family share.
#ifndef BROLLY_PRIMS_STATE_STATE_H_
#define BROLLY_PRIMS_STATE_STATE_H_

#include "kernels/state/args.h"
#include "src/prims/core/primitive.h"

// Sizes stay below this, so that kernels can add and multiply a few in 32 bits.
#define BROLLY_MAX_STATE_WIDTH (1 << 28)

// `batch` equally long sequences, unless the call has offsets. There may be none.
brolly_status_t brolly_describe_sequences(const brolly_call_t* call, int64_t batch, int64_t tokens,
                                          brolly_sequences_t* out_sequences);

// The tensor, which may be NULL, as `count` rows. It is copied if those are not dense and evenly
// spaced.
brolly_status_t brolly_bind_rows(brolly_emitter_t* emitter, const brolly_tensor_t* tensor,
                                 int64_t count, brolly_float_rows_t* out_rows);

// Checks that the weight and the gate suit a tensor of `count` elements.
brolly_status_t brolly_check_gated_norm(const brolly_tensor_t* weight, const brolly_tensor_t* gate,
                                        int64_t count);

// Sets all but x and y. The gate must not be empty.
brolly_status_t brolly_bind_gated_norm(brolly_emitter_t* emitter, const brolly_tensor_t* weight,
                                       const brolly_tensor_t* gate,
                                       brolly_gated_norm_params_t params,
                                       brolly_gated_norm_t* out_norm);

brolly_status_t brolly_emit_gated_norm(brolly_emitter_t* emitter, const brolly_gated_norm_t* norm);

// Chooses and launches the kernels of a problem whose operands are bound, and any norm after it.
brolly_status_t brolly_emit_linear_attention(brolly_emitter_t* emitter,
                                             brolly_linear_attention_t* a);

#endif  // BROLLY_PRIMS_STATE_STATE_H_
