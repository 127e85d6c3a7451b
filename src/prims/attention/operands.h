// Tensors of any layout as the operands of attention. Each is broadcast to the leading axes of the
// result, of shape `y`: the last of them is the heads, and the others make the batch. A tensor that
// the kernels cannot read where it lies is copied to scratch memory.
#ifndef BROLLY_PRIMS_ATTENTION_OPERANDS_H_
#define BROLLY_PRIMS_ATTENTION_OPERANDS_H_

#include "kernels/attention/args.h"
#include "src/prims/core/primitive.h"

// An error that says what shape the tensor must have.
brolly_status_t brolly_misshapen(const brolly_tensor_t* tensor, const char* name,
                                 const char* expectation);

// Checks the shape of a packed batch's offsets, and the limits on its size.
brolly_status_t brolly_check_packed_batch(const brolly_tensor_t* offsets, int64_t batch,
                                          int64_t heads);

brolly_status_t brolly_bind_queries(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                    const brolly_shape_t* y, brolly_heads_t* out_heads);

// Each head of `x` serves `group` of the result's.
brolly_status_t brolly_bind_kv(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                               bool is_transposed, int64_t group, const brolly_shape_t* y,
                               brolly_kv_view_t* out_view);

// Leaves the mask's rule as it is.
brolly_status_t brolly_bind_mask(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                 const brolly_shape_t* y, brolly_mask_t* mask);

// Of a dense tensor of four axes, which may be NULL.
brolly_mask_t brolly_dense_bias(const brolly_tensor_t* bias);

brolly_heads_t brolly_result_heads(const brolly_tensor_t* y);

// For a batch of matrices whose first axis spans several parts of its layout: the length of the
// innermost. Otherwise 1.
int64_t brolly_inner_batch(const brolly_tensor_t* x);

#endif  // BROLLY_PRIMS_ATTENTION_OPERANDS_H_
