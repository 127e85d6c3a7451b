// The grouped GEMM of fragments, with cp.async and mma.sync.
#include "kernels/experts/grouped.h"
#include "kernels/gemm/multistage.h"

#undef INSTANCE
#define INSTANCE(name, type, loader, m, n, rate)                                                  \
  KERNEL(name, n, 1, const brolly_grouped_gemm_t a) {                                             \
    begin_kernel();                                                                               \
    GroupedGemm g(a, BROLLY_LOADER_##loader);                                                     \
    if (!g.take_job(block_x())) return;                                                           \
    unsliced_gemm<                                                                                \
        Tiling<ELEMENT(type), BROLLY_LOADER_##loader, m, n, BROLLY_UNIT_COLUMNS, m, 1, n>, 2>(g); \
  }
#include "kernels/experts/multistage_nvidia.inc"
