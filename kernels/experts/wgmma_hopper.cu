// The grouped GEMM of fragments, in persistent blocks with wgmma.
#include "kernels/experts/grouped.h"
#include "kernels/gemm/wgmma.h"

#undef INSTANCE
#define INSTANCE(name, type, loader, m, n, rate)                                              \
  KERNEL(name, BROLLY_RING_THREADS, 1, const brolly_grouped_gemm_t a) {                       \
    begin_kernel();                                                                           \
    wgmma_gemm<Tiling<ELEMENT(type), BROLLY_LOADER_##loader, m, n, BROLLY_UNIT_COLUMNS, m, 1, \
                      FILLING_THREADS>>(GroupedGemm(a, BROLLY_LOADER_##loader));              \
  }
#include "kernels/experts/wgmma_hopper.inc"
