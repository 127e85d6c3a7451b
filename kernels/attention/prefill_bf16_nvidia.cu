// Prefill with mma.sync in bf16: a module of its own, which fp16 models never load.
#include "kernels/attention/prefill_mma.h"

#include "kernels/attention/prefill_bf16_nvidia.inc"
