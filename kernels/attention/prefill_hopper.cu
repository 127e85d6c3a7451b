// Prefill with wgmma in fp16.
#include "kernels/attention/prefill_wgmma.h"

#define INSTANCE(name, type, problems, head_size, adjusts, rate) \
  WGMMA_PREFILL(name, WgmmaEngine, type, problems, head_size, adjusts)
#include "kernels/attention/prefill_hopper.inc"
