// The launches of a product of codes, on any target.
#ifndef BROLLY_PRIMS_INTEGER_GEMM_H_
#define BROLLY_PRIMS_INTEGER_GEMM_H_

#include "kernels/integer/args.h"
#include "src/prims/core/primitive.h"

// Chooses the kernel, and sets the problem's schedule.
brolly_status_t brolly_emit_integer_gemm(brolly_emitter_t* emitter, brolly_integer_gemm_t problem);

// Whether a kernel can read lines of so many codes from there on, a piece at a time.
bool brolly_has_code_pieces(const brolly_emitter_t* emitter, const void* codes, int64_t length);

// Copies `images` dense images as brolly_unfold_codes_t says. The caller has set x, the zero point
// and the stencil; this sets the rest.
brolly_status_t brolly_emit_unfold_codes(brolly_emitter_t* emitter, int64_t images, int32_t groups,
                                         brolly_unfold_codes_t* unfold);

#endif  // BROLLY_PRIMS_INTEGER_GEMM_H_
