// Prefill with mma.sync.
#include "kernels/attention/prefill_mma.h"

#include "kernels/attention/prefill_nvidia.inc"
