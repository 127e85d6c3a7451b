// Prefill on any GPU, with plain arithmetic in fp32.
#include "kernels/attention/prefill_portable.h"

using PlainMatrix = LaneMatrix<PlainInstructions, float>;

#define INSTANCE(name, type, problems, channels, is_wide, queries, keys, blocks, rate) \
  PORTABLE_PREFILL(name, type, problems, PlainMatrix, channels, is_wide, queries, keys, blocks)
#include "kernels/attention/prefill.inc"
