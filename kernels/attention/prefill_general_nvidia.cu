// Prefill with mma.sync for general problems: a module that other models never load.
#include "kernels/attention/prefill_mma.h"

#include "kernels/attention/prefill_general_nvidia.inc"
