// Every kernel that is compiled once for each instruction set. See vector.h.
#ifndef BROLLY_KERNELS_SIMD_H_
#define BROLLY_KERNELS_SIMD_H_

#include "kernels/attention/simd_kv_append.h"
#include "kernels/attention/simd_sdpa.h"
#include "kernels/experts/simd_grouped.h"
#include "kernels/gemm/simd_gemm.h"
#include "kernels/gemm/simd_gemv.h"
#include "kernels/gemm/simd_matmul.h"
#include "kernels/image/simd_conv.h"
#include "kernels/integer/simd_gemm.h"
#include "kernels/recurrent/simd_recurrence.h"
#include "kernels/state/simd_causal_conv.h"
#include "kernels/state/simd_gated_norm.h"
#include "kernels/state/simd_linear_attention.h"

#endif  // BROLLY_KERNELS_SIMD_H_
