// Prefill of split float32 with AMD's matrix instructions.
#include "kernels/arch/mma_amd.h"
#include "kernels/attention/prefill_portable.h"

#define INSTANCE(name, type, problems, channels, is_wide, queries, keys, blocks, rate)      \
  PORTABLE_PREFILL(name, type, problems, SplitMatrix<AmdMatrix<bfloat>>, channels, is_wide, \
                   queries, keys, blocks)
#include "kernels/attention/prefill_split_amd.inc"
