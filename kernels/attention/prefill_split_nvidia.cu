// Prefill of split float32 with mma.sync.
#include "kernels/attention/prefill_portable.h"
#include "kernels/gemm/mma_nvidia.h"

#define INSTANCE(name, type, problems, channels, is_wide, queries, keys, blocks, rate)         \
  PORTABLE_PREFILL(name, type, problems, SplitMatrix<NvidiaMatrix<bfloat>>, channels, is_wide, \
                   queries, keys, blocks)
#include "kernels/attention/prefill_split_nvidia.inc"
