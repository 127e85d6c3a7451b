// The launches before and after a GEMM or a GEMV on a GPU, and what they cost. An operand is 0 for
// a and 1 for b.
#ifndef BROLLY_PRIMS_GEMM_STEPS_H_
#define BROLLY_PRIMS_GEMM_STEPS_H_

#include "kernels/gemm/gemm_args.h"
#include "src/prims/core/emitter.h"

// The kernel of that name for a float type.
#define BROLLY_TYPED_KERNEL(type, name)                     \
  ((type) == BROLLY_TYPE_F16   ? BROLLY_KERNEL_##name##_f16 \
   : (type) == BROLLY_TYPE_F32 ? BROLLY_KERNEL_##name##_f32 \
                               : BROLLY_KERNEL_##name##_bf16)

brolly_status_t brolly_product_too_large(void);

// The product without its norm, as a GEMM that lacks only its loader and b's layout.
brolly_gemm_t brolly_gemm_of(const brolly_product_t* product);

// If the product has a norm, writes the normalised x to scratch memory and changes `product` to
// read that, with no norm. Otherwise does nothing.
brolly_status_t brolly_emit_gemm_norm(brolly_emitter_t* emitter, brolly_product_t* product);

// Whether a strided operand is what brolly_matrix_t asks for a GEMM.
bool brolly_has_whole_pieces(const brolly_gemm_t* gemm, int operand);

typedef enum brolly_repacking_t {
  BROLLY_REPACK_ALONG_K,
  BROLLY_REPACK_TRANSPOSED,
} brolly_repacking_t;

// Replaces a strided operand by a copy that is.
brolly_status_t brolly_emit_repack(brolly_emitter_t* emitter, brolly_gemm_t* gemm, int operand,
                                   brolly_repacking_t repacking);
double brolly_repack_cycles(const brolly_target_t* target, const brolly_gemm_t* gemm, int operand);

// Of a launch that writes so many bytes, and of reading them again.
double brolly_copy_cycles(const brolly_target_t* target, double bytes);

// The next number of splits worth pricing, for `blocks` blocks of `steps` steps each, or 0. No
// split is then empty. Splitting is for filling the device, which also bounds the partial sums.
int32_t brolly_next_splits(const brolly_target_t* target, int64_t blocks, int64_t steps,
                           int32_t splits);

// Sets the schedule's splits and partials. The last call adds those up and applies the epilogue.
// With one split, none of the three does anything.
double brolly_split_k_cycles(const brolly_target_t* target, const brolly_gemm_t* gemm,
                             int32_t splits);
brolly_status_t brolly_reserve_partials(brolly_emitter_t* emitter, brolly_gemm_t* gemm,
                                        int32_t splits);
brolly_status_t brolly_emit_split_k(brolly_emitter_t* emitter, brolly_gemm_t gemm);

#endif  // BROLLY_PRIMS_GEMM_STEPS_H_
