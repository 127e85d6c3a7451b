// Prefill with wgmma in bf16: a module of its own, which fp16 models never load.
#include "kernels/attention/prefill_wgmma.h"

#define INSTANCE(name, type, problems, head_size, adjusts, rate) \
  WGMMA_PREFILL(name, WgmmaEngine, type, problems, head_size, adjusts)
#include "kernels/attention/prefill_bf16_hopper.inc"
