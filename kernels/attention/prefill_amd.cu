// Prefill with AMD's matrix instructions, or on RDNA 2 its dot products.
#include "kernels/arch/mma_amd.h"
#include "kernels/attention/prefill_portable.h"

#define INSTANCE(name, type, problems, channels, is_wide, queries, keys, blocks, rate) \
  PORTABLE_PREFILL(name, type, problems, AmdMatrix<T>, channels, is_wide, queries, keys, blocks)
#include "kernels/attention/prefill_amd.inc"
